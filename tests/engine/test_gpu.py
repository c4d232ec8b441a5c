"""Tests of the GPU engine that need no GPU, apart from those in test_contract.py."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from cases import ROOT, assert_close, make_problem, run_python

from glassnet import SGD, InputError, Layer, Network, engine
from glassnet.engine.interface import Dataset
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig

cuda_only = pytest.mark.parametrize("device", ["cuda"], indirect=True)
layered_only = pytest.mark.parametrize(("device", "design"), [("cuda", "layered")], indirect=True)
MIN_SHARED_MEMORY_BYTES = 99 * 1024  # of any supported GPU


def compile_for_hopper(*jobs):
    """Return a description of every kernel of `jobs`, which are arguments of `run_job`."""
    script = ROOT / "tests/engine/compile_for_hopper.py"
    process = run_python(script, *map(json.dumps, jobs), TRITON_INTERPRET="0")
    return [json.loads(line) for line in process.stdout.splitlines()]


@cuda_only
def test_kernels_compile_to_tensor_core_instructions_and_vector_loads(device):
    kernels = compile_for_hopper(
        {"sizes": [54, 64, 64, 7], "batch_size": 32},
        {"sizes": [50, 250, 4], "batch_size": 256, "member_count": 32},
        {"sizes": [128, 1024, 1024, 128], "batch_size": 4096, "precision": "tf32"},
    )
    products = [item for item in kernels if item["name"].startswith(("run_", "acc", "update_m"))]
    assert {item["name"] for item in products} >= {"run_network", "update_matrix", "run_backward_2"}
    for kernel in products:
        assert kernel["tensor_core_instructions"] > 0, kernel
        assert kernel["vector_loads"] > 0, kernel
    for kernel in kernels:
        if kernel["name"].startswith("update_"):  # only the gradient changes its layout
            assert kernel["layout_conversions"] <= 1, kernel
        assert kernel["shared_bytes"] <= MIN_SHARED_MEMORY_BYTES, kernel
        # The weights and moments take over half of the on-chip kernel's registers, so it spills.
        assert kernel["stack_bytes"] <= (512 if kernel["name"] == "run_network" else 0), kernel


@cuda_only
def test_optional_features_compile(device):
    """The interpreter accepts some source that the compiler rejects."""
    job = {"sizes": [4, 8, 8, 2], "batch_size": 10, "activation": "tanh"}
    table_options = {"has_embeddings": True, "is_regularized": True, "precision": "bfloat16"}
    kernels = compile_for_hopper(
        job | table_options | {"member_count": 2},
        job | {"has_layer_options": True, "is_sparse": True, "operation": "compute_gradients"},
        job | {"dtype": "float64", "operation": "forward"},
    )
    assert [item["name"] for item in kernels] == ["plan_steps", *["run_network"] * 3]


def create_training_spec(sizes, precision):
    from glassnet.engine.gpu.spec import Mode, create_spec

    architecture = Architecture(sizes, ("relu",) * (len(sizes) - 2) + ("softmax",))
    dataset = Dataset(np.zeros((1, sizes[0]), np.float32), np.zeros((1, 1), np.float32))
    spec = create_spec(architecture, Mode.TRAINING, LossConfig("multiclass_log_loss"), dataset)
    return spec._replace(precision=precision, optimizer_ids=(3,))


@cuda_only
@pytest.mark.parametrize(
    ("sizes", "member_count", "batch_size", "expected"),
    [
        ((54, 64, 64, 7), 1024, 32, {"tile_rows": 32, "warp_count": 8}),
        ((2, 8, 8, 2), 1, 10, {"tile_rows": 16, "warp_count": 1}),
        ((2, 8, 8, 2), 1, 5000, {"block_count": 1}),
        ((50, 256, 256, 4), 32, 256, {"tile_size": 64, "block_count": 1}),
        ((128, 1024, 1024, 10), 1, 4096, {"tile_size": 128, "block_count": 1}),
        ((8, 64, 2), 1, 10**8, {"block_size": 32768, "block_count": 3052}),
    ],
)
def test_strategy_suits_the_job(device, sizes, member_count, batch_size, expected):
    from glassnet.engine.gpu.strategy import choose_strategy

    strategy = choose_strategy(create_training_spec(sizes, "bfloat16"), member_count, batch_size)
    assert strategy._asdict().items() >= expected.items()


@cuda_only
@pytest.mark.parametrize(
    ("precision", "batch_size", "expected"),
    [
        ("bfloat16", 4096, ["weights_1"]),
        ("tf32", 1000, ["weights_1"]),
        ("bfloat16", 512, []),
        ("float32", 4096, []),
    ],
)
def test_cublas_takes_only_large_rounded_products(device, precision, batch_size, expected):
    from glassnet.engine.gpu.spec import list_segments
    from glassnet.engine.gpu.strategy import choose_strategy, uses_cublas

    spec = create_training_spec((128, 1000, 1024, 10), precision)
    strategy = choose_strategy(spec, 1, batch_size)
    segments = list_segments(spec.architecture)
    assert [item.name for item in segments if uses_cublas(spec, strategy, item)] == expected


@cuda_only
def test_unused_regularizers_generate_no_code(device):
    from glassnet.engine.gpu.generator.on_chip import generate_on_chip_module
    from glassnet.engine.gpu.spec import REGULARIZERS

    spec = create_training_spec((2, 3, 2), "float32")
    for regularizers in [(), ("l2",), ("l1", "l2"), ("weight_decay",), ("dropout",)]:
        text = generate_on_chip_module(spec._replace(regularizers=regularizers), 16, False).text
        assert tuple(name for name in REGULARIZERS if f"step.{name}" in text) == regularizers


@cuda_only
def test_float32_products_have_full_precision_and_keep_infinities(device):
    """With one input per neuron, each output is one product. Five bfloat16 products miss 1e-6."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (16, 16)).astype(np.float32)
    factors = rng.uniform(1, 2, 16).astype(np.float32)
    network = Network([Layer(16, 16, "identity", weights=np.diag(factors))], device=device)
    np.testing.assert_allclose(network(x), x.astype(np.float64) * factors, rtol=1e-6)

    layers = [Layer(1, 1, "exp", weights=[[1]]), Layer(1, 1, "identity", weights=[[1.1]])]
    assert Network(layers, device=device)([1000])[0, 0] == np.inf


