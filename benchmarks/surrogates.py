"""Surrogates of standard emulation functions: test error and fit time, and the speed of LM.

`python -m benchmarks.surrogates [FUNCTION ...]` runs some of the functions.
"""

import sys
import warnings
from functools import partial
from time import perf_counter

import catboost
import numpy as np
from scipy.optimize import least_squares
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.preprocessing import StandardScaler

from benchmarks.emulation_functions import FUNCTIONS
from benchmarks.measure import print_header, print_row, time_call
from benchmarks.plain_levenberg_marquardt import PlainNetwork, fit_plainly
from glassnet import LevenbergMarquardt, Network, TableRegressor

ROW_COUNT = 2000  # for training, and as many for testing
NOISE_LEVELS = (0, 0.1)  # standard deviations, relative to that of the function
KERNEL_ROW_COUNT = 500  # the Gaussian process fits its kernel to these; all rows take minutes
HIDDEN_SIZES = (16, 16)
PLAIN_ITERATIONS = 300
SPEED_FUNCTIONS = ("borehole", "Ishigami", "Friedman")
SCIPY_TIME_FACTOR = 25  # SciPy is stopped at this multiple of glassnet's time


def create_problem(name, noise=0):
    """Return standardized (x, y) for training, with `noise`, and for testing, without it."""
    (x, y), (test_x, test_y) = (FUNCTIONS[name].sample_rows(ROW_COUNT, seed) for seed in (0, 1))
    scaler = StandardScaler().fit(x)
    y, test_y = ((values - y.mean()) / y.std() for values in (y, test_y))
    y = y + noise * np.random.default_rng(2).normal(size=ROW_COUNT)
    return (scaler.transform(x), y), (scaler.transform(test_x), test_y)


def compute_error(predict, x, y):
    return float(np.sqrt(np.mean((predict(x) - y) ** 2)))


def fit_table_model(x, y):
    return TableRegressor(verbose=False).fit(x, y).predict


def fit_gaussian_process(x, y):
    # The bounds keep the search from degenerate optima, and the kernel matrix positive definite.
    correlation = kernels.RBF(np.ones(x.shape[1]), (0.1, 1e3))
    signal = kernels.ConstantKernel(1, (0.1, 1e4)) * correlation
    kernel = signal + kernels.WhiteKernel(0.1, (1e-8, 0.3))
    fitted = GaussianProcessRegressor(kernel).fit(x[:KERNEL_ROW_COUNT], y[:KERNEL_ROW_COUNT])
    return GaussianProcessRegressor(fitted.kernel_, optimizer=None).fit(x, y).predict


def fit_catboost(x, y):
    model = catboost.CatBoostRegressor(verbose=0, random_seed=0, allow_writing_files=False)
    return model.fit(x, y).predict


METHODS = {
    "`TableRegressor`": fit_table_model,
    "Gaussian process": fit_gaussian_process,
    "CatBoost": fit_catboost,
}


def print_accuracy(names):
    """Print each method's test RMSE, relative to the function's standard deviation."""
    print_header("Function", "Inputs", "Noise", *(f"{name}: error, seconds" for name in METHODS))
    for noise in NOISE_LEVELS:
        for name in names:
            training, test = create_problem(name, noise)
            cells = []
            for fit_method in METHODS.values():
                seconds, predict = time_call(partial(fit_method, *training))
                cells.append(f"{compute_error(predict, *test):.1e}, {seconds:.1f}")
            print_row(name, training[0].shape[1], noise, *cells)


class Stopwatch:
    """Times a fit up to a test error, without the time that measuring that error takes."""

    def __init__(self, test, target_error, max_seconds):
        self.test = test
        self.target_error = target_error
        self.max_seconds = max_seconds
        self.has_reached_target = False
        self.seconds = 0.0
        self.start_time = perf_counter()

    def should_stop(self, predict):
        self.seconds += perf_counter() - self.start_time
        self.has_reached_target = compute_error(predict, *self.test) <= self.target_error
        self.start_time = perf_counter()
        return self.has_reached_target or self.seconds > self.max_seconds


def time_glassnet(plain, weights, training, stopwatch):
    network = Network.of_sizes(plain.sizes, "tanh", weights=weights, dtype="float64")
    network.train(
        *training,
        epochs=PLAIN_ITERATIONS,
        optimizer=LevenbergMarquardt(),
        callback=lambda model: stopwatch.should_stop(model.predict),
        progress=False,
    )
    return stopwatch


def time_scipy(plain, weights, training, stopwatch):
    x, y = training

    def stop_if_done(point):
        if stopwatch.should_stop(partial(plain.predict, point)):
            raise StopIteration

    least_squares(
        lambda point: plain.predict(point, x) - y,
        weights,
        jac=lambda point: plain.compute_jacobian(point, x),
        ftol=None,
        gtol=None,
        callback=stop_if_done,
    )
    return stopwatch


def print_speed(names):
    """Print the time to the test error of plain Levenberg-Marquardt, from the same weights."""
    print_header("Function", "Error", "NumPy", "SciPy", "`Network`", "× NumPy", "× SciPy")
    for name in names:
        training, test = create_problem(name)
        plain = PlainNetwork((training[0].shape[1], *HIDDEN_SIZES, 1))
        weights = plain.draw_weights(seed=0)
        plain_seconds, fitted = time_call(
            partial(fit_plainly, plain, weights, *training, PLAIN_ITERATIONS)
        )
        error = compute_error(partial(plain.predict, fitted), *test)
        ours = time_glassnet(plain, weights, training, Stopwatch(test, error, plain_seconds))
        if not ours.has_reached_target:
            raise SystemExit(f"{name}: glassnet did not reach the test error {error:.1e}")
        max_seconds = SCIPY_TIME_FACTOR * ours.seconds
        scipy = time_scipy(plain, weights, training, Stopwatch(test, error, max_seconds))
        bound = "" if scipy.has_reached_target else "over "
        print_row(
            name,
            f"{error:.1e}",
            plain_seconds,
            f"{bound}{scipy.seconds:.3g}",
            ours.seconds,
            plain_seconds / ours.seconds,
            f"{bound}{scipy.seconds / ours.seconds:.3g}",
        )


def main(names=()):
    warnings.filterwarnings("ignore", module="sklearn.gaussian_process")  # a bound was reached
    x, y = FUNCTIONS["Branin"].sample_rows(200, seed=0)
    fit_table_model(x, y)  # loads the engine
    print_accuracy(names or FUNCTIONS)
    print()
    print_speed(names or SPEED_FUNCTIONS)


if __name__ == "__main__":
    main(sys.argv[1:])
