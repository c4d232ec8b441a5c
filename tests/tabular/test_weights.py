"""Sample weights, class weights and decision thresholds of table models."""

import itertools

import numpy as np
import pandas as pd
import pytest
from model_files import predict_table_with_onnx, reload_model
from sklearn import metrics

from glassnet import MLPRegressor, TableClassifier, TableRegressor, inspect, load
from glassnet.errors import InputError
from glassnet.preprocessing.target_fitting import select_default_positive_index

SMALL = {"hidden": (8,), "epochs": 15}
TRAIN_OPTIONS = "--hidden 8 --epochs 15 --learning-rate 0.05 --no-report"


def make_loans(row_count, seed=0):
    """About 6% default. `w` is unrelated to the other columns."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"debt": rng.normal(size=row_count), "age": rng.normal(size=row_count)})
    is_default = rng.random(row_count) < 1 / (1 + np.exp(3.3 - 1.2 * frame["debt"]))
    frame["w"] = rng.uniform(0.1, 3, row_count).round(2)
    return frame, np.where(is_default, "default", "paid")


def make_mixture(row_count=1500):
    """Two populations with opposite slopes, of which the first has 99% of the weight."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (row_count, 1))
    is_heavy = rng.random(row_count) < 0.5
    y = np.where(is_heavy, 1, -1) * x[:, 0] + rng.normal(0, 0.1, row_count)
    return x, y, np.where(is_heavy, 99.0, 1.0)


@pytest.mark.parametrize("options", [{}, SMALL | {"epochs": 60}, {"tune_seconds": 0.5}])
@pytest.mark.filterwarnings("ignore:The time ran out")
def test_weights_decide_predictions_and_intervals(options):
    x, y, weights = make_mixture()
    model = TableRegressor(**options).fit(x, y, weights * 1e40)  # beyond float32
    np.testing.assert_allclose(model.predict([[-0.8], [0.8]]), [-0.78, 0.78], atol=0.08)
    lower, upper = model.predict_interval(x).T
    assert 0.85 < np.average((lower <= y) & (y <= upper), weights=weights) < 0.95
    assert np.median(upper - lower) < 0.5  # that of the heavy rows' noise is 0.33


def test_rows_of_weight_zero_have_no_influence():
    x, y, weights = make_mixture(300)
    is_kept = weights > 1
    x[~is_kept] *= 1000
    expected = TableRegressor(**SMALL).fit(x[is_kept], y[is_kept], np.ones(is_kept.sum()))
    y[~is_kept] = np.nan
    actual = TableRegressor(**SMALL).fit(x, y, is_kept)
    np.testing.assert_array_equal(actual.predict(x[is_kept]), expected.predict(x[is_kept]))


def test_weight_column_gives_the_model_of_the_array_and_is_not_needed_to_predict():
    frame, y = make_loans(500)
    features = frame.drop(columns="w")
    named = TableClassifier(**SMALL).fit(frame, y, sample_weight="w")
    assert named.left_out_ == {"w": "it holds the weights"}
    expected = TableClassifier(**SMALL).fit(features, y, frame["w"]).predict_proba(features)
    np.testing.assert_array_equal(named.predict_proba(features), expected)


def test_column_that_equals_the_weights_is_left_out_and_score_takes_its_name():
    frame, y = make_loans(200)
    with pytest.warns(UserWarning, match="w equals sample_weight"):
        model = TableClassifier(**SMALL).fit(frame, y, frame["w"])
    assert model.left_out_ == {"w": "it holds the weights"}
    expected = np.average(model.predict(frame) == y, weights=frame["w"])
    assert model.score(frame, y, "w") == pytest.approx(expected)


