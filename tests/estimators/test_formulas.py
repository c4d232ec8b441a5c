"""A user's activation and loss in the MLP estimators and in model files."""

import pickle

import numpy as np
import pytest
from model_files import assert_onnx_matches, edit_model_file, reload_model
from sklearn.base import clone
from tasks import CLASSES, VALUES, X, flatten_weights

from glassnet import InputError, MLPClassifier, MLPRegressor, Network, inspect, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def softplus(z, math):
    return math.logaddexp(z, 0.0), 1 / (1 + math.exp(-z))


def log_cosh(prediction, y, math):
    residual = prediction - y
    return math.logaddexp(residual, -residual) - 0.6931471805599453, math.tanh(residual)


def create_regressor(**options):
    return MLPRegressor(log_cosh, (5,), softplus, max_iter=3, random_state=0).set_params(**options)


def compute_outputs(estimator):
    hidden = np.log1p(np.exp(X @ estimator.coefs_[0] + estimator.intercepts_[0]))
    return (hidden @ estimator.coefs_[1] + estimator.intercepts_[1])[:, 0]


def test_predictions_and_loss_match_numpy():
    estimator = clone(create_regressor(solver="lbfgs", alpha=0)).fit(X, VALUES)
    assert estimator.activation is softplus
    expected = compute_outputs(estimator)
    np.testing.assert_allclose(estimator.predict(X), expected)
    np.testing.assert_allclose(estimator.loss_, np.log(np.cosh(expected - VALUES)).mean())
    assert inspect(estimator, X, VALUES).scores()


def test_functions_and_names_mix_in_a_list(tmp_path):
    estimator, expected = (
        MLPClassifier((4, 3), [first, "logistic"], max_iter=3, random_state=0).fit(X, CLASSES)
        for first in (softplus, "softplus")
    )
    loaded = reload_model(estimator, tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(X), expected.predict_proba(X))


def test_copies_of_a_fitted_estimator_do_not_need_the_function(tmp_path):
    functions = [softplus, log_cosh]
    estimator = create_regressor(
        activation=lambda z, math: functions[0](z, math),
        loss=lambda prediction, y, math: functions[1](prediction, y, math),
    ).fit(X, VALUES)
    functions.clear()  # so that calling either lambda again fails
    np.testing.assert_allclose(estimator.predict(X), compute_outputs(estimator))
    assert_onnx_matches(estimator, tmp_path, X, compute_outputs(estimator))
    copies = [pickle.loads(pickle.dumps(estimator)), reload_model(estimator, tmp_path)]
    refitted = [clone(copy).fit(X, VALUES) for copy in copies]
    for model in (estimator, *copies, *refitted):
        model.partial_fit(X, VALUES)
        np.testing.assert_array_equal(flatten_weights(model), flatten_weights(estimator))


@pytest.mark.parametrize(
    "options",
    [{"activation": lambda z, math: (z * z, z)}, {"loss": lambda a, y, math: (a * y, a)}],
    ids=["activation", "loss"],
)
def test_wrong_derivative_leaves_the_estimator_unfitted(options):
    estimator = MLPRegressor(**options)
    with pytest.raises(InputError, match="derivative"):
        estimator.fit(X, VALUES)
    assert not hasattr(estimator, "coefs_")


def test_to_sklearn_takes_a_loss_function_but_no_activation_function():
    estimator = create_regressor(activation="tanh").fit(X, VALUES)
    np.testing.assert_allclose(estimator.to_sklearn().predict(X), estimator.predict(X))
    with pytest.raises(InputError, match="scikit-learn requires the same activation"):
        create_regressor().fit(X, VALUES).to_sklearn()


def test_network_stores_its_functions_as_checked_data(tmp_path):
    network = Network.of_sizes([6, 5, 1], softplus, loss=log_cosh, seed=0, dtype=np.float64)
    network.train(X, VALUES, epochs=2)
    loaded = reload_model(network, tmp_path)
    for model in (network, loaded):
        model.train(X, VALUES, epochs=2)
    np.testing.assert_array_equal(loaded.weights, network.weights)
    assert_onnx_matches(loaded, tmp_path, X, network.predict(X))

    path = tmp_path / "model.glassnet"
    edit_model_file(path, lambda fields: fields["loss"]["formula"]["nodes"].append(["load", 0]))
    with pytest.raises(InputError, match="corrupt"):
        load(path)


def test_only_a_fit_from_new_weights_traces_a_closure_again():
    slope = [1.0]
    x = np.linspace(-1, 1, 20)[:, None]

    def scale(z, math):
        return slope[0] * z, slope[0]

    def compute_slope(model):
        z = x @ model.coefs_[0] + model.intercepts_[0]
        return np.median(model.hidden_outputs(x) / z)

    model = MLPRegressor(activation=scale, max_iter=1, warm_start=True).fit(x, x[:, 0])
    slope[0] = 3.0
    assert compute_slope(model.set_params(max_iter=2).fit(x, x[:, 0])) == pytest.approx(1)
    assert compute_slope(model.set_params(warm_start=False).fit(x, x[:, 0])) == pytest.approx(3)
