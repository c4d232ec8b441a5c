"""Held-out rows do not leak into training; scores, probabilities and intervals are calibrated."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from glassnet import InputError, TableClassifier, TableRegressor
from glassnet.io.frames import wrap_frame
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.leakage import find_leaking_columns
from glassnet.preprocessing.reading import read_labeled_table
from glassnet.preprocessing.splits import split_holdout
from glassnet.tabular import pipeline
from glassnet.tabular.config import FitConfig
from glassnet.tabular.metrics import Scorer
from glassnet.tabular.source import TableSource


def make_table(columns, **roles):
    return read_labeled_table(wrap_frame(pl.DataFrame(columns)), ColumnRoles(target="y", **roles))


def fit_holdout(table):
    return pipeline.fit_table(TableSource(table), FitConfig()).holdout


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:shop.*rare")
@pytest.mark.usefixtures("short_ensemble_training")
def test_holdout_model_is_independent_of_the_holdout_rows(rng, monkeypatch):
    shops = rng.integers(50, size=400)
    columns = {
        "x": rng.normal(size=400),
        "shop": [f"s{n}" for n in shops],
        "y": shops + rng.normal(size=400),
    }
    labeled = make_table(columns)
    split = split_holdout(labeled, 0)
    monkeypatch.setattr(pipeline, "split_holdout", lambda *_, **__: split)
    mask = pl.Series(np.isin(np.arange(400), split.row_indices))
    frame = labeled.frame.select(
        x=pl.when(mask).then(1e3).otherwise(pl.nth(0)),
        shop=pl.when(mask).then(pl.lit("new")).otherwise(pl.nth(1)),
    )
    perturbed = replace(labeled, frame=frame, y=np.where(mask, -50, labeled.y))
    first, second = (fit_holdout(variant).model for variant in (labeled, perturbed))
    np.testing.assert_array_equal(
        first.predict(labeled.frame.filter(~mask)), second.predict(labeled.frame.filter(~mask))
    )


def test_final_model_depends_on_every_row(rng):
    x, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    for options in ({}, {"hidden": (4,), "epochs": 20}):
        before = TableRegressor(**options).fit(x, y).predict(x)
        for row in range(0, 60, 11):
            other = y + 1e-3 * (np.arange(60) == row)
            assert np.abs(TableRegressor(**options).fit(x, other).predict(x) - before).max() > 0


def test_noise_scores_no_better_than_the_baseline(rng):
    columns = {
        "shop": [f"s{n}" for n in rng.integers(800, size=3000)],
        "y": rng.integers(2, size=3000),
    }
    scores = {score.name: score for score in fit_holdout(make_table(columns)).scores}
    assert scores["log loss"].model == pytest.approx(scores["log loss"].baseline, abs=0.01)


@pytest.mark.filterwarnings("ignore:shop.*rare")
def test_thousands_of_categories_are_learned(rng):
    effects, shops = rng.normal(size=2000), rng.integers(2000, size=20_000)
    table = pl.DataFrame({"shop": [f"s{n}" for n in shops]})
    model = TableRegressor().fit(
        table[:19_000], effects[shops[:19_000]] + rng.normal(0, 0.3, 19_000)
    )
    assert metrics.r2_score(effects[shops[19_000:]], model.predict(table[19_000:])) > 0.9


def test_stratified_group_and_time_splits(rng):
    columns = {
        "x": rng.random(500),
        "who": rng.integers(25, size=500),
        "day": rng.integers(50, size=500),
    }
    columns["y"] = np.repeat(["a", "b", "c"], [400, 75, 25])
    stratified = make_table(columns)
    assert np.bincount(stratified.y[split_holdout(stratified, 0).row_indices]).tolist() == [
        80,
        15,
        5,
    ]
    assert set(split_holdout(stratified, 0).row_indices) != set(
        split_holdout(stratified, 1).row_indices
    )
    grouped = make_table(columns, group_column="who")
    rows = split_holdout(grouped, 0).row_indices
    assert len(set(columns["who"][rows])) == 5 and "who" in grouped.excluded_columns
    assert not set(columns["who"][rows]) & set(np.delete(columns["who"], rows))
    rows = split_holdout(make_table(columns, time_column="day"), 0).row_indices
    assert (
        80 < len(rows) <= 100 and columns["day"][rows].min() > np.delete(columns["day"], rows).max()
    )


@pytest.mark.parametrize("classify", [True, False])
def test_leaking_columns_are_detected(classify, rng):
    value = rng.lognormal(size=600)
    y = np.where(value > 2, "high", "low") if classify else value
    columns = {"useful": value * rng.lognormal(0, 0.4, 600), "in euros": value * 0.9, "y": y}
    leaks = ["in euros"]
    if classify:
        columns["refund"] = [rng.random() if label == "high" else None for label in y]
        columns["desk"] = [f"{label}{rng.integers(20)}" for label in y]
        leaks += ["refund", "desk"]
    assert find_leaking_columns(make_table(columns)) == leaks


@pytest.mark.parametrize("class_count", [0, 2, 4])
@pytest.mark.usefixtures("short_ensemble_training")
def test_scores_agree_with_scikit_learn(class_count, rng, monkeypatch):
    monkeypatch.setattr("glassnet.tabular.metrics._MAX_RANKED_ROWS", 50)
    x = rng.normal(size=(600, 2))
    y = x[:, 0] + rng.normal(size=600)
    y = np.digitize(y, np.arange(class_count - 1)) if class_count else y
    model = (TableClassifier if class_count else TableRegressor)().fit(x[:300], y[:300]).model_
    outputs, y, scorer = model.compute_outputs(x[300:].T), y[300:], Scorer(model.target)
    scorer.add_batch(outputs[:100], y[:100]).add_batch(outputs[100:], y[100:])
    reference_metrics = {
        "RMSE": lambda p: metrics.root_mean_squared_error(y, p),
        "mean absolute error": lambda p: metrics.mean_absolute_error(y, p),
        "R²": lambda p: metrics.r2_score(y, p),
        "accuracy": lambda p: metrics.accuracy_score(y, p.argmax(1)),
        "balanced accuracy": lambda p: metrics.balanced_accuracy_score(y, p.argmax(1)),
        "log loss": lambda p: metrics.log_loss(y, p),
        "ROC AUC": lambda p: metrics.roc_auc_score(y, p[:, 1]),
        "PR AUC": lambda p: metrics.average_precision_score(y, p[:, 1]),
        "precision": lambda p: metrics.precision_score(y, p.argmax(1), zero_division=0),
        "recall": lambda p: metrics.recall_score(y, p.argmax(1)),
        "F1": lambda p: metrics.f1_score(y, p.argmax(1)),
    }
    assert len(scorer.compute_scores()) == 3 + 5 * (class_count == 2)
    for name, actual, baseline in scorer.compute_scores():
        baseline_outputs = np.tile(model.target.baseline_prediction, (300, 1))
        assert (actual, baseline) == pytest.approx(
            (reference_metrics[name](outputs), reference_metrics[name](baseline_outputs)), abs=3e-4
        )


def test_probabilities_are_calibrated(rng):
    x = rng.normal(size=(42_000, 6))
    y = rng.random(len(x)) < 1 / (1 + np.exp(-2 * x[:, 0] * x[:, 1] - x[:, 2]))
    probabilities = TableClassifier().fit(x[:2000], y[:2000]).predict_proba(x[2000:])[:, 1]
    for decile in np.array_split(np.argsort(probabilities), 10):
        assert probabilities[decile].mean() == pytest.approx(y[2000:][decile].mean(), abs=0.04)


@pytest.mark.parametrize("options", [{}, {"hidden": (16,)}], ids=["ensemble", "plain"])
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_have_nominal_coverage_for_small_and_large_values(coverage, options, rng):
    x = rng.normal(size=(24_000, 3))
    y = np.exp(0.5 * x[:, 0] + 0.3 * rng.normal(size=len(x)))
    model = TableRegressor(**options).fit(x[:4000], y[:4000])
    lower, upper = model.predict_interval(x[4000:], coverage).T
    inside, large = (lower <= y[4000:]) & (y[4000:] <= upper), x[4000:, 0] > 0
    assert inside.mean() == pytest.approx(coverage, abs=0.035)
    assert inside[large].mean() == pytest.approx(inside[~large].mean(), abs=0.07)
    assert (upper - lower)[large].mean() > 1.5 * (upper - lower)[~large].mean()
    with pytest.raises(InputError, match="ask for less coverage"):
        model.predict_interval(x, 0.99999)


def test_duplicate_rows_stay_on_one_side_of_the_split(rng):
    labeled = make_table(
        {"x": np.tile(rng.random(200), 3), "y": np.tile(rng.integers(2, size=200), 3)}
    )
    assert set(np.bincount(split_holdout(labeled, 0).row_indices % 200)) == {0, 3}


def test_estimator_warns_of_a_leaking_column_and_names_a_remedy_that_works(rng):
    y = rng.normal(size=200)
    frame = pl.DataFrame({"x": y + rng.normal(size=200), "invoice": 100 * y})
    with pytest.warns(match=r"^invoice alone .* columns={'invoice': 'ignore'}") as caught:
        model = TableRegressor(hidden=[4], epochs=2).fit(frame, y)
    assert len(caught) == 1
    assert model.model_.training_record["leaks"] == ["invoice"]
    model.set_params(columns={"invoice": "ignore"}).fit(frame, y)
    assert model.model_.training_record["leaks"] == []


def test_id_that_is_too_rare_to_be_a_feature_suggests_groups(run_cli):
    rng = np.random.default_rng(0)
    rows = [f"p{index // 4},{rng.normal():.3f},{rng.normal():.3f}" for index in range(600)]
    Path("visits.csv").write_text("\n".join(["patient_id,x,y", *rows]))
    assert "new values of patient_id" in run_cli("train visits.csv --target y --no-report").stdout
