"""The views of a model with sample weights or an exposure, against scikit-learn and NumPy."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from glassnet import TableClassifier, TableRegressor, inspect

OPTIONS = {"hidden": [8], "epochs": 20, "learning_rate": 0.02}


def make_table(row_count=1500):
    """The weight and the exposure depend on the columns, so that ignoring them shows."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    frame["w"] = np.where(frame["b"] > 0, 5, 0.5) * rng.uniform(0.5, 1.5, row_count)
    frame["years"] = np.where(frame["a"] > 0, 0.3, 2) * rng.uniform(0.5, 1.5, row_count)
    frame["label"] = (frame["a"] + frame["b"] + rng.logistic(size=row_count) > 1) * 1
    frame["claims"] = rng.poisson(frame["years"] * np.exp((frame["a"] + frame["b"]) / 2))
    return frame


def fit_classifier(frame, **options):
    model = TableClassifier(**OPTIONS, **options)
    return model.fit(frame[["a", "b", "w"]], frame["label"], sample_weight="w")


def fit_regressor(frame, loss="poisson"):
    model = TableRegressor(loss=loss, exposure_column="years", **OPTIONS)
    return model.fit(frame[["a", "b", "w", "years"]], frame["claims"], sample_weight="w")


def inspect_table(model, frame, target):
    """Return the inspection, and its sampled rows."""
    inspection = inspect(model, frame, frame[target])
    return inspection, frame.iloc[inspection.rows]


@pytest.fixture(scope="module")
def frame():
    return make_table()


@pytest.fixture(scope="module")
def classifier(frame):
    return fit_classifier(frame)


@pytest.fixture(scope="module")
def regressor(frame):
    return fit_regressor(frame)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_confusion_matrix_sums_the_weights_of_all_rows(classifier, scale):
    frame = make_table(12_000)
    frame["w"] *= scale
    arguments = frame["label"], classifier.predict(frame)
    figure = inspect(classifier, frame, frame["label"]).mistakes()
    expected = metrics.confusion_matrix(*arguments, sample_weight=frame["w"])
    np.testing.assert_allclose(figure.numbers.confusion, expected)
    (heatmap,) = figure.data
    labels = [[float(text.replace(",", "")) for text in row] for row in heatmap.text]
    np.testing.assert_allclose(labels, expected, rtol=5e-3)
    np.testing.assert_allclose(heatmap.z, expected / expected.sum(axis=1, keepdims=True))
    assert "weights" in figure.caption


def test_report_counts_the_rows_of_an_unknown_class_and_plots_their_weight(
    classifier, frame, tmp_path
):
    frame = frame.assign(label=frame["label"].where(frame.index >= 40, 2))
    inspection = inspect(classifier, frame, frame["label"])
    assert inspection.mistakes().numbers.unknown_class.sum() == pytest.approx(frame["w"][:40].sum())
    inspection.report(tmp_path / "page.html")
    assert "Accuracy counts the 40 rows" in (tmp_path / "page.html").read_text("utf-8")


def test_threshold_curves_are_weighted(classifier, frame):
    curves = inspect(classifier, frame, frame["label"]).thresholds().numbers
    probabilities = classifier.predict_proba(frame)[:, 1]
    for index in (20, curves.model_index):
        predictions = probabilities >= curves.thresholds[index]
        expected = metrics.precision_recall_fscore_support(
            frame["label"], predictions, sample_weight=frame["w"], average="binary"
        )
        actual = [curves.precision[index], curves.recall[index], curves.f1[index]]
        assert actual == pytest.approx(expected[:3])


def test_calibration_divides_weighted_totals_by_weighted_exposure(regressor, frame):
    inspection, rows = inspect_table(regressor, frame, "claims")
    calibration = inspection.calibration().numbers
    rows = rows.assign(predicted=regressor.predict(rows))
    rows = rows.iloc[np.argsort(rows["predicted"] / rows["years"])]
    bins = np.repeat(np.arange(len(calibration.counts)), calibration.counts.astype(int))
    sums = rows[["predicted", "claims", "years"]].mul(rows["w"], axis=0).groupby(bins).sum()
    np.testing.assert_allclose(calibration.promised, sums["predicted"] / sums["years"])
    np.testing.assert_allclose(calibration.observed, sums["claims"] / sums["years"])