def test_frequency_table_is_learned_like_its_rows():
    cells = pd.DataFrame(itertools.product("abcdef", "uvw", [0, 1]), columns=["p", "q", "y"])
    probabilities = cells["p"].map(dict(zip("abcdef", np.linspace(0.1, 0.9, 6), strict=True)))
    counts = 200 * np.where(cells["y"], probabilities, 1 - probabilities)
    model = TableClassifier().fit(cells[["p", "q"]], cells["y"], counts)
    assert np.abs(model.predict_proba(cells)[:, 1] - probabilities).mean() < 0.05


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_scores_of_the_commands_are_scikit_learns_weighted_ones(run_cli, stream):
    frame, y = make_loans(2000)
    frame.assign(status=y).to_csv("loans.csv", index=False)
    options = f"--weight w --threshold 0.2 --held-out held.csv {TRAIN_OPTIONS} {stream}"
    result = run_cli(f"train loans.csv --target status {options}")
    assert "The scores are weighted. The positive class is default" in result.stdout

    def compute_expected(truth, probabilities, weights):
        predictions = probabilities >= 0.2
        arguments = {"y_true": truth == "default", "sample_weight": weights}
        return {
            "accuracy": metrics.accuracy_score(y_pred=predictions, **arguments),
            "balanced accuracy": metrics.balanced_accuracy_score(y_pred=predictions, **arguments),
            "log loss": metrics.log_loss(truth == "default", probabilities, sample_weight=weights),
            "ROC AUC": metrics.roc_auc_score(y_score=probabilities, **arguments),
            "PR AUC": metrics.average_precision_score(y_score=probabilities, **arguments),
            "precision": metrics.precision_score(y_pred=predictions, **arguments),
            "recall": metrics.recall_score(y_pred=predictions, **arguments),
            "F1": metrics.f1_score(y_pred=predictions, **arguments),
        }

    model = load("loans.glassnet")
    held = pd.read_csv("held.csv")
    expected = compute_expected(held["truth"], held["p_default"], held["weight"])
    assert {name: value for name, value, _ in model.scores_} == pytest.approx(expected, abs=1e-5)
    expected = compute_expected(y, model.predict_proba(frame)[:, 0], frame["w"])
    scores = inspect(model, frame, y).scores()
    assert {name: value for name, value, _ in scores} == pytest.approx(expected)
    assert f"{expected['recall']:.4f}" in run_cli("evaluate loans.glassnet loans.csv").stdout
    frame.assign(status=y).drop(columns="w").to_csv("plain.csv", index=False)
    assert "all rows have the same weight" in run_cli("evaluate loans.glassnet plain.csv").stderr


@pytest.mark.parametrize("class_weight", ["balanced", {"default": 4}])
def test_class_weights_multiply_the_odds(class_weight):
    frame, y = make_loans(6000)
    model = TableClassifier(class_weight=class_weight, hidden=(), epochs=30).fit(frame, y)
    factor = 4 if class_weight != "balanced" else np.mean(y == "paid") / np.mean(y == "default")
    ((default, paid),) = model.predict_proba({"debt": 1, "age": 0, "w": 1.5})
    assert np.log(default / paid) == pytest.approx(1.2 - 3.3 + np.log(factor), abs=0.2)
    inspection = inspect(model, frame, y)
    name, loss, baseline_loss = inspection.scores()[2]
    weights = np.where(y == "default", factor, 1)
    expected = metrics.log_loss(y, model.predict_proba(frame), sample_weight=weights)
    assert (name, loss) == ("class-weighted log loss", pytest.approx(expected))
    assert loss < baseline_loss and not inspection.diagnosis()


@pytest.mark.parametrize(
    ("metric", "score"),
    [("f1", metrics.f1_score), ("balanced_accuracy", metrics.balanced_accuracy_score)],
)
def test_selected_threshold_is_near_the_best_on_new_rows_and_is_saved(metric, score, tmp_path):
    frame, y = make_loans(8000)
    model = TableClassifier(threshold=metric, **SMALL).fit(frame, y)
    frame, y = make_loans(10_000, seed=1)
    probabilities = model.predict_proba(frame)[:, 0]
    predictions = model.predict(frame)
    assert model.positive_class_ == "default"
    np.testing.assert_array_equal(predictions == "default", probabilities >= model.threshold_)
    best = max(score(y == "default", probabilities >= level) for level in np.arange(1, 15) / 40)
    assert score(y == "default", predictions == "default") > best - 0.025

    np.testing.assert_array_equal(reload_model(model, tmp_path).predict(frame), predictions)
    np.testing.assert_array_equal(predict_table_with_onnx(model, tmp_path, frame), predictions)


