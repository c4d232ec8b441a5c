"""Compiles the GPU engine's kernels for sm_90 through its own launch path, without a GPU.

Usage: compile_for_hopper.py [--source] JOB...
A JOB is a JSON object with the arguments of `run_job`: {"sizes": [54, 64, 7], "batch_size": 32}.
Prints a JSON line of `describe_kernel` per kernel; with --source, the generated modules.
"""

import inspect
import json
import linecache
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from glassnet.engine import gpu
from glassnet.engine.gpu import device, job, launch, strategy, training
from glassnet.engine.interface import Dataset, EpochRange, SparseRows, TrainingState
from glassnet.nn.architecture import Architecture, select_hidden_options
from glassnet.nn.embeddings import EMBEDDINGS, Embedding
from glassnet.nn.losses import LossConfig
from glassnet.nn.optimizers import SGD, Adam
from glassnet.training.config import assign_rows, create_training_config
from glassnet.training.objective import Objective


class KernelsCompiledError(Exception):
    """Stops an operation before its first launch. Its argument is the compiled kernels."""


def install_stub_driver(compute_capability=90, shared_memory_bytes=227 * 1024):
    """Make Triton target that GPU, and the engine stop once it has compiled a job's kernels."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device_index: 0,
        get_current_target=lambda: GPUTarget("cuda", compute_capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    device.get_torch_device = lambda: "cpu"
    strategy.get_shared_memory_bytes = lambda: shared_memory_bytes

    def compile_and_stop(launches):
        launch.compile_kernels(launches)
        kernels = [item.run(arguments, compile_only=True) for item, arguments in launches]
        raise KernelsCompiledError(list(dict.fromkeys(filter(None, kernels))))

    job.compile_kernels = training.compile_kernels = compile_and_stop


def run_job(
    sizes,
    batch_size,
    member_count=1,
    operation="train",
    dtype="float32",
    precision="float32",
    activation="relu",
    has_embeddings=False,
    has_layer_options=False,
    is_sparse=False,
    is_regularized=False,
):
    """Start `operation` on a classifier: train, forward or compute_gradients."""
    kinds = list(EMBEDDINGS) * sizes[0]
    architecture = Architecture(
        tuple(sizes),
        (activation,) * (len(sizes) - 2) + ("softmax",),
        tuple(Embedding(kinds[index], index) for index in range(sizes[0]) if has_embeddings),
        select_hidden_options(sizes, has_layer_options, has_layer_options),
    )
    loss = LossConfig("multiclass_log_loss")
    weights = np.zeros((member_count, architecture.weight_count), dtype)
    x = np.zeros((batch_size, sizes[0]), dtype)
    if is_sparse:
        x = SparseRows(x[:0, 0], np.empty(0, np.int32), np.zeros(len(x) + 1, np.int64), x.shape)
    dataset = Dataset(x, np.zeros((batch_size, 1), dtype))
    if operation == "forward":
        gpu.forward(architecture, weights, x)
    elif operation == "compute_gradients":
        gpu.compute_gradients(architecture, loss, weights, dataset, None)

    objective = Objective(architecture, np.dtype(dtype), loss, l2=0.1 * is_regularized)
    optimizers = [Adam(weight_decay=0.1 * is_regularized)] * member_count
    if is_regularized and member_count > 1:
        optimizers[0] = SGD(momentum=0.9)
    members = np.arange(member_count)
    config = create_training_config(objective, members, optimizers, dropout=0.1 * is_regularized)
    config = assign_rows(config, dataset, batch_size)._replace(precision=precision)
    trainer = gpu.Trainer(architecture, TrainingState.from_weights(weights), config, None)
    trainer.train_epochs(dataset, EpochRange(members, first_epoch=0, epoch_count=1))


def describe_kernel(kernel):
    """Return a kernel's resources, and counts of its machine instructions."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        listing = subprocess.check_output([tool, "-res-usage", "-sass", file.name], text=True)

    def count_matches(pattern):
        return len(re.findall(pattern, listing))

    return {
        "name": kernel.name,
        "warps": kernel.metadata.num_warps,
        "registers": int(re.search(r"REG:(\d+)", listing)[1]),
        "stack_bytes": int(re.search(r"STACK:(\d+)", listing)[1]),  # holds spilled registers
        "shared_bytes": kernel.metadata.shared,
        "instructions": count_matches(r"/\*[0-9a-f]{4,}\*/"),
        "tensor_core_instructions": count_matches(r"\b(HGMMA|HMMA|DMMA)"),
        "layout_conversions": kernel.asm["ttgir"].count("convert_layout"),  # via shared memory
        "vector_loads": count_matches(r"\b(LDG|LDGSTS)\.\S*(64|128)"),
    }


def compile_job(**job_options):
    """Return the compiled kernels of `run_job`."""
    try:
        run_job(**job_options)
    except KernelsCompiledError as stop:
        return stop.args[0]
    raise AssertionError("the job compiled no kernels")


def get_generated_source(kernels):
    """Return the module that defines those of `kernels` that are generated."""
    filenames = [inspect.getfile(kernel.src.fn.fn) for kernel in kernels]
    return "".join(linecache.getlines(next(name for name in filenames if ".py" not in name)))


def main(arguments):
    install_stub_driver()
    for job_json in (argument for argument in arguments if argument != "--source"):
        kernels = compile_job(**json.loads(job_json))
        if "--source" in arguments:
            print(get_generated_source(kernels))
        else:
            print(*(json.dumps(describe_kernel(kernel)) for kernel in kernels), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
