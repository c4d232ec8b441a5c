"""Evaluating and training many networks at once, against JAX's `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import fits
from benchmarks.measure import (
    check_loss_parity,
    print_header,
    print_row,
    time_functions,
)
from benchmarks.peak import measure_peak_flops
from benchmarks.workloads import MAIN_WORKLOADS
from glassnet import SGD, Network, Population, grid_search

# The data and the network of examples/lecture.py.
X = np.float32([0.1, 0.2, 0.5, 0.6, 0.8, 1.0])
Y = np.float32([0, 0, 1, 1, 0, 0])
LECTURE_NETWORK = Network.of_sizes([1, 2, 1], "sigmoid", "sigmoid", reduction="sum", seed=0)

GRID_VALUES = np.linspace(-10, 10, 10, dtype="float32")
RESTART_COUNT = 10_000
RESTART_EPOCHS = 300
RESTART_LEARNING_RATE = 0.5
POPULATION_WORKLOAD = MAIN_WORKLOADS["narrow"]._replace(row_count=16_000, epochs=1)
MEMBER_COUNT = 32


def compute_jax_cost(w):
    """Return the lecture network's summed log loss for the 7 weights `w`, in glassnet's order."""
    z = w[4] + w[5] * jax.nn.sigmoid(w[0] + w[1] * X) + w[6] * jax.nn.sigmoid(w[2] + w[3] * X)
    return jnp.sum(jax.nn.softplus(z) - Y * z)


def create_grid_searches():
    """Return, by library, a function that finds the minimum cost over a grid of weights."""
    # Shape (6, points): every combination of the last 6 weights. Python loops over the first.
    combinations = jnp.stack(jnp.meshgrid(*[GRID_VALUES] * 6, indexing="ij")).reshape(6, -1)

    @jax.jit
    def find_min_cost(first_weight, combinations):
        def compute_cost(other_weights):
            return compute_jax_cost([first_weight, *other_weights])

        return jax.vmap(compute_cost, in_axes=1)(combinations).min()

    return {
        "JAX": lambda: min(float(find_min_cost(value, combinations)) for value in GRID_VALUES),
        "glassnet": lambda: grid_search(LECTURE_NETWORK, X, Y, GRID_VALUES, progress=False).cost,
    }


def create_restart_fits():
    """Return, by library, a function that trains from many seeds and returns the mean cost."""
    seeds = range(RESTART_COUNT)
    initial_weights = jnp.asarray(Population(LECTURE_NETWORK, seeds).weights)

    @jax.jit
    @jax.vmap
    def run_gradient_descent(weights):
        def run_step(weights, _):
            gradient = jax.grad(compute_jax_cost)(weights)
            return jax.tree.map(lambda w, g: w - RESTART_LEARNING_RATE * g, weights, gradient), None

        final_weights, _ = jax.lax.scan(run_step, tuple(weights), length=RESTART_EPOCHS)
        return compute_jax_cost(final_weights)

    def fit_jax():
        return float(run_gradient_descent(initial_weights).mean())

    def fit_glassnet():
        population = Population(LECTURE_NETWORK, seeds)
        optimizer = SGD(RESTART_LEARNING_RATE)
        population.train(
            X, Y, epochs=RESTART_EPOCHS, batch_size=None, optimizer=optimizer, progress=False
        )
        return population.loss(X, Y).mean()

    return {"JAX": fit_jax, "glassnet": fit_glassnet}


def benchmark_lecture_network():
    """Print the seconds that the grid search and the random restarts take in each library."""
    cases = {
        "The lecture's 10⁷ grid": create_grid_searches(),
        f"{RESTART_COUNT:,} restarts": create_restart_fits(),
    }
    for label, functions in cases.items():
        seconds, costs = time_functions(functions)
        check_loss_parity(label, costs, tolerance=0.01)
        print_row(label, *seconds.values(), seconds["JAX"] / seconds["glassnet"], "")


def benchmark_population(workload):
    """Print the seconds that each library takes to train `MEMBER_COUNT` networks on `workload`."""
    label = f"{MEMBER_COUNT} narrow networks"
    x, y = workload.get_data()

    def fit_glassnet():
        population = Population(fits.create_network(workload), range(MEMBER_COUNT))
        population.train(
            x, y, epochs=workload.epochs, batch_size=workload.batch_size, progress=False
        )
        return lambda inputs: population[0](inputs)

    fit_functions = {"JAX": fits.create_jax_fit(workload, MEMBER_COUNT), "glassnet": fit_glassnet}
    seconds, predictors = time_functions(fit_functions, repeat_count=3)
    check_loss_parity(
        label, {name: workload.compute_loss(predict(x)) for name, predict in predictors.items()}
    )
    utilization = MEMBER_COUNT * workload.flop_count / seconds["glassnet"] / measure_peak_flops()
    print_row(label, *seconds.values(), seconds["JAX"] / seconds["glassnet"], f"{utilization:.0%}")


def main():
    print_header("Work", "JAX, seconds", "glassnet", "× JAX", "Of the peak")
    benchmark_lecture_network()
    benchmark_population(POPULATION_WORKLOAD)
