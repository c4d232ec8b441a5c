"""The GPU engine against PyTorch (a CUDA graph, fused Adam) and JAX (`scan`, `vmap`).

All three use the same precision, and none is timed while it compiles. The peers' data and state
are already on the device; glassnet's training time includes its transfers.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import torch

from benchmarks import commands, fits, populations
from benchmarks.measure import (
    check_loss_parity,
    print_header,
    print_row,
    time_call,
    time_functions,
)
from benchmarks.workloads import Workload
from glassnet import Population, TableRegressor, grid_search
from glassnet.engine import PRECISIONS

DEVICE = "cuda"
# Each workload with its member count. The epoch counts keep a fit to about a second.
WORKLOADS = [
    (Workload((54, 64, 64, 7), 32, 64_000, 5), 1),
    (Workload((54, 64, 64, 7), 32, 64_000, 5), 1024),
    (Workload((50, 256, 256, 256, 4), 256, 51_200, 20), 32),
    (Workload((128, 1024, 1024, 1024, 10), 4096, 204_800, 20), 1),
]
# Shapes that had no part in choosing the engine's tiles.
ODD_WORKLOADS = [
    (Workload((13, 37, 21, 3), 50, 50_000, 4), 200),
    (Workload((97, 333, 177, 11), 200, 40_000, 10), 7),
    (Workload((784, 1000, 500, 10), 1000, 60_000, 20), 1),
]
TABLE_ROW_COUNT = 1_000_000
TABLE_TEST_ROW_COUNT = 50_000
WARMUP_STEPS = 3

# Takes a workload's repr and a member count. Prints what the first fit takes beyond the second.
COMPILE_SCRIPT = """
import sys, torch
from benchmarks.gpu import Workload, create_glassnet_fit, time_call
workload = eval(sys.argv[1])
workload = workload._replace(row_count=2 * workload.batch_size, epochs=1)
fit = create_glassnet_fit(workload, int(sys.argv[2]), "float32")
torch.zeros(1, device="cuda")
print(time_call(fit)[0] - time_call(fit)[0])
"""


class CapturedStep:
    """A training step, recorded as a CUDA graph."""

    def __init__(self, run_step):
        # A graph holds raw pointers. The closure owns the tensors behind them, so it must live
        # for as long as the graph does.
        self._run_step = run_step
        self._graph = torch.cuda.CUDAGraph()
        warmup_stream = torch.cuda.Stream()
        warmup_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warmup_stream):
            for _ in range(WARMUP_STEPS):
                run_step()
        torch.cuda.current_stream().wait_stream(warmup_stream)
        with torch.cuda.graph(self._graph):
            run_step()

    def replay(self):
        self._graph.replay()


def create_glassnet_fit(workload, member_count, precision):
    """Return a function that trains a population and returns its first member."""
    network = fits.create_network(workload)
    network.device = DEVICE
    network.precision = precision
    seeds = range(member_count)
    initial_weights = Population(network, seeds).weights

    def fit():
        population = Population(network, seeds, weights=initial_weights)
        x, y = workload.get_data()
        population.train(
            x, y, epochs=workload.epochs, batch_size=workload.batch_size, progress=False
        )
        return population[0]

    return fit


def create_torch_parameters(workload, member_count):
    """Return glassnet's initial weights as a flat list of each layer's biases, then weights.

    Biases are members × 1 × neurons, and weights members × inputs × neurons.
    """
    network = fits.create_network(workload)
    population = Population(network, range(member_count))
    parameters = []
    for matrix in network.objective.architecture.get_matrices(population.weights):
        for part in (matrix[..., :1], matrix[..., 1:]):
            parameters.append(torch.tensor(part.swapaxes(1, 2).copy(), device=DEVICE))
    return parameters


def compute_torch_logits(x, parameters):
    """Map `x` (members × rows × inputs) to logits (members × rows × classes)."""
    z = torch.baddbmm(parameters[0], x, parameters[1])
    for biases, weights in zip(parameters[2::2], parameters[3::2], strict=True):
        z = torch.baddbmm(biases, z.relu(), weights)
    return z


def create_torch_fit(workload, member_count, precision):
    """Return a function that trains stacked members and returns the first one's predictor.

    One CUDA graph holds a whole step, including the selection of its rows.
    """
    torch.set_float32_matmul_precision("highest" if precision == "float32" else "high")
    x, y = (torch.tensor(array, device=DEVICE) for array in workload.get_data())
    steps_per_epoch = workload.row_count // workload.batch_size
    initial_parameters = create_torch_parameters(workload, member_count)
    parameters = [tensor.clone().requires_grad_() for tensor in initial_parameters]
    optimizer = torch.optim.Adam(parameters, fused=True, capturable=DEVICE == "cuda")
    batch_indices = torch.zeros(
        (member_count, steps_per_epoch, workload.batch_size), dtype=torch.long, device=DEVICE
    )
    step_index = torch.zeros(1, dtype=torch.long, device=DEVICE)

    def run_step():
        row_indices = batch_indices.index_select(1, step_index)[:, 0]
        with torch.autocast(DEVICE, torch.bfloat16, precision == "bfloat16", cache_enabled=False):
            logits = compute_torch_logits(x[row_indices], parameters).flatten(0, 1)
            mean_loss = torch.nn.functional.cross_entropy(logits, y[row_indices].flatten())
        optimizer.zero_grad()
        (member_count * mean_loss).backward()  # the sum of the members' own mean losses
        optimizer.step()
        step_index.add_(1)

    captured_step = CapturedStep(run_step)

    def fit():
        with torch.no_grad():
            for parameter, initial in zip(parameters, initial_parameters, strict=True):
                parameter.copy_(initial)
                for state_tensor in optimizer.state[parameter].values():
                    state_tensor.zero_()
        for _ in range(workload.epochs):
            permutations = torch.rand(member_count, workload.row_count, device=DEVICE).argsort()
            batch_indices.view(member_count, -1).copy_(permutations)
            step_index.zero_()
            for _ in range(steps_per_epoch):
                captured_step.replay()
        first_member = [parameter.detach()[:1].cpu() for parameter in parameters]

        def predict(inputs):
            logits = compute_torch_logits(torch.tensor(inputs)[None], first_member)
            return logits[0].softmax(1).numpy()

        return predict

    return fit


def create_jax_fit(workload, member_count, precision):
    """Return the function of `fits.create_jax_fit`, at `precision`."""
    import jax

    fit = fits.create_jax_fit(
        workload,
        member_count if member_count > 1 else None,
        on_gpu=True,
        operand_dtype="bfloat16" if precision == "bfloat16" else None,
    )

    def fit_at_precision():
        with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
            return fit()

    return fit_at_precision


def benchmark_training_steps(workloads, precisions=PRECISIONS):
    """Print each library's time per training step."""
    libraries = {
        "PyTorch": create_torch_fit,
        "JAX": create_jax_fit,
        "glassnet": create_glassnet_fit,
    }
    columns = ["Networks", "Precision", "PyTorch, µs a step", "JAX", "glassnet", "× the faster"]
    print_header("Network, batch", *columns)
    for workload, member_count in workloads:
        for precision in precisions:
            job = workload, member_count, precision
            fit_functions = {name: create_fit(*job) for name, create_fit in libraries.items()}
            seconds, models = time_functions(fit_functions, 3)
            x, _ = workload.get_data()
            losses = {name: workload.compute_loss(predict(x)) for name, predict in models.items()}
            check_loss_parity(workload.label, losses)
            step_microseconds = [total / workload.step_count * 1e6 for total in seconds.values()]
            speedup = min(seconds["PyTorch"], seconds["JAX"]) / seconds["glassnet"]
            print_row(workload.label, member_count, precision, *step_microseconds, speedup)


