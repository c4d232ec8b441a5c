"""What `inspect` shows of a network or an MLP estimator: its loss, outputs and epochs."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, neural_network

from glassnet import LBFGS, InputError, MLPClassifier, MLPRegressor, Network, inspect

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(600, 2))
NOISE = np.random.default_rng(1).normal(size=600)


@pytest.mark.parametrize(
    ("loss", "compute_expected"),
    [
        ("quantile", lambda y, predictions: metrics.mean_pinball_loss(y, predictions, alpha=0.9)),
        ("absolute_error", metrics.mean_absolute_error),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
        (
            "tweedie",
            lambda y, predictions: metrics.mean_tweedie_deviance(y, predictions, power=1.5),
        ),
    ],
)
def test_first_score_and_importance_use_the_loss_of_training(loss, compute_expected, tmp_path):
    y = np.exp(X[:, 1] / 2 + NOISE / 4)
    options = {"quantile": 0.9} if loss == "quantile" else {}
    model = MLPRegressor(loss, (8,), learning_rate_init=0.02, random_state=0, **options).fit(X, y)
    inspection = inspect(model, X, y)
    score = inspection.scores()[0]
    assert score.model == pytest.approx(compute_expected(y, model.predict(X)))
    constants = np.linspace(0.5, 2.5, 201)
    lowest = min(compute_expected(y, np.full(600, constant)) for constant in constants)
    assert score.baseline == pytest.approx(lowest, rel=1e-3)
    importance = inspection.importance().numbers
    assert (importance.metric, importance.columns) == (score.name, [1, 0])
    inspection.report(tmp_path / "report.html")


def test_scores_of_one_of_several_targets_bear_its_name():
    y = pd.DataFrame({"speed": X[:, 0], "load": NOISE})
    model = MLPRegressor(solver="lbfgs", hidden_layer_sizes=(), random_state=0).fit(X, y)
    expected = metrics.r2_score(y, model.predict(X), multioutput="raw_values")
    for output, name in enumerate(y):
        score = inspect(model, X, y, output=output).scores()[-1]
        assert score[:2] == (f"{name}: R²", pytest.approx(expected[output], abs=1e-4))
    with pytest.raises(InputError, match="output must be from 0 to 1"):
        inspect(model, X, y, output=2)


def test_one_of_several_labels_is_named_in_the_figures(tmp_path):
    y = pd.DataFrame({"red": X[:, 0] > 0, "round": NOISE > 0}).astype(int)
    model = MLPClassifier(solver="lbfgs", hidden_layer_sizes=2, random_state=0).fit(X, y)
    inspection = inspect(model, X, y, output=1)
    expected = metrics.confusion_matrix(y["round"], model.predict(X)[:, 1])
    np.testing.assert_array_equal(inspection.mistakes().numbers.confusion, expected)
    inspection.report(tmp_path / "report.html")
    assert "not round" in inspection.mistakes().to_json()


def test_probabilities_as_targets_are_not_rounded(tmp_path):
    y = 1 / (1 + np.exp(-X[:, 0]))
    network = Network.of_sizes([2, 1], output="sigmoid", seed=0, dtype=float)
    network.train(X, y, optimizer=LBFGS())
    inspection = inspect(network, X, y)
    calibration = inspection.calibration().numbers
    np.testing.assert_allclose(calibration.observed, calibration.promised, atol=1e-3)
    assert not inspection.diagnosis()
    inspection.report(tmp_path / "report.html")


def test_summed_cost_of_a_sample_has_the_minimum_of_all_rows():
    x = np.tile([[-1.0], [1.0]], (2500, 1))
    network = Network.of_sizes([1, 1], reduction="sum", l2=1000, seed=0, dtype=float)
    network.train(x, x, optimizer=LBFGS())
    _, cost, derivative = inspect(network, x, x).cost_along((1, 1, 1)).numbers.ball[-1]
    assert (cost, derivative) == pytest.approx((network.loss(x, x), 0), abs=0.01)


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_penalty_does_not_depend_on_the_number_of_inspected_rows(solver):
    model = MLPRegressor(solver=solver, alpha=1, max_iter=5, random_state=0).fit(X, NOISE)
    rows = np.arange(40)
    costs = [
        inspect(model, X[indices], NOISE[indices]).cost_along((2, 1, 1)).numbers.ball[-1, 1]
        for indices in (rows, np.tile(rows, 10))
    ]
    assert costs[0] == pytest.approx(costs[1])


def test_training_after_early_stopping_shows_the_latest_epoch():
    network = Network.of_sizes([2, 16, 1], seed=0)
    network.train(X, X[:, 0], validation=(X, -X[:, 0]), epochs=50, patience=2)
    assert 0 < network.history.best_epoch < network.history.epochs
    history = network.train(X, X[:, 0], epochs=20)
    assert inspect(network, X, X[:, 0]).cost_along().numbers.epochs[-1] == history.epochs


def test_epochs_continue_after_those_of_scikit_learn():
    fitted = neural_network.MLPRegressor(max_iter=7, random_state=0).fit(X, X[:, 0])
    model = MLPRegressor.from_sklearn(fitted).partial_fit(X, X[:, 0]).partial_fit(X, X[:, 0])
    assert inspect(model, X, X[:, 0]).cost_along().numbers.epochs.tolist() == [7, 8, 9]