@pytest.mark.parametrize(
    ("classes", "first_fraction", "expected"),
    [
        ([0, 1], 0.05, 1),
        (["01", "02"], 0.05, 1),
        (["no", "yes"], 0.05, 1),
        (["да", "нет"], 0.95, 0),
        (["bad", "good"], 0.3, 0),
        (["female", "male"], 0.49, 1),
    ],
)
def test_default_positive_class(classes, first_fraction, expected):
    assert select_default_positive_index(classes, first_fraction) == expected


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({}, [1] * 7 + [-2] + [1] * 92, "sample_weight is -2 at index 7"),
        ({}, [1] * 99 + [None], "sample_weight is missing .* at index 99"),
        ({}, [0] * 100, "weight or exposure above zero"),
        ({}, [1, 2], r"shape \(100,\)"),
        ({}, "debt", "debt is -0.132105 at index 1; a weight"),
        ({"class_weight": {"late": 2}}, None, "names 'late', but the classes are default, paid"),
        ({"class_weight": {"paid": -1}}, None, "weights > 0"),
        ({"threshold": 50}, None, "threshold must be > 0 and < 1"),
    ],
)
def test_invalid_weights_and_thresholds_are_named(options, weights, message):
    with pytest.raises(InputError, match=message):
        TableClassifier(**options).fit(*make_loans(100), weights)


def test_commands_name_the_line_of_a_bad_weight_and_conflicting_options(run_cli):
    frame, y = make_loans(100)
    frame.loc[30, "w"] = np.nan
    frame.assign(status=y).to_csv("loans.csv", index=False)
    error = run_cli("train loans.csv --target status --weight w").error
    assert "w is missing (NaN) or not a number in line 32" in error
    error = run_cli("train loans.csv --target status --threshold f1 --loss poisson").error
    assert "--threshold is for classes, but --loss is for numbers" in error
    assert "has 3" in run_cli("train penguins.csv --target species --threshold f1").error


def test_reason_codes_omit_columns_that_oppose_the_decision(run_cli):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["debt", "income"])
    status = np.where(x["debt"] > x["income"], "default", "paid")
    TableClassifier(hidden=(), epochs=30, learning_rate=0.2).fit(x, status).save("model.glassnet")
    pd.DataFrame({"debt": [2.0], "income": [1.0]}).to_csv("new.csv", index=False)
    (row,) = run_cli("predict model.glassnet new.csv --explain 2").table.iter_rows(named=True)
    assert (row["prediction"], row["reason_1"], row["reason_2"]) == ("default", "debt", None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [TableRegressor(**SMALL), MLPRegressor(max_iter=50, random_state=0)]
)
def test_explanation_compares_with_the_weighted_population(model, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 2))
    weights = np.where(x[:, 0] > 0.5, 20, 1)
    model.fit(x, x.sum(axis=1), weights)
    model.save(tmp_path / "weighted.glassnet")
    expected = np.average(model.predict(x), weights=weights)
    assert expected > 0.8
    for explained in (model, load(tmp_path / "weighted.glassnet")):
        assert explained.explain(x[:1]).base_values[0] == pytest.approx(expected, abs=0.15)


def test_onnx_graph_takes_a_numeric_marker_as_missing(tmp_path):
    frame, _ = make_loans(200)
    y = frame["debt"] + frame["age"]
    frame.loc[::9, "debt"] = -999.0
    model = TableRegressor(missing=[-999, "unknown"], **SMALL).fit(frame, y)
    actual = predict_table_with_onnx(model, tmp_path, frame)
    np.testing.assert_allclose(actual, model.predict(frame), atol=1e-4)
