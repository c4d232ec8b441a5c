"""Timing and Markdown output."""

import os
import platform
import statistics
import time
from importlib.metadata import version

GLASSNET_NAMES = ("glassnet", "drop-in")  # every other name is a peer library
SLOW_REPEAT_COUNT = 2
COLD_START_SECONDS = 0.05  # a shorter time is dominated by the cold start after the sleep


def time_call(function):
    """Call `function`, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_functions(functions, repeat_count=5, slow_names=()):
    """Time `functions` after a warm-up call. Return two dicts: median seconds and last results.

    The calls are interleaved, so that a change in machine load affects all functions equally.

    functions: maps a name to a function without arguments.
    slow_names: the functions to time at most `SLOW_REPEAT_COUNT` times.
    """
    results = {name: function() for name, function in functions.items()}
    timings = {name: [] for name in functions}
    for repeat_index in range(repeat_count):
        for name, function in functions.items():
            if name in slow_names and repeat_index >= SLOW_REPEAT_COUNT:
                continue
            time.sleep(0.15)  # lets the previous library's threads stop spinning
            start_time = time.perf_counter()
            results[name] = function()
            seconds = time.perf_counter() - start_time
            if seconds < COLD_START_SECONDS:
                start_time = time.perf_counter()
                function()
                seconds = time.perf_counter() - start_time
            timings[name].append(seconds)
    return {name: statistics.median(samples) for name, samples in timings.items()}, results


def check_loss_parity(label, losses, tolerance=0.15):
    """Exit if a glassnet loss exceeds the peers' median by more than the relative `tolerance`.

    Times are comparable only between fits that reach a similar loss.

    losses: maps a library's name to its final loss.
    """
    glassnet_losses = [loss for name, loss in losses.items() if name in GLASSNET_NAMES]
    peer_losses = [loss for name, loss in losses.items() if name not in GLASSNET_NAMES]
    max_loss = statistics.median(peer_losses) * (1 + tolerance) + 0.005
    if not all(loss <= max_loss for loss in glassnet_losses):
        raise SystemExit(f"{label}: glassnet's loss must be <= {max_loss:.4g}; got {losses}")


def print_header(*titles):
    """Print the header of a Markdown table."""
    print_row(*titles)
    print_row(*("---" for _ in titles))


def print_row(*values):
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(_format_value, values)), "|", flush=True)


def _format_value(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def describe_machine():
    """Return one line with the CPU and the versions of Python and the main libraries."""
    import llvmlite.binding as llvm

    versions = (f"{name} {version(name)}" for name in ("numba", "scikit-learn", "torch", "jax"))
    cpu = f"{os.cpu_count()} cores ({llvm.get_host_cpu_name()})"
    return ", ".join([cpu, f"Python {platform.python_version()}", *versions])
