"""The engine respects the limits and the signal handlers of the process that it runs in."""

import signal
import sys
import threading

import numpy as np
import pytest
from cases import ROOT, make_problem, run_python
from threadpoolctl import threadpool_info, threadpool_limits

from glassnet.engine.cpu import host
from glassnet.utils.interrupts import defer_interrupts

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's interfaces")


@only_on_linux
def test_core_count_follows_the_container_quota(tmp_path):
    program = """
import builtins, os, sys

# A host of 64 cores, whose cgroup file is the one in argv[1].
def redirect_path(function):
    return lambda path, *arguments, **keywords: function(
        sys.argv[1] if path == "/sys/fs/cgroup/cpu.max" else path, *arguments, **keywords
    )

builtins.open = redirect_path(open)
os.path.exists = redirect_path(os.path.exists)
os.cpu_count = lambda: 64
os.sched_getaffinity = lambda process_id: range(64)
import runpy
print(runpy.run_path(sys.argv[2])["CORE_COUNT"])
"""
    quota_path = tmp_path / "cpu.max"
    quota_path.write_text("250000 100000\n")
    result = run_python("-c", program, quota_path, host.__file__, NUMBA_NUM_THREADS="64")
    assert result.stdout == "3\n"


def test_threadpoolctl_limits_the_threads_without_changing_the_weights(monkeypatch):
    blas_counts = [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]
    if min(host.CORE_COUNT, *blas_counts or [1]) < 2:
        pytest.skip("needs two cores, and a BLAS that threadpoolctl controls")
    start = threading.Thread.start

    def train_and_count_threads():
        """Return the weights, and the threads that one call of the kernel used."""
        network, x, y = make_problem([30, 200, 200, 4], 20_000, dtype="float32", threads=2)
        threads = []
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", lambda self: threads.append(start(self)))
            network.train(x, y, epochs=1, batch_size=500, progress=False)
        return network.weights, len(threads)

    expected, unlimited_count = train_and_count_threads()
    with threadpool_limits(1):
        weights, limited_count = train_and_count_threads()
    assert (unlimited_count, limited_count) == (2, 1)
    np.testing.assert_array_equal(weights, expected)
    assert train_and_count_threads()[1] == 2


def test_fit_works_in_a_thread_that_outlives_the_main_thread():
    program = """
import sys, threading
import glassnet

def fit_and_predict():
    threading.main_thread().join()
    import polars
    x = polars.read_csv(sys.argv[1], null_values="NA")
    model = glassnet.TableClassifier(hidden=(32,)).fit(x.drop("species"), x["species"])
    print((model.model_.predict(sys.argv[1]) == x["species"].to_numpy()).mean() > 0.95)

threading.Thread(target=fit_and_predict).start()
"""
    result = run_python("-c", program, ROOT / "examples/data/penguins.csv")
    assert result.stdout == "True\n", result.stderr


@only_on_linux
def test_training_leaves_the_native_signal_handler_of_polars():
    program = """
import ctypes, signal
from cases import make_problem

def get_handler_and_flags():
    action = ctypes.create_string_buffer(512)
    ctypes.CDLL(None).sigaction(signal.SIGINT, None, action)
    return action.raw[:8], action.raw[136:140]

python_action = get_handler_and_flags()
import polars
polars_action = get_handler_and_flags()
network, x, y = make_problem([3, 8, 2], 20, dtype="float32")
network.train(x, y, epochs=2)
print(polars_action != python_action, get_handler_and_flags() == polars_action)
"""
    assert run_python("-c", program).stdout == "True True\n"


def test_deferred_interrupt_is_delivered_after_the_block():
    steps = []
    with pytest.raises(KeyboardInterrupt), defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    assert steps == ["finished"]


def test_disabled_jit_is_named_in_the_error():
    program = """
from glassnet import InputError, Layer

for activation in ("relu", lambda z, math: (2 * z, 2.0)):
    try:
        Layer(1, 1, activation)([1])
    except InputError as error:
        print(error)
"""
    assert run_python("-c", program, NUMBA_DISABLE_JIT="1").stdout.count("NUMBA_DISABLE_JIT") == 2
