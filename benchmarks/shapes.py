"""Step time on architectures other than the main workloads', and the cost of float64."""

from benchmarks import fits
from benchmarks.measure import print_header, print_row, time_functions
from benchmarks.peak import measure_peak_flops
from benchmarks.training import compare_fits
from benchmarks.workloads import MAIN_WORKLOADS, Workload

WORKLOADS = [
    Workload((3, 5, 3), batch_size=7, row_count=700, epochs=100, activation="sigmoid"),
    Workload((13, 37, 19, 1), batch_size=50, row_count=10_000, epochs=10, activation="tanh"),
    Workload((30, 50, 3), batch_size=1, row_count=5000, epochs=2),
    Workload((200, 300, 10), batch_size=1, row_count=2000, epochs=1),
    Workload((100, 129, 65, 5), batch_size=13, row_count=13_000, epochs=1, activation="sigmoid"),
    Workload((8, 200, 200, 1), batch_size=100, row_count=20_000, epochs=2, activation="tanh"),
    Workload((40, 128, 128, 3), batch_size=64, row_count=32_000, epochs=1, activation="gelu"),
    Workload((25, 70, 4), batch_size=10_000, row_count=100_000, epochs=10, activation="silu"),
    Workload((64, 128, 1000), batch_size=128, row_count=12_800, epochs=2),
    Workload((5000, 50, 2), batch_size=100, row_count=5000, epochs=3),
    Workload((300, 1000, 1000, 10), batch_size=500, row_count=10_000, epochs=1),
    *(
        Workload((54, 64, 64, 64, 7), batch_size=32, row_count=50_000, epochs=1, **options)
        for options in (
            {},
            {"layer_norm": True},
            {"residual": True},
            {"layer_norm": True, "residual": True},
        )
    ),
]


def benchmark_architectures():
    """Print JAX's and glassnet's time per step, for every entry of `WORKLOADS`."""
    peak_flops = measure_peak_flops()
    factories = {"JAX": fits.create_jax_fit, "glassnet": fits.create_glassnet_fit}
    print_header("Network, batch", "JAX, µs per step", "glassnet", "× JAX", "Of the peak")
    for workload in WORKLOADS:
        seconds, _ = compare_fits(workload, factories, repeat_count=5)
        step_microseconds = [total / workload.step_count * 1e6 for total in seconds.values()]
        speedup = seconds["JAX"] / seconds["glassnet"]
        utilization = workload.flop_count / seconds["glassnet"] / peak_flops
        print_row(workload.label, *step_microseconds, speedup, f"{utilization:.0%}")


def benchmark_float64():
    """Print the ratio of glassnet's fit times in float64 and float32, for the main workloads."""
    print_header("Workload", "float64's time over float32's")
    for name, workload in MAIN_WORKLOADS.items():
        fit_functions = {
            dtype: fits.create_glassnet_fit(workload._replace(dtype=dtype))
            for dtype in ("float32", "float64")
        }
        seconds, _ = time_functions(fit_functions)
        print_row(name, seconds["float64"] / seconds["float32"])


def main():
    benchmark_architectures()
    print()
    benchmark_float64()
