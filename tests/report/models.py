"""The data and the trained models that the tests of `inspect` share."""

import numpy as np
import pandas as pd
import polars as pl
from cases import ROOT

from glassnet import SGD, Adam, Network, TableClassifier
from glassnet.report.toy_datasets import LECTURE_DATA, LECTURE_INITIAL_WEIGHTS

VIEW_NAMES = (
    "mistakes",
    "calibration",
    "importance",
    "effects",
    "explanation",
    "explanations",
    "diagram",
    "boundary",
    "neurons",
    "hidden_space",
    "output_surface",
    "health",
    "cost_along",
    "landscape",
    "plane",
    "restarts",
    "learning_rates",
)

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(300, 4))
VALUES = X[:, 0] * X[:, 1] + 2 * X[:, 2]
NOISY_VALUES = VALUES + _RNG.normal(0, 3, 300)
LABELS = np.digitize(VALUES, [-1, 1])


def train_lecture_network(epochs=300):
    network = Network.of_sizes(
        [1, 2, 1],
        "sigmoid",
        "sigmoid",
        weights=LECTURE_INITIAL_WEIGHTS,
        reduction="sum",
        dtype=float,
    )
    network.train(*LECTURE_DATA, epochs=epochs, batch_size=None, optimizer=SGD(0.5))
    return network


def train_network(sizes, y, hidden="tanh", output="identity", x=X, **options):
    """Return (network, x, y), the arguments of `inspect`. `options` go to `Network.train`."""
    network = Network.of_sizes(sizes, hidden if len(sizes) > 2 else "relu", output, seed=0)
    network.train(x, y, **({"epochs": 40, "optimizer": Adam(0.01)} | options))
    return network, x, y


def fit_table_classifier():
    """Return a classifier of the penguins' sex, and its table, with an added date column."""
    frame = pd.read_csv(ROOT / "examples/data/penguins.csv").dropna(subset="sex")
    frame["day"] = pd.date_range("2020", periods=len(frame), freq="2D")
    return TableClassifier().fit(frame.drop(columns="sex"), frame["sex"]), frame


def create_long_name_table(class_count):
    """Return a table whose names and categories are long and start alike, and its target's name."""
    rng = np.random.default_rng(0)
    labels = np.arange(20 * class_count + 100) % class_count
    values = 2 * rng.normal(size=(class_count, 3))[labels] + rng.normal(0, 0.5, (len(labels), 3))
    columns = {
        f"Среднегодовой показатель удовлетворённости клиентов {topic} по данным опроса": column
        for topic, column in zip(["доставкой", "ценой", "качеством"], 1e6 * values.T, strict=True)
    }
    columns["a_very_long_snake_case_name_for_the_region_of_the_customer"] = [
        f"Муниципальный район номер {index} Свердловской области"
        for index in (labels + rng.integers(12, size=len(labels))) % 16
    ]
    target_name = "Категория обращения клиента в службу поддержки"
    columns[target_name] = [f"Обращение по вопросу обслуживания номер {label}" for label in labels]
    return pl.DataFrame(columns), target_name
