"""The MLP estimators give the same results, output and errors as scikit-learn's."""

import copy
import inspect
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tasks import BINARY, TASKS, VALUES, X, flatten_weights, make_estimator_pair

from glassnet import MLPClassifier, MLPRegressor
from glassnet.estimators.validation import InvalidParameterError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNSHUFFLED = {"shuffle": False, "batch_size": 32, "max_iter": 10, "alpha": 0.01}
SOLVER_OPTIONS = [
    {"solver": "adam", "learning_rate_init": 0.01},
    {"solver": "sgd", "learning_rate_init": 0.02},
    {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling", "power_t": 0.2},
    {"solver": "sgd", "momentum": 0},
    {"solver": "sgd", "momentum": 1},
]


def assert_same_fit(estimator, reference, tolerance=1e-8):
    """Assert equal weights, fitted attributes and predictions."""
    assert_allclose(flatten_weights(estimator), flatten_weights(reference), rtol=0, atol=tolerance)
    for name, expected in vars(reference).items():
        if not name.endswith("_") or name in ("coefs_", "intercepts_"):
            continue
        actual = getattr(estimator, name)
        if "loss" in name and isinstance(estimator, MLPRegressor) and expected is not None:
            # With several outputs, scikit-learn's loss does not match its gradient.
            if estimator.n_outputs_ == 1:
                assert_allclose(actual, expected, rtol=tolerance)
        elif np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual, expected, rtol=tolerance, err_msg=name)
        else:
            assert_array_equal(actual, expected, err_msg=name)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(reference, method):
            actual = getattr(estimator, method)(X)
            expected = getattr(reference, method)(X)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                assert_allclose(actual, expected, atol=100 * tolerance)
            else:
                assert_array_equal(actual, expected)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_signatures_match(task):
    estimator, reference, _ = make_estimator_pair(task)
    for name in ["__init__", *(name for name in dir(reference) if name[0] != "_")]:
        if inspect.ismethod(getattr(reference, name)) and not name.startswith("set_"):
            actual = inspect.signature(getattr(estimator, name)).parameters
            expected = inspect.signature(getattr(reference, name)).parameters
            for key, parameter in expected.items():
                assert actual[key].kind == parameter.kind
                assert actual[key].default == parameter.default
                if parameter.kind != parameter.KEYWORD_ONLY:
                    assert list(actual).index(key) == list(expected).index(key)
        assert hasattr(estimator, name)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", SOLVER_OPTIONS, ids=str)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
def test_ten_epochs_match(task, options, activation):
    estimator, reference, y = make_estimator_pair(
        task, activation=activation, **UNSHUFFLED, **options
    )
    assert_same_fit(estimator.fit(X, y), reference.fit(X, y))


@pytest.mark.parametrize("task", TASKS)
def test_lbfgs_matches(task):
    estimator, reference, y = make_estimator_pair(
        task, solver="lbfgs", max_iter=8, activation="tanh", alpha=0.1
    )
    if task == "multioutput":  # scikit-learn's line search uses a differently scaled loss
        assert estimator.fit(X, y).score(X, y) > reference.fit(X, y).score(X, y) - 0.05
    else:
        sample_weight = np.linspace(0, 2, len(y))
        assert_same_fit(
            estimator.fit(X, y, sample_weight), reference.fit(X, y, sample_weight), 1e-7
        )


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression", "multioutput"])
@pytest.mark.parametrize(
    "options",
    [
        {"tol": 0.003},
        {"tol": 0.003, "n_iter_no_change": 2},
        {"tol": 1e9, "n_iter_no_change": np.inf, "max_iter": 50},
        {"early_stopping": True},
        {"early_stopping": True, "tol": 0, "max_iter": 40, "validation_fraction": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.002},
        {"solver": "sgd", "learning_rate": "adaptive", "early_stopping": True},
    ],
    ids=str,
)
def test_stopping_epoch_verbose_output_and_warnings_match(task, options, capsys):
    if task == "multioutput" and not options.get("early_stopping"):
        options = options | {"n_iter_no_change": np.inf, "max_iter": 20}
    defaults = UNSHUFFLED | {"max_iter": 400, "learning_rate_init": 0.01, "activation": "tanh"}
    estimator, reference, y = make_estimator_pair(task, **(defaults | options))
    assert_same_fit(estimator.fit(X, y), reference.fit(X, y), 1e-7)
    outputs = []
    for model in (estimator, reference):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.set_params(verbose=True).fit(X, y)
        text = re.sub(r"loss = .*", "", capsys.readouterr().out)
        outputs.append((text, [(warning.category, str(warning.message)) for warning in caught]))
    assert outputs[0] == outputs[1]
    assert_same_fit(estimator, reference, 1e-7)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options",
    [*SOLVER_OPTIONS[:3], {"solver": "sgd", "learning_rate": "adaptive", "tol": 9}],
    ids=str,
)
def test_partial_fit_matches(task, options):
    estimator, reference, y = make_estimator_pair(task, shuffle=False, **options)
    fit_options = {}
    if is_classifier(reference):
        fit_options["classes"] = range(3) if y.ndim == 2 else np.unique(y)
    for model in (estimator, reference):
        for start in [*range(0, 130, 20)] * 4:
            rows = slice(start, start + 20)
            model.partial_fit(X[rows], y[rows], **fit_options)
    assert_same_fit(estimator, reference)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_lbfgs_has_no_partial_fit(task):
    estimator, reference, _ = make_estimator_pair(task, solver="lbfgs")
    assert not hasattr(estimator, "partial_fit")
    assert not hasattr(reference, "partial_fit")