@cuda_only
def test_too_wide_softmax_raises_input_error(device):
    network = Network.of_sizes([1, 2**20 + 1], output="softmax", device=device)
    with pytest.raises(InputError, match="at most 1,048,576 neurons"):
        network([[0]])


@cuda_only
def test_out_of_memory_raises_input_error_and_keeps_the_weights(device, monkeypatch):
    import torch

    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9 GiB. 2 GiB is free")

    network, x, y = make_problem([2, 2], 4, device=device)
    initial_weights = network.weights.copy()
    monkeypatch.setattr("glassnet.engine.gpu.device.allocate_uninitialized", raise_out_of_memory)
    for operation in (network.loss, network.train):
        with pytest.raises(InputError, match=r"too little free memory.*9 GiB"):
            operation(x, y)
    np.testing.assert_array_equal(network.weights, initial_weights)


@cuda_only
@pytest.mark.parametrize(
    ("driver_message", "expected_type", "expected_message"),
    [
        ("Triton Error [CUDA]: out of memory", InputError, "too little free memory"),
        ("CUDA error: out of memory", InputError, "too little free memory"),
        ("CUDA error: unspecified launch failure", RuntimeError, "unspecified launch failure"),
    ],
)
def test_only_out_of_memory_driver_errors_become_input_errors(
    device, monkeypatch, driver_message, expected_type, expected_message
):
    def raise_driver_error(*args, **kwargs):
        raise RuntimeError(driver_message)

    network, x, y = make_problem([2, 2], 4, device=device)
    initial_weights = network.weights.copy()
    monkeypatch.setattr("glassnet.engine.gpu.launch.Launch.run", raise_driver_error)
    with pytest.raises(expected_type, match=expected_message):
        network.train(x, y)
    np.testing.assert_array_equal(network.weights, initial_weights)


