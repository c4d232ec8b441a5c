"""A user's activation and loss against the equal built-ins: step time, and time to compile."""

import random

from benchmarks.measure import print_header, print_row, time_call, time_functions
from benchmarks.workloads import Workload
from glassnet import Network

WORKLOADS = [
    Workload((3, 8, 8, 1), batch_size=10, row_count=500, epochs=400),
    Workload((54, 64, 64, 1), batch_size=32, row_count=50_000, epochs=2),
]


def tanh(z, math):
    a = math.tanh(z)
    return a, 1 - a * a


def squared_error(prediction, y, math):
    return 0.5 * (prediction - y) ** 2, prediction - y


def create_fit(workload, activation, loss):
    """Return a function that builds a network with these formulas and trains it."""
    x, y = workload.get_data()

    def fit():
        network = Network.of_sizes(workload.layer_sizes, activation, loss=loss, seed=0)
        network.train(x, y, epochs=workload.epochs, batch_size=workload.batch_size, progress=False)

    return fit


def main():
    print_header("Network, batch", "Built-in, µs per step", "The user's", "Ratio")
    for workload in WORKLOADS:
        fit_functions = {
            "built-in": create_fit(workload, "tanh", "squared_error"),
            "custom": create_fit(workload, tanh, squared_error),
        }
        seconds, _ = time_functions(fit_functions, repeat_count=11)
        step_microseconds = [total / workload.step_count * 1e6 for total in seconds.values()]
        print_row(workload.label, *step_microseconds, seconds["custom"] / seconds["built-in"])

    slope = random.uniform(0.1, 0.2)  # makes a graph that no cache holds
    fit = create_fit(
        WORKLOADS[0]._replace(epochs=1),
        lambda z, math: (math.tanh(z) + slope * z, 1 + slope - math.tanh(z) ** 2),
        "squared_error",
    )
    print(f"\nThe first fit with a new activation takes {time_call(fit)[0]:.2f} s.")