def benchmark_cublas(workload, member_count):
    """Print glassnet's time per step with cuBLAS for its large products, and without."""
    print_header("Network, batch", "Precision", "With cuBLAS, µs a step", "Without")
    for precision in ("tf32", "bfloat16"):
        fit = create_glassnet_fit(workload, member_count, precision)
        disable_cublas = mock.patch("glassnet.engine.gpu.strategy._MIN_CUBLAS_SIZE", np.inf)
        seconds, _ = time_functions({"with": fit, "without": disable_cublas(fit)}, 3)
        step_microseconds = [total / workload.step_count * 1e6 for total in seconds.values()]
        print_row(workload.label, precision, *step_microseconds)


def benchmark_prediction(workload, row_count):
    """Print one network's time to predict in float32, from host memory to host memory."""
    torch.set_float32_matmul_precision("highest")
    x = workload.get_data()[0][:row_count]
    parameters = create_torch_parameters(workload, member_count=1)
    network = fits.create_network(workload)
    network.device = DEVICE
    cpu_network = fits.create_network(workload)

    def predict_with_torch():
        logits = compute_torch_logits(torch.tensor(x[None], device=DEVICE), parameters)
        return logits[0].softmax(1).cpu().numpy()

    functions = {
        "PyTorch": predict_with_torch,
        "CPU": lambda: cpu_network(x),
        "glassnet": lambda: network(x),
    }
    seconds, outputs = time_functions(functions, 3)
    np.testing.assert_allclose(outputs["glassnet"], outputs["PyTorch"], atol=1e-4)
    sizes = "-".join(map(str, workload.layer_sizes))
    print_row(sizes, row_count, *(1e3 * total for total in seconds.values()))


