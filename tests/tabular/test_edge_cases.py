"""Edge cases of table models: missing, unknown and extreme values, rare classes, summary rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from glassnet import InputError, Layer, Network, TableRegressor, inspect


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {"cabin": rng.choice([*"AAB"], 200), "age": rng.normal(40, 9, 200), "ship": 1}
    )


@pytest.fixture(scope="module")
def regressor(table):
    return TableRegressor().fit(
        table, table["age"] ** 2 / 80 + 10 * (table["cabin"] == "A").cast(int)
    )


def test_prediction_is_independent_of_the_other_rows(table, regressor):
    rows = [0, 57, 199]
    single_row_predictions = [regressor.predict(table[row])[0] for row in rows]
    assert single_row_predictions == regressor.predict(table)[rows].tolist()


def test_missing_values_are_imputed_with_the_training_mode_and_median(table, regressor):
    rows = pl.DataFrame({"cabin": [None, "A"], "age": [None, table["age"].median()]})
    with pytest.warns(UserWarning, match="1 missing cell,.*the (median|most frequent category)"):
        imputed, expected = regressor.predict(rows)
    assert imputed == expected


def test_unseen_categories_warn_and_have_one_prediction(regressor):
    with pytest.warns(UserWarning, match="cabin: 2 value.* not seen in training, such as 'C'"):
        a, b, c, d = regressor.predict(pl.DataFrame({"cabin": [*"ABCD"], "age": 40}))
    assert b < c == d < a


def test_constant_column_is_excluded_with_a_reason(regressor):
    assert regressor.left_out_ == {"ship": "constant"}


def test_extreme_values_give_finite_predictions(regressor):
    with pytest.warns(UserWarning, match="age: 2 value.* far outside"):
        predictions = regressor.predict(pl.DataFrame({"cabin": "A", "age": [1e308, -1e308]}))
    assert np.isfinite(predictions).all()


@pytest.mark.usefixtures("short_ensemble_training")
def test_rare_class_is_never_held_out(run_cli):
    with Path("penguins.csv").open("a") as file:
        file.write("Emperor,Ross,80,30,400,30000,male,2008\n")
    result = run_cli("train penguins.csv --target species --held-out holdout.csv")
    assert "kept for training: Emperor" in result.stderr
    assert "Emperor" not in pl.read_csv("holdout.csv")["truth"]
    assert run_cli("predict penguins.glassnet penguins.csv").table[-1, "prediction"] == "Emperor"


@pytest.mark.usefixtures("short_ensemble_training")
def test_task_of_an_integer_target_is_inferred_and_can_be_overridden(run_cli):
    inferred = run_cli("train penguins.csv --target year")
    assert "classification of year into 3 classes: 2007, 2008, 2009" in inferred.stdout
    assert "--task regression" in inferred.stdout
    overridden = run_cli("train penguins.csv --target year --task regression")
    assert "regression of year" in overridden.stdout


@pytest.mark.usefixtures("short_ensemble_training")
def test_last_row_labeled_total_is_predicted_if_total_is_a_category(run_cli):
    table = pl.read_csv("penguins.csv").with_columns(pl.col("island").replace({"Dream": "Total"}))
    table.write_csv("table.csv")
    run_cli("train table.csv --target species --no-report")
    table.unique("island").sort("island").write_csv("three.csv")
    assert len(run_cli("predict table.glassnet three.csv").table) == 3


def test_subtotals_do_not_affect_scores(run_cli):
    table = pl.read_csv("penguins.csv").drop("year").drop_nulls()
    sums = [pl.selectors.numeric().sum(), pl.lit("Total").alias("island")]
    groups = table.partition_by("species")
    groups_and_subtotals = [frame for group in groups for frame in (group, group.select(sums))]
    pl.concat(groups).write_csv("clean.csv")
    pl.concat(groups_and_subtotals, how="diagonal").write_csv("subtotals.csv")
    run_cli("train clean.csv --target body_mass_g --hidden 4 --no-report")
    expected = run_cli("evaluate clean.glassnet clean.csv").stdout
    assert "R²" in expected
    assert run_cli("evaluate clean.glassnet subtotals.csv").stdout == expected


def test_target_outlier_is_reported(run_cli):
    mass = pl.when(pl.int_range(pl.len()) == 4).then(3_450_000).otherwise("body_mass_g")
    pl.read_csv("penguins.csv").with_columns(body_mass_g=mass).write_csv("outlier.csv")
    options = "--target body_mass_g --hidden 4 --no-report"
    warning = "Line 6 has a body_mass_g of 3,450,000, which dominates"
    assert warning in run_cli(f"train outlier.csv {options}").stderr
    assert "dominates" not in run_cli(f"train penguins.csv {options}").stderr


@pytest.mark.usefixtures("keep_ensemble")
def test_columns_with_integer_names_are_matched_by_name():
    x = np.random.default_rng(0).normal(size=(100, 2))
    frame = pd.DataFrame(x, columns=[2023, 2024])
    regressor = TableRegressor(columns={2023: "number"}).fit(frame, x[:, 0])
    np.testing.assert_array_equal(regressor.predict(frame[[2024, 2023]]), regressor.predict(x))


def test_constant_target_has_no_r2(table, regressor):
    scores = inspect(regressor, table[:37], np.full(37, 4.1)).scores()
    assert [score.name for score in scores] == ["RMSE", "mean absolute error"]


def test_one_network_of_an_ensemble_does_not_claim_every_row(table, regressor):
    provenance = inspect(regressor, table, table["age"]).diagram().provenance
    assert "It was" not in str(replace(provenance, seen="all", seen_fraction=None))


def test_too_many_categories_are_refused_before_training(run_cli, monkeypatch):
    """Without the held-out rows, some of the categories would be too rare to count."""
    monkeypatch.setattr("glassnet.preprocessing.selection.MAX_CATEGORY_COUNT", 39)
    shops = [f"shop {index % 40}" for index in range(200)]
    pl.DataFrame({"shop": shops, "y": np.sin(np.arange(200))}).write_csv("shops.csv")
    result = run_cli("train shops.csv --target y")
    assert "shop has 40 categories; the limit is 39" in result.error and not result.stdout


@pytest.mark.parametrize(
    ("name", "dtype"), [("store_id", int), ("storeId", str), ("candidate_id", float)]
)
def test_repeating_integer_id_is_a_category(name, dtype):
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 10, 100)
    stores = rng.integers(100, size=2000)
    frame = pd.DataFrame({name: (1000 + stores).astype(dtype), "a": rng.normal(size=2000)})
    model = TableRegressor().fit(frame, effects[stores] + rng.normal(0, 4, 2000) + 10 * frame["a"])
    predictions = model.predict(pd.DataFrame({name: 1000 + np.arange(100), "a": 0.0}))
    assert np.std(predictions - effects) < 3


def test_fit_names_a_target_that_dominates_the_error():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(np.arange(200) == 5, 999_999, x.sum(axis=1))
    with pytest.warns(UserWarning, match="index 5 has a target of 999,999"):
        TableRegressor().fit(x, y, sample_weight=np.arange(200) > 1)


def test_missing_duration_is_no_target():
    x = np.random.default_rng(0).normal(size=(50, 2))
    y = pd.Series(pd.to_timedelta([*range(49), None], unit="h"))
    with pytest.raises(InputError, match=r"missing .* at index 49"):
        TableRegressor().fit(x, y)
    with pytest.raises(InputError, match=r"y\[49\] is NaN"):
        Network([Layer(2, 1, "identity")]).train(x, y)


def test_adjacent_sentinel_values_have_their_own_effects():
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, 3000, p=[0.8, 0.1, 0.1])
    values, other, noise = rng.normal(size=(3, 3000))
    frame = pd.DataFrame({"answer": np.choose(kinds, [values, -999, -998]), "other": other})
    model = TableRegressor().fit(frame, np.choose(kinds, [values, 3, -3]) + other + noise)
    predictions = model.predict(pd.DataFrame({"answer": [-999, -998], "other": 0.0}))
    np.testing.assert_allclose(predictions, [3, -3], atol=0.5)