def test_lbfgs_continues_with_warm_start():
    estimator, reference, y = make_estimator_pair(
        "regression", solver="lbfgs", max_iter=3, warm_start=True
    )
    assert_same_fit(estimator.fit(X, y).fit(X, y), reference.fit(X, y).fit(X, y))


def test_sample_weight_matches_with_one_batch():
    estimator, reference, y = make_estimator_pair("multiclass", max_iter=10, alpha=0.5)
    sample_weight = np.linspace(0, 5, len(y))
    assert_same_fit(estimator.fit(X, y, sample_weight), reference.fit(X, y, sample_weight))


@pytest.mark.parametrize("sparse_class", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("density", [0.02, 0.5])
def test_sparse_input_matches(sparse_class, density):
    x = sparse_class(X * (np.random.default_rng(0).random(X.shape) < density))
    estimator, reference, y = make_estimator_pair("multiclass", **UNSHUFFLED)
    assert_same_fit(estimator.fit(x, y), reference.fit(x, y))
    assert_allclose(estimator.predict_proba(x), reference.predict_proba(x), atol=1e-8)


def test_sparse_input_is_not_densified():
    rng = np.random.default_rng(0)
    x = sparse.random_array((100_000, 100_000), density=0.0005, format="csr", rng=rng)
    y = x @ rng.standard_normal(100_000) > 0
    model = MLPClassifier((4,), max_iter=2, learning_rate_init=0.01, random_state=0).fit(x, y)
    assert model.score(x, y) > 0.9


@pytest.mark.parametrize("fit_dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("predict_dtype", ["float32", "float64", "int64"])
def test_dtypes_match(fit_dtype, predict_dtype):
    estimator, reference, y = make_estimator_pair("regression", **UNSHUFFLED)
    actual = estimator.fit(X.astype(fit_dtype), y).predict(X.astype(predict_dtype))
    expected = reference.fit(X.astype(fit_dtype), y).predict(X.astype(predict_dtype))
    assert estimator.coefs_[0].dtype == reference.coefs_[0].dtype
    assert actual.dtype == expected.dtype
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_feature_names_are_recorded_and_checked(frame_class):
    table = frame_class(dict(zip("abcdef", X.T, strict=True)))
    model = MLPClassifier(max_iter=2).fit(table, BINARY)
    assert list(model.feature_names_in_) == list("abcdef")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table[list("bacdef")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, BINARY), "feature_names_in_")


def test_coefs_can_be_written_replaced_and_reshaped():
    estimator, reference, y = make_estimator_pair("regression", **UNSHUFFLED)

    def modify_elements(model):
        model.coefs_[0][1] *= 2
        model.intercepts_[1] += 1

    def replace_matrix(model):
        model.coefs_[1] = model.coefs_[1] / 2

    def prune_neurons(model):
        model.coefs_ = [model.coefs_[0][:, :4], model.coefs_[1][:4], model.coefs_[2]]
        model.intercepts_[0] = model.intercepts_[0][:4]

    for modify_weights in (modify_elements, replace_matrix, prune_neurons):
        for model in (estimator, reference):
            modify_weights(model.fit(X, y))
        assert_allclose(copy.deepcopy(estimator).predict(X), reference.predict(X), atol=1e-8)
        assert_allclose(estimator.predict(X), reference.predict(X), atol=1e-8)
    initial_weights = flatten_weights(estimator)
    estimator.set_params(hidden_layer_sizes=(4, 5), learning_rate_init=1e-9).partial_fit(X, y)
    assert 0 < np.abs(flatten_weights(estimator) - initial_weights).max() < 1e-7


def test_grid_search_over_a_pipeline_with_routed_sample_weight_matches():
    sample_weight = np.linspace(0.1, 2, len(X))
    scores = []
    with sklearn.config_context(enable_metadata_routing=True):
        for model in make_estimator_pair("regression", max_iter=20)[:2]:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
            search = GridSearchCV(pipeline, {"mlpregressor__alpha": [0.1, 10]}, cv=2)
            search.fit(X, VALUES, sample_weight=sample_weight)
            scores.append(search.cv_results_["mean_test_score"])
    assert_allclose(scores[0], scores[1])


def make_x_containing(value):
    x = X.copy()
    x[3, 2] = value
    return x


INVALID_CALLS = {
    "NaN": lambda mlp, y: mlp.fit(make_x_containing(np.nan), y),
    "infinity": lambda mlp, y: mlp.partial_fit(make_x_containing(np.inf), y),
    "sparse NaN": lambda mlp, y: mlp.fit(sparse.csr_array(make_x_containing(np.nan)), y),
    "NaN in y": lambda mlp, y: mlp.fit(X[:, :2], np.where(BINARY, np.nan, 1)),
    "NaN in predict": lambda mlp, y: mlp.predict(make_x_containing(np.nan)),
    "1-D X": lambda mlp, y: mlp.fit(X[:, 0], y),
    "no rows": lambda mlp, y: mlp.fit(X[:0], y[:0]),
    "short y": lambda mlp, y: mlp.fit(X[:, :3], y[:5]),
    "no y": lambda mlp, y: mlp.fit(X, None),
    "text": lambda mlp, y: mlp.fit(np.full(X.shape, "a"), y),
    "too few features": lambda mlp, y: mlp.predict(X[:, :5]),
    "too few features in partial_fit": lambda mlp, y: mlp.partial_fit(X[:, :5], y),
    "short sample_weight": lambda mlp, y: mlp.fit(X[:, :4], y, sample_weight=[1, 2]),
    "zero sample_weight": lambda mlp, y: mlp.fit(X, y, sample_weight=0),
    "alpha": lambda mlp, y: mlp.set_params(alpha=-1).fit(X, y),
    "max_iter": lambda mlp, y: mlp.set_params(max_iter=10.0).fit(X, y),
    "solver": lambda mlp, y: mlp.set_params(solver="newton").fit(X, y),
    "activation": lambda mlp, y: mlp.set_params(activation="swish").fit(X, y),
    "zero layer size": lambda mlp, y: mlp.set_params(hidden_layer_sizes=[3, 0]).fit(X, y),
    "fractional layer size": lambda mlp, y: mlp.set_params(hidden_layer_sizes=[3.5]).fit(X, y),
    "empty split": lambda mlp, y: mlp.set_params(early_stopping=True, validation_fraction=0).fit(
        X, y
    ),
    "early_stopping in partial_fit": lambda mlp, y: mlp.set_params(early_stopping=True).partial_fit(
        X, y
    ),
}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("case", INVALID_CALLS)
def test_invalid_calls_raise_matching_errors_and_change_nothing(task, case):
    estimator, reference, y = make_estimator_pair(task, max_iter=10)
    arguments = estimator.get_params()
    expected = estimator.fit(X, y).predict(X)
    errors = []
    for model in (estimator, reference.fit(X, y)):
        with pytest.raises((ValueError, TypeError, AttributeError)) as caught:
            INVALID_CALLS[case](model, y)
        errors.append(caught.value)
    if case == "empty split":
        assert all(isinstance(error, ValueError) for error in errors)
    else:
        if isinstance(errors[0], InvalidParameterError):  # scikit-learn's class is private
            assert type(errors[1]).__name__ == "InvalidParameterError"
        else:
            assert type(errors[0]) is type(errors[1])
        assert str(errors[0])[:45] == str(errors[1])[:45]
    assert_array_equal(estimator.set_params(**arguments).predict(X), expected)
    assert len(estimator.loss_curve_) == estimator.n_iter_ == 10
