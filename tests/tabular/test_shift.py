"""Prediction names the columns that have shifted from training, and no others."""

import warnings

import numpy as np
import polars as pl
import pytest

from glassnet import TableRegressor
from glassnet.tabular import model as table_model


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    income = rng.exponential(40_000, row_count) * (rng.random(row_count) < 0.9)
    return pl.DataFrame(rng.normal(size=(row_count, 20))).with_columns(
        income=income,
        age=rng.uniform(20, 70, row_count),
        region=rng.choice(["north", "south", "east"], row_count, p=[0.6, 0.2, 0.2]),
        claims=rng.lognormal(7, 2, row_count) * (rng.random(row_count) < 0.3),
        change=np.round(rng.normal(0, 5, row_count)),
    )


def fit_model(table):
    return TableRegressor(hidden=(), epochs=1).fit(table, table["age"] - 45)


def list_shift_warnings(model, table):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(table)
    return [str(item.message) for item in caught if "shifted" in str(item.message)]


@pytest.fixture(scope="module")
def model():
    return fit_model(make_table(500, seed=0))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (pl.col("income") / 1000, "income (100% of its values are below the training median"),
        (pl.col("claims") / 1000, "claims (100% of its values other than 0 are within"),
        (pl.col("change") / 100, "change (100% of its values other than 0 are within"),
        (pl.col("age") + 60, "age (100% of its values are outside the training range"),
        (
            pl.when(pl.int_range(100) < 95)
            .then(pl.lit("east"))
            .otherwise(pl.lit("north"))
            .alias("region"),
            'region (95% of its values are "east", a minority',
        ),
    ],
    ids=["unit", "mostly zero", "centered", "offset", "category"],
)
def test_only_the_shifted_column_is_named(model, change, expected):
    table = make_table(100, seed=1).with_columns(change)
    (message,) = list_shift_warnings(model, table)
    assert expected in message and message.count("of its values") == 1
    assert not list_shift_warnings(model, table[:1])
    assert len(list_shift_warnings(model, pl.concat([table] * 60))) == 1  # a sample is judged


@pytest.mark.parametrize("training_row_count", [15, 500])
def test_rows_from_the_training_distribution_raise_no_alarm(training_row_count):
    model = fit_model(make_table(training_row_count, seed=0))
    for seed, row_count in enumerate([10, 12, 20, 50, 2000] * 10, start=1):
        assert not list_shift_warnings(model, make_table(row_count, seed))


def test_one_familiar_value_in_all_rows_is_not_a_shift(model):
    table = make_table(100, seed=1).with_columns(age=60.0, region=pl.lit("east"))
    assert not list_shift_warnings(model, table)


def test_command_judges_a_file_as_a_whole(model, run_cli, monkeypatch):
    monkeypatch.setattr(table_model, "_SLICE_CELLS", 2000)
    model.save("model")
    table = make_table(400, seed=1).sort("income")
    table.write_csv("sorted.csv")
    assert "shifted" not in run_cli("predict model sorted.csv").stderr
    table.with_columns(pl.col("income") / 1000).write_csv("scaled.csv")
    assert "shifted from training: income (" in run_cli("predict model scaled.csv").stderr
    assert list_shift_warnings(model.model_, "scaled.csv")