def test_residual_markers_have_areas_in_proportion_to_their_weights(regressor, frame):
    inspection, rows = inspect_table(regressor, frame, "claims")
    markers, _ = inspection.mistakes().data
    residuals = (rows["claims"] - regressor.predict(rows)) / rows["years"]
    np.testing.assert_allclose(markers.y, residuals, atol=1e-5)
    weights = (rows["w"] * rows["years"]).to_numpy()
    ratios = (np.square(markers.marker.size) / weights)[weights > np.median(weights)]
    np.testing.assert_allclose(ratios, ratios[0])


def test_worst_row_has_the_largest_error_in_its_total(regressor, frame):
    expected = (frame["claims"] - regressor.predict(frame)).abs().idxmax()
    assert inspect(regressor, frame, frame["claims"]).explanation().numbers.row == expected


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "squared_error", "class weights"])
def test_importance_is_the_increase_of_the_first_reported_loss(frame, loss):
    is_classifier = loss == "class weights"
    model = fit_classifier(frame, class_weight={1: 3}) if is_classifier else None
    model = model or fit_regressor(frame, loss)
    inspection, rows = inspect_table(model, frame, "label" if is_classifier else "claims")

    def compute_score(x):
        if is_classifier:
            weights = x["w"] * np.where(x["label"], 3, 1)
            return metrics.log_loss(x["label"], model.predict_proba(x), sample_weight=weights)
        power = {"poisson": 1, "tweedie": 1.5, "squared_error": 0}[loss]
        score = metrics.mean_tweedie_deviance(
            x["claims"], model.predict(x), sample_weight=x["w"], power=power
        )
        return score if power else np.sqrt(score)

    figure = inspection.importance()
    # Which column gets which permutation is not specified.
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(len(rows)) for _ in range(2)]
    for name, increase in zip(figure.numbers.names, figure.numbers.increases, strict=True):
        tables = [rows.assign(**{name: rows[name].to_numpy()[order]}) for order in permutations]
        increases = [compute_score(table) - compute_score(rows) for table in tables]
        assert pytest.approx(increase, rel=1e-4) in increases
    assert inspection.scores()[2 if is_classifier else 0].name in figure.layout.xaxis.title.text


def test_partial_dependence_is_a_weighted_mean(classifier, regressor, frame):
    inspection, rows = inspect_table(classifier, frame, "label")
    dependence = inspection.effects("a").numbers["a"]
    rows = rows[:500]
    probabilities = [classifier.predict_proba(rows.assign(a=a)) for a in dependence.values]
    expected = np.average(probabilities, axis=1, weights=rows["w"])
    np.testing.assert_allclose(dependence.predictions, expected, rtol=1e-5)

    dependence = inspect(regressor, frame, frame["claims"]).effects("b").numbers["b"]
    totals = [regressor.predict(rows.assign(b=b)) @ rows["w"] for b in dependence.values]
    expected = np.array(totals) / (rows["years"] @ rows["w"])
    np.testing.assert_allclose(dependence.predictions[:, 0], expected, rtol=1e-5)


def test_interval_coverage_has_sample_weights_but_not_exposures(regressor, frame):
    figure = inspect(regressor, frame, frame["claims"]).intervals(0.8)
    low, high = regressor.predict_interval(frame, coverage=0.8).T
    is_covered = frame["claims"].between(low, high)
    assert figure.numbers.observed == pytest.approx(np.average(is_covered, weights=frame["w"]))
    standard_error = np.sqrt(0.8 * 0.2 * (frame["w"] ** 2).sum()) / frame["w"].sum()
    assert f"by {200 * standard_error:.1f} points" in figure.caption


def test_cost_is_the_weighted_mean_over_its_rows(classifier):
    inspection, rows = inspect_table(classifier, make_table(5000), "label")
    cost_slice = inspection.cost_along().numbers
    rows = rows[: cost_slice.rows]
    assert len(rows) < 5000
    probabilities = classifier.predict_proba(rows)
    expected = metrics.log_loss(rows["label"], probabilities, sample_weight=rows["w"])
    assert cost_slice.ball[-1, 1] == pytest.approx(expected, rel=1e-4)


def test_shapley_values_are_ranked_by_their_weighted_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    is_heavy = rng.random(1000) < 0.2
    # Only the heavy rows vary in a, and only the others in b.
    frame = frame.assign(a=frame["a"] * is_heavy, b=frame["b"] * ~is_heavy, w=1 + 20 * is_heavy)
    y = frame["a"] + frame["b"]
    model = TableRegressor(**OPTIONS).fit(frame, y, sample_weight="w")
    assert inspect(model, frame, y).explanations().layout.yaxis.ticktext == ("a", "b")
