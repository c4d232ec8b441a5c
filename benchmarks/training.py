"""Microseconds per training step on the five main workloads."""

from benchmarks import fits
from benchmarks.measure import (
    check_loss_parity,
    print_header,
    print_row,
    time_functions,
)
from benchmarks.peak import measure_peak_flops
from benchmarks.workloads import MAIN_WORKLOADS

PEER_FACTORIES = {
    "scikit-learn": fits.create_sklearn_fit,
    "PyTorch": fits.create_torch_fit,
    "JAX": fits.create_jax_fit,
}
GLASSNET_FACTORIES = {"glassnet": fits.create_glassnet_fit, "drop-in": fits.create_dropin_fit}


def compare_fits(workload, factories, repeat_count=7):
    """Return two dicts by library: seconds per fit and final loss. Exit if glassnet's is too high.

    factories: maps a library's name to its factory in `fits`.
    """
    fit_functions = {name: create_fit(workload) for name, create_fit in factories.items()}
    seconds, predictors = time_functions(
        fit_functions, repeat_count, slow_names=("scikit-learn", "PyTorch")
    )
    x, _ = workload.get_data()
    losses = {name: workload.compute_loss(predict(x)) for name, predict in predictors.items()}
    check_loss_parity(workload.label, losses)
    return seconds, losses


def main():
    peak_flops = measure_peak_flops()
    print(f"The processor's peak in float32 is {peak_flops / 1e9:.0f} GFLOP/s.\n")
    time_titles = [*PEER_FACTORIES, "`Network`", "`MLPClassifier`"]
    ratio_titles = ["× scikit-learn", "× JAX", "Of the peak"]
    print_header("Workload", "Network, batch", *time_titles, *ratio_titles, "Final loss (peers)")
    for workload_name, workload in MAIN_WORKLOADS.items():
        seconds, losses = compare_fits(workload, PEER_FACTORIES | GLASSNET_FACTORIES)
        step_microseconds = [total / workload.step_count * 1e6 for total in seconds.values()]
        glassnet_seconds = [seconds[name] for name in GLASSNET_FACTORIES]
        utilizations = [workload.flop_count / total / peak_flops for total in glassnet_seconds]
        glassnet_losses = " / ".join(f"{losses[name]:.3f}" for name in GLASSNET_FACTORIES)
        peer_losses = [losses[name] for name in PEER_FACTORIES]
        print_row(
            workload_name,
            workload.label,
            *step_microseconds,
            " / ".join(f"{seconds['scikit-learn'] / total:.3g}" for total in glassnet_seconds),
            " / ".join(f"{seconds['JAX'] / total:.3g}" for total in glassnet_seconds),
            " / ".join(f"{utilization:.0%}" for utilization in utilizations),
            f"{glassnet_losses} ({min(peer_losses):.3f}–{max(peer_losses):.3f})",
        )
