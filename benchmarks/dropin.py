"""The same operations on scikit-learn's `MLPClassifier` and on glassnet's.

A setup function takes the estimator class, does the untimed work and returns the function to time.
That function returns the fitted estimator.
"""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import glassnet
from benchmarks.measure import check_loss_parity, print_header, print_row, time_functions
from benchmarks.workloads import MAIN_WORKLOADS

ESTIMATOR_CLASSES = {
    "scikit-learn": neural_network.MLPClassifier,
    "glassnet": glassnet.MLPClassifier,
}
X, Y = MAIN_WORKLOADS["default"].get_data()

PREDICT_CALL_COUNT = 1000
PARTIAL_FIT_CALL_COUNT = 156
PARTIAL_FIT_BATCH_SIZE = 32
SPARSE_CASES = [
    {"row_count": 10_000, "column_count": 5000, "density": 0.01, "epochs": 5},
    {"row_count": 10_000, "column_count": 100_000, "density": 0.0005, "epochs": 1},
]

FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # from a Debian package


def set_up_single_row_prediction(estimator_class):
    estimator = estimator_class(max_iter=5, random_state=0).fit(X, Y)
    x = X[:1]

    def predict_repeatedly():
        for _ in range(PREDICT_CALL_COUNT):
            estimator.predict_proba(x)
        return estimator

    return predict_repeatedly


def set_up_bulk_prediction(estimator_class):
    estimator = estimator_class(max_iter=5, random_state=0).fit(X, Y)
    x = np.tile(X, (40, 1))

    def predict_once():
        estimator.predict_proba(x)
        return estimator

    return predict_once


def set_up_partial_fit(estimator_class):
    row_count = PARTIAL_FIT_CALL_COUNT * PARTIAL_FIT_BATCH_SIZE

    def fit_incrementally():
        estimator = estimator_class(random_state=0)
        for start in range(0, row_count, PARTIAL_FIT_BATCH_SIZE):
            stop = start + PARTIAL_FIT_BATCH_SIZE
            estimator.partial_fit(X[start:stop], Y[start:stop], classes=[0, 1])
        return estimator

    return fit_incrementally


def set_up_fit(estimator_class, x=X, y=Y, **parameters):
    return lambda: estimator_class(random_state=0, **parameters).fit(x, y)


def set_up_grid_search(estimator_class):
    parameter_grid = {"alpha": [1e-4, 1e-2], "hidden_layer_sizes": [(50,), (100,)]}

    def search_grid():
        estimator = estimator_class(max_iter=50, random_state=0)
        return GridSearchCV(estimator, parameter_grid, cv=3, n_jobs=2).fit(X, Y)

    return search_grid


def compare_estimators(label, set_up, x=X, y=Y, call_count=1, repeat_count=5):
    """Print both estimators' milliseconds per call, and their accuracy on `x` and `y`.

    set_up: a setup function.
    call_count: the number of estimator calls that one timed run makes.
    """
    functions = {name: set_up(cls) for name, cls in ESTIMATOR_CLASSES.items()}
    seconds, estimators = time_functions(functions, repeat_count)
    losses = {
        name: log_loss(y, estimator.predict_proba(x)) for name, estimator in estimators.items()
    }
    check_loss_parity(label, losses)
    call_milliseconds = [total / call_count * 1e3 for total in seconds.values()]
    speedup = seconds["scikit-learn"] / seconds["glassnet"]
    accuracies = " / ".join(f"{estimator.score(x, y):.1%}" for estimator in estimators.values())
    print_row(label, *call_milliseconds, speedup, accuracies)


def benchmark_dense_data():
    """Compare prediction, incremental fits and complete fits on the default workload's data."""
    compare_estimators(
        "`predict_proba`, 1 row, 20-100-2",
        set_up_single_row_prediction,
        call_count=PREDICT_CALL_COUNT,
    )
    compare_estimators("`predict_proba`, 200,000 rows", set_up_bulk_prediction)
    compare_estimators(
        f"`partial_fit`, {PARTIAL_FIT_BATCH_SIZE} rows",
        set_up_partial_fit,
        call_count=PARTIAL_FIT_CALL_COUNT,
    )
    fit_cases = {
        "Default `fit`, 5,000 × 20": set_up_fit,
        "The same in float64": partial(set_up_fit, x=X.astype(float)),
        "The same with `early_stopping`": partial(set_up_fit, early_stopping=True),
        "lbfgs, 100 iterations": partial(set_up_fit, solver="lbfgs", max_iter=100),
        "`GridSearchCV(n_jobs=2)`, 13 fits": set_up_grid_search,
    }
    for label, set_up in fit_cases.items():
        compare_estimators(label, set_up, repeat_count=3)


def benchmark_sparse_data(row_count, column_count, density, epochs):
    """Compare fits on a random CSR matrix with linearly separable labels."""
    rng = np.random.default_rng(0)
    x = sparse.random_array((row_count, column_count), density=density, format="csr", rng=rng)
    y = (x @ rng.standard_normal(column_count) > 0).astype(int)
    label = f"Sparse, {row_count:,} × {column_count:,} at {density:.2%}, {epochs} epoch(s)"
    compare_estimators(label, partial(set_up_fit, x=x, y=y, max_iter=epochs), x, y, repeat_count=1)


def load_fashion_mnist(split):
    """Return pixels in [0, 1], shape (rows, 784), and labels. `split` is "train" or "t10k"."""

    def read_idx_file(file_name, header_bytes):
        content = gzip.decompress((FASHION_MNIST_DIRECTORY / file_name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read_idx_file(f"{split}-images-idx3-ubyte.gz", header_bytes=16).reshape(-1, 784)
    labels = read_idx_file(f"{split}-labels-idx1-ubyte.gz", header_bytes=8)
    return images / np.float32(255), labels


def benchmark_fashion_mnist():
    """Compare fits on Fashion-MNIST if it is installed, and score them on its test set."""
    if not FASHION_MNIST_DIRECTORY.exists():
        print("\nSkipped Fashion-MNIST: install the Debian package dataset-fashion-mnist.")
        return
    x_train, y_train = load_fashion_mnist("train")
    x_test, y_test = load_fashion_mnist("t10k")
    label = "Fashion-MNIST, 20 epochs (test rows)"
    set_up = partial(set_up_fit, x=x_train, y=y_train, max_iter=20)
    compare_estimators(label, set_up, x_test, y_test, repeat_count=2)


def main():
    print_header(
        "Work",
        "scikit-learn, ms",
        "glassnet",
        "× scikit-learn",
        "Accuracy (scikit-learn / glassnet)",
    )
    benchmark_dense_data()
    for case in SPARSE_CASES:
        benchmark_sparse_data(**case)
    benchmark_fashion_mnist()