@layered_only
def test_replayed_launches_train_like_the_cpu(device, design, monkeypatch):
    """The stub graph keeps the arguments of its capture, like a CUDA graph."""
    from glassnet.engine.gpu import layered_job
    from glassnet.engine.gpu.launch import Launch

    events = []

    def capture_stub_graph(enqueue):
        launches = []
        with monkeypatch.context() as patch:
            patch.setattr(Launch, "run", lambda launch, args: launches.append((launch, dict(args))))
            enqueue()

        def replay():
            events.append("replay")
            for launch, arguments in launches:
                launch.run(arguments)

        events.append("capture")
        return SimpleNamespace(replay=replay)

    monkeypatch.setattr(layered_job, "_HAS_GRAPHS", True)
    monkeypatch.setattr(layered_job, "_STEPS_PER_GRAPH", 2)
    monkeypatch.setattr(layered_job, "capture_graph", capture_stub_graph)
    network, x, y = make_problem([2, 2], 13, device=device)
    expected, _, _ = make_problem([2, 2], 13)
    for each_network in (network, expected):
        each_network.train(x, y, epochs=1, batch_size=2, optimizer=SGD(0.1))
    assert events == ["capture", "replay", "replay"]  # of steps 3 to 6
    assert_close(network.weights, expected.weights)
    assert_close(network.history.loss, expected.history.loss)


@cuda_only
def test_threads_capture_one_graph_at_a_time(device, monkeypatch):
    from glassnet.engine.gpu.launch import capture_graph

    events = []
    stub_graph = SimpleNamespace(
        capture_begin=lambda **options: events.append("begin"),
        capture_end=lambda: events.append("end"),
    )
    monkeypatch.setattr("torch.cuda.CUDAGraph", lambda: stub_graph)
    monkeypatch.setattr("torch.cuda.Stream", object)
    monkeypatch.setattr("torch.cuda.stream", nullcontext)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(capture_graph, [lambda: time.sleep(0.05)] * 4))
    assert events == ["begin", "end"] * 4


@cuda_only
def test_old_gpu_or_old_triton_raises_input_error(device, monkeypatch):
    from glassnet.engine.gpu.device import get_torch_device

    engine.get_engine.cache_clear()
    monkeypatch.setattr("glassnet.engine.gpu.device.IS_INTERPRETED", False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "Tesla T4")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (7, 5))
    with pytest.raises(InputError, match=r"capability 8\.0 or higher; Tesla T4 has 7\.5"):
        Network.of_sizes([1, 1], device="cuda")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (8, 0))
    assert get_torch_device() == "cuda"
    monkeypatch.setattr("glassnet.engine.gpu.device._TRITON_VERSION", (3, 6))
    with pytest.raises(InputError, match=r"Triton 3\.9 or later"):
        get_torch_device()


@cuda_only
def test_cli_reports_a_missing_gpu_and_writes_no_files(device, tmp_path):
    program = """
from glassnet.cli import main
try:
    main()
except SystemExit as error:
    print(error.code)
"""
    command = "train", ROOT / "examples/data/penguins.csv", "--target", "sex", "--device", "cuda"
    process = run_python(
        "-c", program, *command, cwd=tmp_path, TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES=""
    )
    assert process.stdout.startswith("glassnet: device cuda cannot be used")
    assert not any(tmp_path.iterdir())


def test_missing_extra_raises_input_error(monkeypatch):
    engine.get_engine.cache_clear()
    monkeypatch.setattr(engine, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="gpu extra"):
        Network.of_sizes([1, 1], device="cuda")


def test_unknown_device_raises_input_error():
    with pytest.raises(InputError, match="cpu or cuda"):
        Network.of_sizes([1, 1], device="gpu")
