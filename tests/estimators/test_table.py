"""Tests of `TableClassifier` and `TableRegressor`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import ROOT
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from glassnet import TableClassifier, TableRegressor

PENGUINS_PATH = ROOT / "examples/data/penguins.csv"


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [TableClassifier(), TableRegressor(), TableClassifier(hidden=(8,))],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows change folds and batches"
    },
)
@pytest.mark.usefixtures("short_ensemble_training")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("short_ensemble_training")
def test_pandas_polars_and_numpy_give_the_same_model():
    frame = pd.read_csv(PENGUINS_PATH)
    y = frame.pop("species")
    tables = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"island": "category", "sex": "category"}),
        pl.read_csv(PENGUINS_PATH, null_values="NA").drop("species"),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
    ]
    expected, *others = (TableClassifier().fit(table, y).predict_proba(table) for table in tables)
    for probabilities in others:
        np.testing.assert_array_equal(probabilities, expected)


def test_classifier_works_in_cross_val_score():
    frame = pd.read_csv(PENGUINS_PATH).sample(frac=1, random_state=0)
    y = frame.pop("species")
    assert cross_val_score(TableClassifier(), frame, y, cv=2).min() > 0.95


@pytest.mark.usefixtures("short_ensemble_training")
def test_columns_argument_overrides_type_inference():
    frame = pd.read_csv(PENGUINS_PATH).dropna()
    y = frame.pop("body_mass_g")
    model = TableRegressor(columns={"Year": "category", "island": "ignore"}).fit(frame, y)
    assert model.columns_["year"] == "category"
    assert model.left_out_ == {"island": "as asked"}
    with pytest.raises(ValueError, match="must be one of number"):
        TableRegressor(columns={"year": "words"}).fit(frame, y)


def test_date_features_include_season_weekday_and_hour():
    rng = np.random.default_rng(0)
    hours = np.sort(rng.integers(35_000, size=4000))
    times = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(hours, "h")
    y = np.sin(times.day_of_year / 58.1) + (times.day_of_week == 6) + (times.hour < 7)
    frame = pd.DataFrame({"timestamp": times})
    estimator = TableRegressor().fit(frame[:3000], y[:3000])
    assert estimator.score(frame[3000:], y[3000:]) > 0.9
