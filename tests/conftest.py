"""Fixtures that every test can use."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from browser import browser, open_page  # noqa: F401
from commands import run_cli  # noqa: F401

from glassnet.engine.cpu import arguments

# A process started in the background ignores SIGINT, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

# They start first, so that no process of pytest-xdist is idle while another finishes one of them.
SLOWEST_FILES = (
    "engine/test_compiler.py",
    "test_cluster.py",
    "report/test_lesson.py",
    "engine/test_gpu.py",
    "tabular/test_streaming.py",
    "test_docs.py",
)


def pytest_collection_modifyitems(items):
    slowest_paths = {Path(__file__).parent / name for name in SLOWEST_FILES}
    items.sort(key=lambda item: item.path not in slowest_paths)


@pytest.fixture(autouse=True, scope="session")
def poison_cpu_buffers():
    """Fill new buffers with NaN: fresh memory is often zero, which hides uninitialized reads."""
    allocate_uninitialized = arguments.allocate_uninitialized

    def allocate_poisoned(count, dtype):
        buffer = allocate_uninitialized(count, dtype)
        buffer.fill(np.nan)
        return buffer

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(arguments, "allocate_uninitialized", allocate_poisoned)
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Each device name. Without a GPU, "cuda" runs in Triton's interpreter.

    A missing PyTorch or Triton skips the test, except in CI, where it is an error.
    """
    if request.param == "cuda":
        if not os.environ.get("CI"):
            pytest.importorskip("torch")
        import torch

        if not torch.cuda.is_available():
            monkeypatch.setenv("TRITON_INTERPRET", "1")  # Triton reads it on import
        if not os.environ.get("CI"):
            pytest.importorskip("triton")
        _poison_gpu_buffers(monkeypatch)
    return request.param


# Per design of the GPU engine, the limits of its `strategy.py` that select it for a small job.
GPU_DESIGN_LIMITS = {
    "layered": {"_REGISTERS_PER_WARP": 0},
    "blocks": {"_REGISTERS_PER_WARP": 0, "_MAX_BLOCK_SIZE": 16, "_SMALL_TILE_SIZE": 16},
}


@pytest.fixture
def design(request, device, monkeypatch):
    """Force the GPU design "layered", or that in "blocks" of rows. Any other name forces none."""
    for name, limit in GPU_DESIGN_LIMITS.get(request.param, {}).items():
        monkeypatch.setattr(f"glassnet.engine.gpu.strategy.{name}", limit)


def _poison_gpu_buffers(monkeypatch):
    from glassnet.engine.gpu import device as gpu_device

    allocate_uninitialized = gpu_device.allocate_uninitialized

    def allocate_poisoned(shape, dtype):
        return allocate_uninitialized(shape, dtype).fill_(-1 if dtype == "int32" else np.nan)

    monkeypatch.setattr(gpu_device, "allocate_uninitialized", allocate_poisoned)


@pytest.fixture
def keep_ensemble(monkeypatch):
    """Never replace the default ensemble of a linear or nearly noise-free regression."""
    monkeypatch.setattr("glassnet.tabular.in_memory.try_linear_model", lambda *values: values[0])
    monkeypatch.setattr("glassnet.tabular.in_memory.try_smooth_model", lambda *values: values[0])


@pytest.fixture
def short_ensemble_training(monkeypatch, keep_ensemble):
    """Train the default ensemble for a tenth of its steps, where its accuracy does not matter."""
    from glassnet.tabular import config

    configs = {
        task: [item._replace(min_steps=item.min_steps // 10) for item in items]
        for task, items in config._DEFAULT_CONFIGS.items()
    }
    monkeypatch.setattr(config, "_DEFAULT_CONFIGS", configs)


@pytest.fixture(autouse=True)
def seed_global_generator():
    """Estimators without a `random_state` draw from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
