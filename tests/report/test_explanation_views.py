"""The views of Shapley values, of the decision threshold and of prediction intervals."""

import numpy as np
import pandas as pd
import pytest
from report.models import LABELS, NOISY_VALUES, VALUES, X, train_network
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from glassnet import InputError, MLPRegressor, Network, TableClassifier, TableRegressor, inspect
from glassnet.analysis.context import InspectionContext

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FRAME = pd.DataFrame(X, columns=list("abcd")).assign(d=np.where(X[:, 3] > 0, "up", "down"))


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor(hidden=[8], epochs=10).fit(FRAME[:200], NOISY_VALUES[:200])


def test_waterfall_and_summary_of_a_linear_network_match_the_closed_form():
    x = np.random.default_rng(0).normal(size=(30, 12))
    network, _, y = train_network([12, 1], x.sum(axis=1), x=x, epochs=5)
    expected = (x - x.mean(axis=0)) * network.weights[1:]
    inspection = inspect(network, x, y)
    np.testing.assert_allclose(
        inspection.explanations().numbers.values[..., 0], expected, atol=1e-5
    )

    figure = inspection.explanation()
    predictions = network.predict(x).ravel()
    worst_row = np.abs(predictions - y).argmax()
    assert figure.numbers.row == worst_row
    np.testing.assert_allclose(figure.numbers.values, expected[worst_row], atol=1e-5)
    bars = figure.data[0]
    assert figure.layout.yaxis.ticktext[-1] == "3 other columns"
    assert bars.base[0] == pytest.approx(predictions.mean(), abs=1e-5)
    assert bars.base[-1] + bars.x[-1] == pytest.approx(predictions[worst_row], abs=1e-5)


def test_row_is_an_index_into_x_and_its_predicted_class_is_explained():
    network, *_ = arguments = train_network([4, 8, 3], LABELS, output="softmax")
    inspection = inspect(*arguments)
    numbers = inspection.explanation(17).numbers
    probabilities = network(X[17:18])[0]
    assert numbers.output_index == probabilities.argmax()
    assert numbers.base_value + numbers.values.sum() == pytest.approx(probabilities.max())
    assert "probability of 2" in inspection.explanations(2).layout.xaxis.title.text
    with pytest.raises(InputError, match="one of the 300 inspected rows"):
        inspection.explanation(300)
    with pytest.raises(InputError, match="label must be one of 0, 1, 2; got 3"):
        inspection.explanations(3)
    with pytest.raises(InputError, match="requires 2 classes"):
        inspection.thresholds()
    with pytest.raises(InputError, match="only a table model"):
        inspection.intervals()


def test_table_model_and_pipeline_are_explained_in_their_raw_columns(regressor):
    encoder = make_column_transformer((OneHotEncoder(), ["d"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, MLPRegressor(max_iter=5)).fit(FRAME, VALUES)
    for model in (regressor, pipeline):
        figure = inspect(model, FRAME, VALUES).explanation(5)
        numbers = figure.numbers
        assert numbers.names == list("abcd")
        assert numbers.base_value + numbers.values.sum() == pytest.approx(model.predict(FRAME)[5])
        assert f"d = {FRAME['d'][5]}" in figure.layout.yaxis.ticktext


def test_views_show_the_rate_of_a_model_with_an_exposure():
    frame = FRAME.assign(years=np.linspace(0.5, 2, len(X)))
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0]) * frame["years"])
    model = TableRegressor(hidden=[8], epochs=5, loss="poisson", exposure_column="years")
    inspection = inspect(model.fit(frame, y), frame, y)
    numbers = inspection.explanation(0).numbers
    assert numbers.names == list("abcd")
    assert numbers.base_value + numbers.values.sum() == pytest.approx(model.predict(frame)[0] / 0.5)
    lower, upper = model.predict_interval(frame).T
    assert inspection.intervals().numbers.observed == np.mean((lower <= y) & (y <= upper))


def test_views_show_the_selected_target():
    y = np.column_stack([VALUES, 100 + NOISY_VALUES])
    model = TableRegressor(hidden=[8], epochs=5).fit(FRAME, y)
    inspection = inspect(model, FRAME, y, output=1)
    numbers = inspection.explanation(0).numbers
    assert numbers.base_value + numbers.values.sum() == pytest.approx(model.predict(FRAME)[0, 1])
    bounds = model.predict_interval(FRAME)[inspection.rows, 1]
    np.testing.assert_allclose(inspection.intervals().numbers.bounds, bounds)


def test_report_of_a_large_model_says_that_it_omits_shapley_values(tmp_path, monkeypatch):
    monkeypatch.setattr("glassnet.analysis.explanations._MAX_REPORT_WORK", 0)
    inspect(Network.of_sizes([4, 1], seed=0), X, VALUES).report(tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert "Shapley values are omitted" in html
    assert "What moved this prediction" not in html


def test_threshold_curves_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(InspectionContext, "decision_threshold", 0.314)
    network, _, y = arguments = train_network([4, 4, 1], (NOISY_VALUES > 2) * 1, output="sigmoid")
    figure = inspect(*arguments).thresholds()
    curves = figure.numbers
    assert curves.thresholds[curves.model_index] == figure.data[-1].x[0] == 0.314
    for index in (0, 60, curves.model_index, -1):
        is_selected = network(X).ravel().astype(float) >= curves.thresholds[index]
        *expected, _ = metrics.precision_recall_fscore_support(
            y, is_selected, average="binary", zero_division=np.nan
        )
        actual = [curves.precision[index], curves.recall[index], curves.f1[index]]
        np.testing.assert_allclose(actual, expected)
    assert f"recall {curves.recall[curves.model_index]:.2f}" in figure.caption


def test_interval_coverage_is_that_of_predict_interval(regressor):
    y = NOISY_VALUES[200:]
    inspection = inspect(regressor, FRAME[200:], y)
    figure = inspection.intervals(0.8)
    bounds = regressor.predict_interval(FRAME[200:], 0.8)
    coverage = np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]))
    np.testing.assert_allclose(figure.numbers.bounds, bounds[inspection.rows])
    assert f"cover {coverage:.1%} of 100 rows" in figure.caption
    assert len(figure.data[2].x) == round(100 * (1 - coverage))
    assert "optimistic" not in figure.caption
    assert "optimistic" in inspect(regressor, FRAME, NOISY_VALUES).intervals().caption


def test_summary_of_two_classes_explains_the_positive_one():
    y = np.where(X[:, 0] > 0, "churned", "stayed")
    model = TableClassifier(hidden=[4], epochs=5, positive_class="churned").fit(X, y)
    assert "probability of churned" in inspect(model, X, y).explanations().layout.xaxis.title.text
