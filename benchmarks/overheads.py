"""Costs besides step time: startup, compilation, slowdown in late epochs, Ctrl-C and memory."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc

import numpy as np

from benchmarks import fits
from benchmarks.measure import print_header, print_row, time_call, time_functions
from benchmarks.workloads import MAIN_WORKLOADS

FIT_SCRIPT = """
import numpy as np
x = np.random.default_rng(0).standard_normal((5000, 20), "float32")
y = (x[:, 0] * x[:, 1] > 0).astype(int)

from {module_name} import MLPClassifier
MLPClassifier(random_state=0).fit(x, y).predict(x)
"""
EPOCHS_PER_TIMING = 2000
INTERRUPT_DELAY_SECONDS = 0.3


def create_subprocess_fit(module_name, **extra_environment):
    """Return a function that runs `FIT_SCRIPT` in a new process, with `module_name`'s estimator."""
    command = [sys.executable, "-c", FIT_SCRIPT.format(module_name=module_name)]
    environment = os.environ | extra_environment
    return lambda: subprocess.run(command, env=environment, check=True, capture_output=True)


def time_uncached_fit():
    """Return the seconds that `FIT_SCRIPT` takes when glassnet must compile its kernels."""
    with tempfile.TemporaryDirectory() as cache_directory:
        seconds, _ = time_call(create_subprocess_fit("glassnet", NUMBA_CACHE_DIR=cache_directory))
    return seconds


def measure_dead_unit_slowdown():
    """Return the ratio of the time per epoch after and before half the ReLU units are disabled."""
    workload = MAIN_WORKLOADS["default"]._replace(row_count=1000)
    network = fits.create_network(workload)

    def train_network():
        x, y = workload.get_data()
        network.train(
            x, y, epochs=EPOCHS_PER_TIMING, batch_size=workload.batch_size, progress=False
        )

    seconds_before, _ = time_call(train_network)
    # These units get zero gradients, so their Adam moments decay toward denormal values.
    network.layers[0].biases[::2] = -100
    seconds_after = [time_call(train_network)[0] for _ in range(11)]
    return np.median(seconds_after) / seconds_before


def measure_interrupt_latency(workload, batch_size):
    """Return the seconds from a SIGINT during training until `train` raises KeyboardInterrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    signal_time = None

    def send_interrupt():
        nonlocal signal_time
        signal_time = time.perf_counter()
        signal.raise_signal(signal.SIGINT)

    network = fits.create_network(workload)
    x, y = workload.get_data()
    threading.Timer(INTERRUPT_DELAY_SECONDS, send_interrupt).start()
    try:
        network.train(x, y, epochs=10**6, batch_size=batch_size, progress=False)
    except KeyboardInterrupt:
        return time.perf_counter() - signal_time


def measure_peak_megabytes(fit):
    """Return the peak memory that `fit()` allocates after a warm-up call."""
    fit()
    tracemalloc.start()
    fit()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def main():
    print_header("Measure", "glassnet", "scikit-learn")
    subprocess_fits = {
        "glassnet": create_subprocess_fit("glassnet"),
        "scikit-learn": create_subprocess_fit("sklearn.neural_network"),
    }
    seconds, _ = time_functions(subprocess_fits, repeat_count=3)
    print_row("New process, import to a default fit of 5,000 rows, seconds", *seconds.values())
    print_row("The same with an empty cache, seconds", time_uncached_fit(), "")

    slowdown = measure_dead_unit_slowdown()
    print_row("Time per epoch with half the units dead, over that before", slowdown, "")

    latencies = [
        measure_interrupt_latency(workload, batch_size)
        for workload in MAIN_WORKLOADS.values()
        for batch_size in (1, 200, None)
    ]
    print_row(f"Longest wait after Ctrl-C in {len(latencies)} trials, seconds", max(latencies), "")

    workload = MAIN_WORKLOADS["images"]
    print_row(
        "Peak memory beyond the data (188 MB) on `images`, MB",
        measure_peak_megabytes(fits.create_glassnet_fit(workload)),
        measure_peak_megabytes(fits.create_sklearn_fit(workload)),
    )
