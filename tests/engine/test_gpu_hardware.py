"""Tests that need an NVIDIA GPU: jobs too large for the interpreter, CUDA graphs, device memory."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import assert_close, check_against_reference, make_problem

from glassnet import SGD, InputError, Population

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.fixture(autouse=True)
def require_gpu(device):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no NVIDIA GPU")


def train_population(
    device, sizes, member_count, batch_size, dtype="float32", precision="float32", **options
):
    """Train for two epochs of 26 steps, the last on a partial batch; return weights and losses."""
    network, x, y = make_problem(sizes, 25 * batch_size + 7, dtype=dtype, device=device)
    network.precision = precision
    population = Population(network, range(member_count))
    history = population.train(
        x, y, epochs=2, batch_size=batch_size, optimizer=SGD(0.01, 0.8), progress=False, **options
    )
    return population.weights, history.loss


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("sizes", "member_count", "batch_size"),
    [
        ([2, 8, 8, 2], 300, 10),
        ([54, 64, 64, 7], 300, 32),
        ([20, 100, 2], 3, 200),
        ([50, 257, 130, 4], 5, 100),
        ([70, 600, 520, 10], 1, 1100),
    ],
    ids=["tiny", "on_chip", "row_loop", "fused_update", "wide"],
)
def test_large_jobs_match_the_cpu_and_are_deterministic(
    device, sizes, member_count, batch_size, dtype
):
    job = sizes, member_count, batch_size, dtype
    actual = train_population(device, *job)
    repeated = train_population(device, *job)
    expected = train_population("cpu", *job)
    for actual_array, repeated_array, expected_array in zip(
        actual, repeated, expected, strict=True
    ):
        assert_close(actual_array, expected_array, dtype, 10)
        np.testing.assert_array_equal(actual_array, repeated_array)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("sizes", "row_count"),
    [([70, 600, 520, 10], 3001), ([3, 5, 2], 2_000_001), ([9, 70, 300], 999)],
)
def test_large_evaluations_match_the_reference(device, sizes, row_count, dtype):
    check_against_reference(*make_problem(sizes, row_count, dtype=dtype, device=device))


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 0.005), ("bfloat16", 0.03)])
@pytest.mark.parametrize(
    ("sizes", "member_count", "batch_size"),
    [([54, 64, 64, 7], 3, 32), ([50, 257, 130, 4], 5, 100), ([70, 1000, 1024, 10], 1, 4000)],
)
def test_lower_precision_stays_close_to_float32(
    device, sizes, member_count, batch_size, precision, tolerance
):
    network, x, y = make_problem(sizes, 3 * batch_size, dtype="float32", device=device)
    changes = []
    for network.precision in ("float32", precision):
        population = Population(network, range(member_count))
        initial_weights = population.weights.copy()
        population.train(x, y, epochs=1, batch_size=batch_size, optimizer=SGD(0.01))
        changes.append(population.weights - initial_weights)
    assert 0 < np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0]) < tolerance


@pytest.mark.parametrize(
    ("sizes", "batch_size", "precision"),
    [
        ([50, 257, 130, 4], 300, "float32"),
        ([50, 1000, 1024, 4], 1024, "tf32"),
        ([50, 1000, 1024, 4], 1024, "bfloat16"),
    ],
    ids=["generated", "cublas_tf32", "cublas_bfloat16"],
)
def test_graph_replay_is_bit_identical_to_direct_launches(
    device, sizes, batch_size, precision, monkeypatch
):
    import torch

    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    job = device, sizes, 5, batch_size, "float32", precision
    replayed_weights, _ = train_population(*job, dropout=0.1)
    assert len(replays) == 2
    monkeypatch.setattr("glassnet.engine.gpu.layered_job._HAS_GRAPHS", False)
    launched_weights, _ = train_population(*job, dropout=0.1)
    assert len(replays) == 2
    np.testing.assert_array_equal(replayed_weights, launched_weights)


@pytest.mark.parametrize("method_name", ["capture_begin", "replay"])
def test_sigint_during_graph_capture_or_replay_resumes_with_identical_results(device, method_name):
    import torch

    network, x, y = make_problem([50, 257, 130, 4], 18_000, dtype="float32", device=device)
    interrupted = Population(network, [0, 1])
    uninterrupted = Population(network, [0, 1])
    options = {"epochs": 1, "batch_size": 300, "progress": False}
    method = getattr(torch.cuda.CUDAGraph, method_name)

    def call_and_send_sigint(*args, **kwargs):
        method(*args, **kwargs)
        signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(torch.cuda.CUDAGraph, method_name, call_and_send_sigint)
        with pytest.raises(KeyboardInterrupt):
            interrupted.train(x, y, **options)
    interrupted.train(x, y, resume=True, **options)
    uninterrupted.train(x, y, **options)
    np.testing.assert_array_equal(interrupted.weights, uninterrupted.weights)
    np.testing.assert_array_equal(interrupted.history.loss, uninterrupted.history.loss)


def test_threads_can_train_with_graphs_concurrently(device):
    def train_weights(_):
        return train_population(device, [50, 257, 130, 4], 5, 300)[0]

    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(train_weights, range(40)))
    expected = train_weights(None)
    for weights in results:
        np.testing.assert_array_equal(weights, expected)


def test_training_continues_after_running_out_of_memory(device):
    import torch

    network, x, y = make_problem([50, 257, 130, 4], 200_000, dtype="float32", device=device)
    interrupted = Population(network, [0, 1])
    uninterrupted = Population(network, [0, 1])
    options = {"epochs": 1, "batch_size": 4096, "progress": False}
    for population in (interrupted, uninterrupted, uninterrupted):
        population.train(x, y, **options)
    torch.cuda.empty_cache()
    _, total_bytes = torch.cuda.mem_get_info()
    # Enough for the data, but not for the workspaces.
    limit_bytes = torch.cuda.memory_reserved() + x.nbytes + (10 << 20)
    torch.cuda.set_per_process_memory_fraction(limit_bytes / total_bytes)
    try:
        with pytest.raises(InputError, match="too little free memory"):
            interrupted.train(x, y, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    interrupted.train(x, y, **options)
    np.testing.assert_array_equal(interrupted.weights, uninterrupted.weights)
    np.testing.assert_array_equal(interrupted.history.loss, uninterrupted.history.loss)
