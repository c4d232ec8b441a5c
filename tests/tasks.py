"""Small synthetic datasets, and matching glassnet and scikit-learn estimators for them."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn import neural_network

import glassnet

_rng = np.random.default_rng(0)
X = _rng.normal(size=(130, 6))
SIGNAL = np.tanh(X @ _rng.normal(size=(6, 3))) + _rng.normal(0, 0.2, (130, 3))
BINARY = (SIGNAL[:, 0] > 0).astype(int)
CLASSES = SIGNAL.argmax(axis=1)
VALUES = SIGNAL[:, 0]

# By task: the name of the estimator class, y, and the arguments that the task requires.
TASKS = {
    "binary": ("MLPClassifier", np.array(["no", "yes"])[BINARY], {}),
    "multiclass": ("MLPClassifier", CLASSES * 2.0 + 5, {}),
    "multilabel": ("MLPClassifier", (SIGNAL > 0).astype(int), {}),
    "regression": ("MLPRegressor", VALUES, {}),
    "multioutput": ("MLPRegressor", SIGNAL, {}),
    "poisson": ("MLPRegressor", _rng.poisson(np.exp(VALUES)), {"loss": "poisson"}),
}


def make_estimator_pair(task, **options):
    """Return a glassnet and a scikit-learn estimator with the same arguments, and the task's y."""
    class_name, y, task_options = TASKS[task]
    options = {"hidden_layer_sizes": (9, 5), "random_state": 1} | task_options | options
    estimator = getattr(glassnet, class_name)(**options)
    reference = getattr(neural_network, class_name)(**options)
    return estimator, reference, y


def flatten_weights(estimator):
    """Return all the weights and then all the biases of a fitted MLP, as one vector."""
    return np.concatenate([array.ravel() for array in estimator.coefs_ + estimator.intercepts_])


def make_rings(row_count, seed=0):
    """Return three noisy classes, by the distance of (a, b) from a center that `side` shifts."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count))
    is_left = rng.random(row_count) < 0.5
    class_indices = np.searchsorted([1, 1.6], np.hypot(a + 0.5 * is_left, b) + 0.2 * noise)
    labels = np.array(["inner", "middle", "outer"])[class_indices]
    sides = np.where(is_left, "left", "right")
    return pl.DataFrame({"a": a, "b": b, "side": sides, "kind": labels})


def write_partitions(table, directory, partition_count, suffix):
    """Write `table` to a new directory as part-<index>.<suffix>; `suffix` is csv or parquet."""
    Path(directory).mkdir()
    partition_size = -(-len(table) // partition_count)
    for index, partition in enumerate(table.iter_slices(partition_size)):
        getattr(partition, f"write_{suffix}")(f"{directory}/part-{index}.{suffix}")
