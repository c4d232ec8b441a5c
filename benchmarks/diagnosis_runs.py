"""Models whose state is known from the way that they were trained, on public tables.

Set GLASSNET_BENCHMARK_CACHE to a directory to keep the trained models between invocations.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn import neural_network
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import glassnet
from benchmarks.public_tables import CLASSIFICATION

STATES = ("healthy", "underfitted", "overfitted", "diverged", "dead units", "shifted")
INTERFACES = ("table model", "Network", "drop-in", "scikit-learn", "scikit-learn lbfgs")

MAX_ROW_COUNT = 1500  # of the training rows, and of the new rows
BATCH_SIZE = 64
OVERFITTED_ROW_COUNT = 200
SHUFFLED_TARGET_FRACTION = 0.25  # without noise in the target, interpolation is often harmless
DEAD_NEURON_FRACTION = 0.75
SHIFT_IN_STANDARD_DEVIATIONS = 6

memory = Memory(os.environ.get("GLASSNET_BENCHMARK_CACHE"), verbose=0)


class Rows(NamedTuple):
    """Raw columns and their targets: class indices, or standardized values."""

    x: pd.DataFrame
    y: np.ndarray

    def select(self, indices):
        return Rows(self.x.iloc[indices], self.y[indices])


class TrainingConfig(NamedTuple):
    """The options that all interfaces share. The optimizer is Adam."""

    hidden: tuple[int, ...] = (32,)
    activation: str = "relu"
    learning_rate: float = 0.003
    epochs: int | None = None  # None selects the epoch with the lowest validation loss
    l2: float = 0.0
    records_validation_loss: bool = False  # applies to `Network`
    has_dead_neurons: bool = False
    lbfgs_iterations: int = 0


class Run(NamedTuple):
    """One call of `inspect`, and the truth about it."""

    state: str
    interface: str
    rows: str  # "training" or "new"
    arguments: tuple[Any, ...]
    # False if neither the model nor the rows hold both the training loss and a loss on other rows,
    # which overfitting is defined by.
    is_decidable: bool = True
    shifted_column: str = ""


def create_runs(table, variant: int) -> Iterator[Run]:
    """Yield the runs of a `PublicTable`. `variant` alternates between two constructions."""
    train, new, class_count = _load_rows(table)
    for interface_index, interface in enumerate(INTERFACES):
        is_alternate = (variant + interface_index) % 2 == 1
        for state, config in _create_configs(interface, is_alternate).items():
            train_rows, new_rows = train, new
            shifted_column = ""
            if state == "overfitted":
                train_rows = _shuffle_targets(train.select(slice(OVERFITTED_ROW_COUNT)))
                new_rows = _shuffle_targets(new)
            elif state == "shifted":
                shifted_column = _select_numeric_column(train, class_count)
                if not shifted_column:
                    continue
                shift_rows = _split_by_column if is_alternate else _offset_column
                train_rows, new_rows = shift_rows(train, new, shifted_column)
            if class_count:  # scikit-learn's models cannot score a class that they have not seen
                new_rows = new_rows.select(np.flatnonzero(np.isin(new_rows.y, train_rows.y)))

            model, transformer = _fit_model(interface, config, *train_rows, class_count)
            has_validation_loss = interface == "table model" or config.records_validation_loss
            for rows_name, (x, y) in {"training": train_rows, "new": new_rows}.items():
                if state == "shifted" and rows_name == "training":
                    continue
                has_both_losses = has_validation_loss or (
                    rows_name == "new" and not config.lbfgs_iterations
                )
                yield Run(
                    state=state,
                    interface=interface,
                    rows=rows_name,
                    arguments=(model, transformer.transform(x) if transformer else x, y),
                    is_decidable=state != "overfitted" or has_both_losses,
                    shifted_column=shifted_column,
                )


def _create_configs(interface, is_alternate):
    """Return the `TrainingConfig` of each state that `interface` can be put in."""
    if interface == "scikit-learn lbfgs":
        return {
            "underfitted": TrainingConfig(activation="tanh", l2=3, lbfgs_iterations=50),
            "overfitted": TrainingConfig(hidden=(64,), lbfgs_iterations=300),
        }
    slow = TrainingConfig(learning_rate=1e-4, epochs=8)
    penalized = TrainingConfig(activation="tanh", epochs=30, l2=3)
    configs = {
        "healthy": TrainingConfig(),
        "underfitted": penalized if is_alternate else slow,
        "overfitted": TrainingConfig(
            hidden=(96, 96),
            epochs=300,
            records_validation_loss=is_alternate and interface == "Network",
        ),
        "diverged": TrainingConfig(
            hidden=(32, 32),
            activation="tanh" if is_alternate else "relu",
            learning_rate=10,
            epochs=30,
        ),
        "dead units": TrainingConfig(has_dead_neurons=True),
        "shifted": TrainingConfig(),
    }
    if interface == "table model":  # it has no interface for setting weights
        del configs["dead units"]
    return configs


def _load_rows(table):
    """Return the training rows, the new rows and the class count, which is 0 for regression."""
    x_train, y_train, x_new, y_new = table.load_split()
    y = np.concatenate([y_train, y_new])
    class_count = 0
    if table.task == CLASSIFICATION:
        classes, y = np.unique(y, return_inverse=True)
        class_count = len(classes)
    else:
        y = (y - y.mean()) / y.std()
    train = Rows(x_train, y[: len(x_train)])
    new = Rows(x_new, y[len(x_train) :])
    return train.select(slice(MAX_ROW_COUNT)), new.select(slice(MAX_ROW_COUNT)), class_count


def _shuffle_targets(rows):
    y = rows.y.copy()
    rng = np.random.default_rng(0)
    is_shuffled = rng.random(len(y)) < SHUFFLED_TARGET_FRACTION
    y[is_shuffled] = rng.permutation(y[is_shuffled])
    return Rows(rows.x, y)


def _select_numeric_column(rows, class_count):
    """Return the column with over 10 values that is most correlated with the target, or ""."""
    numeric = rows.x.select_dtypes("number")
    numeric = numeric.loc[:, numeric.nunique() > 10]
    if numeric.empty:
        return ""
    target = rows.y == np.bincount(rows.y).argmax() if class_count else rows.y
    return numeric.corrwith(pd.Series(target * 1.0, numeric.index)).abs().idxmax()


def _offset_column(train, new, column):
    """Simulate a change of units in the new rows."""
    offset = SHIFT_IN_STANDARD_DEVIATIONS * train.x[column].std()
    return train, Rows(new.x.assign(**{column: new.x[column] + offset}), new.y)


def _split_by_column(train, new, column):
    """Train on the low values of `column`, and keep only its high values in the new rows."""
    threshold = train.x[column].quantile(0.7)
    low_indices = np.flatnonzero(train.x[column] <= threshold)
    high_indices = np.flatnonzero(new.x[column] > threshold)
    return train.select(low_indices), new.select(high_indices)


@memory.cache
def _fit_model(interface, config, x, y, class_count):
    """Return the model, and the transformer that its inputs need first, if any."""
    if interface == "table model":
        return _fit_table_model(config, x, y, class_count), None
    transformer = _create_transformer()
    inputs = transformer.fit_transform(x)
    if interface == "Network":
        return _fit_network(config, inputs.to_numpy(), y, class_count), transformer
    if config.epochs is None and not config.lbfgs_iterations:
        # `early_stopping` monitors accuracy, which stops at the first epoch on unbalanced classes.
        network = _fit_network(config, inputs.to_numpy(), y, class_count)
        config = config._replace(epochs=int(network.history.best_epoch))
    module = glassnet if interface == "drop-in" else neural_network
    return make_pipeline(transformer, _fit_mlp(module, config, inputs, y, class_count)), None


def _create_transformer():
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=20)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=categories,
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")


def _fit_table_model(config, x, y, class_count):
    estimator_class = glassnet.TableClassifier if class_count else glassnet.TableRegressor
    if config == TrainingConfig():
        return estimator_class(verbose=False).fit(x, y)
    return estimator_class(
        hidden=config.hidden,
        activation=config.activation,
        learning_rate=config.learning_rate,
        epochs=config.epochs,
        batch_size=BATCH_SIZE,
        weight_decay=30 * config.l2,  # decoupled decay needs more than l2 for the same effect
        verbose=False,
    ).fit(x, y)


def _fit_network(config, x, y, class_count):
    output_layers = {0: (1, "identity"), 2: (1, "sigmoid")}
    output_count, output_activation = output_layers.get(class_count, (class_count, "softmax"))
    sizes = [x.shape[1], *config.hidden, output_count]
    network = glassnet.Network.of_sizes(
        sizes, config.activation, output_activation, l2=config.l2, seed=0, snapshot_bytes=1 << 20
    )
    if config.has_dead_neurons:
        _disable_neurons(network.layers[0].biases)
    options = {"epochs": config.epochs}
    if config.epochs is None:
        options = {"epochs": 300, "patience": 20}
    if config.epochs is None or config.records_validation_loss:
        train_count = len(y) * 4 // 5
        options["validation"] = (x[train_count:], y[train_count:])
        x, y = x[:train_count], y[:train_count]
    optimizer = glassnet.Adam(config.learning_rate)
    with suppress(glassnet.DivergenceError):
        network.train(x, y, batch_size=BATCH_SIZE, optimizer=optimizer, progress=False, **options)
    return network


def _fit_mlp(module, config, x, y, class_count):
    estimator_class = module.MLPClassifier if class_count else module.MLPRegressor
    estimator = estimator_class(
        hidden_layer_sizes=config.hidden, activation=config.activation, random_state=0
    )
    # `alpha` is divided by the row count of a batch.
    if config.lbfgs_iterations:
        estimator.set_params(solver="lbfgs", max_iter=config.lbfgs_iterations)
        return estimator.set_params(alpha=config.l2 * len(y)).fit(x, y)
    estimator.set_params(
        alpha=config.l2 * BATCH_SIZE,
        batch_size=BATCH_SIZE,
        learning_rate_init=config.learning_rate,
        n_iter_no_change=config.epochs,
    )
    if config.has_dead_neurons:
        estimator.set_params(warm_start=True, max_iter=1).fit(x, y)
        _disable_neurons(estimator.intercepts_[0])
    return estimator.set_params(max_iter=config.epochs).fit(x, y)


def _disable_neurons(biases):
    biases[: int(DEAD_NEURON_FRACTION * len(biases))] = -30