def benchmark_compilation(workload, member_count):
    """Print the seconds that a new process spends on the kernels, without and with the cache."""
    command = [sys.executable, "-c", COMPILE_SCRIPT, repr(workload), str(member_count)]
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"TRITON_CACHE_DIR": directory}
        seconds = [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
    print_row(workload.label, *seconds)


def benchmark_grid_search():
    """Print the seconds that one grid search takes on the CPU and on the GPU."""
    network = populations.LECTURE_NETWORK
    grid_values = np.linspace(-10, 10, 20)

    def find_lowest_cost(device):
        network.device = device
        return grid_search(network, populations.X, populations.Y, grid_values).cost

    searches = {
        "CPU": lambda: find_lowest_cost("cpu"),
        "glassnet": lambda: find_lowest_cost(DEVICE),
    }
    seconds, costs = time_functions(searches, 1)
    check_loss_parity("the grid", costs, tolerance=0.01)
    print_row("The lecture's grid of 20⁷ points", *seconds.values())


def benchmark_table_model():
    """Print the time and the test error of the default table model, by device and precision."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        commands.write_synthetic_csv(path, TABLE_ROW_COUNT + TABLE_TEST_ROW_COUNT)
        table = pl.read_csv(path)
    x = table.drop("y")
    y = table["y"].to_numpy()
    print_header("Device", "Precision", "Fit, seconds", "Test RMSE")
    for device, precision in [("cpu", "float32"), *((DEVICE, name) for name in PRECISIONS)]:
        model = TableRegressor(device=device, precision=precision, verbose=False)

        def fit(model=model):
            return model.fit(x[:TABLE_ROW_COUNT], y[:TABLE_ROW_COUNT])

        seconds = min(time_call(fit)[0] for _ in range(2))  # the first may compile kernels
        residuals = model.predict(x[TABLE_ROW_COUNT:]) - y[TABLE_ROW_COUNT:]
        print_row(device, precision, seconds, f"{np.sqrt(np.mean(residuals**2)):.4f}")


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes 75% of the memory
    import jax

    if not torch.cuda.is_available() or jax.default_backend() != "gpu":
        raise SystemExit("this section needs an NVIDIA GPU, and the CUDA builds of PyTorch and JAX")
    print(f"{torch.cuda.get_device_name()}\n")
    benchmark_training_steps(WORKLOADS + ODD_WORKLOADS)
    print()
    benchmark_cublas(*WORKLOADS[-1])
    print()
    print_header("Prediction", "Rows", "PyTorch, ms", "glassnet, CPU", "glassnet, GPU")
    for workload, _ in WORKLOADS[1:] + ODD_WORKLOADS:
        for row_count in (1, workload.row_count):
            benchmark_prediction(workload, row_count)
    print()
    print_header("Compilation", "Seconds, first process", "Later processes")
    for workload, member_count in WORKLOADS[1:]:
        benchmark_compilation(workload, member_count)
    print()
    benchmark_table_model()
    print()
    print_header("Work", "CPU, seconds", "GPU")
    benchmark_grid_search()
