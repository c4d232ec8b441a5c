"""`save`, `glassnet.load` and `to_onnx` of the MLP estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from model_files import LABELS, assert_onnx_matches, edit_model_file, reload_model
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from tasks import BINARY, CLASSES, TASKS, VALUES, X, flatten_weights, make_estimator_pair

import glassnet
from glassnet import InputError, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SOLVER_OPTIONS = [
    {"dropout": 0.2, "weight_decay": 0.01, "activation": ["gelu", "logistic"]},
    {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": np.float32(0.1)},
    {"solver": "sgd", "learning_rate": "adaptive", "tol": 1.0, "n_iter_no_change": 2},
]


def assert_same_estimator(actual, expected):
    """Compare every public attribute, which includes the arguments, with its type."""
    assert type(actual) is type(expected)
    names = {name for name in vars(expected) if not name.startswith("_")}
    assert names == {name for name in vars(actual) if not name.startswith("_")}
    for name in names:
        assert type(getattr(actual, name)) is type(getattr(expected, name)), name
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), name, strict=True)


@pytest.mark.parametrize("task", TASKS)
def test_loaded_estimator_equals_the_saved_one(task, tmp_path):
    estimator, _, y = make_estimator_pair(task, max_iter=3, n_iter_no_change=np.inf)
    frame = pd.DataFrame(X, columns=list("abcdef"), dtype=np.float32)
    loaded = reload_model(estimator.fit(frame, y), tmp_path)
    assert_same_estimator(loaded, estimator)
    np.testing.assert_array_equal(loaded.predict(frame), estimator.predict(frame), strict=True)
    loaded.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "model.glassnet").read_bytes()


@pytest.mark.parametrize(
    "options",
    [*SOLVER_OPTIONS, {"solver": "lbfgs"}, {"early_stopping": True, "scoring": "loss"}],
    ids=str,
)
def test_warm_start_continues_bit_identically(options, tmp_path):
    estimator = MLPClassifier((9, 5), warm_start=True, max_iter=8, batch_size=32, **options)
    estimator.set_params(class_weight={0: 3, np.int8(1): 0.5})
    loaded = reload_model(estimator.fit(X, CLASSES), tmp_path)
    assert_same_estimator(loaded.fit(X, CLASSES), estimator.fit(X, CLASSES))


@pytest.mark.parametrize("options", SOLVER_OPTIONS, ids=str)
def test_partial_fit_continues_bit_identically(options, tmp_path):
    estimator = MLPRegressor(hidden_layer_sizes=(9, 5), batch_size=16, random_state=0, **options)
    loaded = sklearn.clone(estimator)
    for step in range(9):
        for model in (estimator, loaded):
            model.partial_fit(X, VALUES, sample_weight=1 + step * BINARY)
        loaded = reload_model(loaded, tmp_path)
    assert_same_estimator(loaded, estimator)


@pytest.mark.parametrize("bit_generator", [np.random.MT19937, np.random.PCG64])
def test_random_state_object_continues_its_sequence(bit_generator, tmp_path):
    estimator = MLPRegressor(max_iter=1, random_state=np.random.RandomState(bit_generator(0)))
    loaded = reload_model(estimator.fit(X, VALUES), tmp_path)
    weights = [flatten_weights(model.fit(X, VALUES)) for model in (loaded, estimator)]
    np.testing.assert_array_equal(*weights)


def test_converted_estimator_with_replaced_weights_is_saved(tmp_path):
    _, reference, y = make_estimator_pair("binary", max_iter=2)
    estimator = MLPClassifier.from_sklearn(reference.fit(X, y))
    estimator.set_params(initial_weights=(reference.coefs_, reference.intercepts_))
    for _ in range(2):  # without a solver state, then with one
        estimator.coefs_[0] = estimator.coefs_[0] * 2
        loaded = reload_model(estimator, tmp_path)
        assert_same_estimator(loaded.partial_fit(X, y), estimator.partial_fit(X, y))


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_keep_their_type(labels, tmp_path):
    estimator = MLPClassifier(3, max_iter=1).fit(X, labels[BINARY])
    loaded = reload_model(estimator, tmp_path)
    np.testing.assert_array_equal(loaded.classes_, estimator.classes_, strict=True)
    assert loaded.classes_.tolist() == labels.tolist()
    if labels.dtype.kind == "M":
        with pytest.raises(InputError, match="ONNX has no type for class labels of dtype datetime"):
            loaded.to_onnx(tmp_path / "model.onnx")
    else:
        assert_onnx_matches(loaded, tmp_path, X, estimator.predict(X), estimator.predict_proba(X))


def test_sparse_labels_and_metadata_requests_are_kept(tmp_path):
    estimator, _, y = make_estimator_pair("multilabel", max_iter=1)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(sample_weight="exposure", X_val=False)
    loaded = reload_model(estimator.fit(X, sparse.csr_array(y)), tmp_path)
    assert sparse.issparse(loaded.predict(X))
    requests = loaded.get_metadata_routing().fit.requests
    assert (requests["sample_weight"], requests["X_val"]) == ("exposure", False)


def test_loaded_estimator_works_like_the_fitted_one(tmp_path):
    def evaluate_model(model):
        calibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(X, CLASSES)
        return [
            get_scorer("neg_log_loss")(model, X, CLASSES),
            permutation_importance(model, X, CLASSES, n_repeats=1, random_state=0).importances,
            calibrated.predict_proba(X),
            glassnet.inspect(model, X, CLASSES).loss_curves().to_json(),
        ]

    estimator = MLPClassifier(5, max_iter=10).fit(X, CLASSES)
    loaded = reload_model(estimator, tmp_path)
    np.testing.assert_equal(evaluate_model(loaded), evaluate_model(estimator))


@pytest.mark.parametrize("name", ["callback", "scoring"])
def test_function_argument_is_omitted_with_warnings(name, tmp_path):
    estimator = MLPRegressor(max_iter=1, **{name: lambda *_: 0})
    estimator.fit(X, VALUES, X_val=X, y_val=VALUES)
    message = f"argument {name} cannot be stored as data"
    with pytest.warns(UserWarning, match=message) as on_save:
        estimator.save(tmp_path / "model")
    with pytest.warns(UserWarning, match=message) as on_load:
        assert getattr(glassnet.load(tmp_path / "model"), name) is None
    assert on_save[0].filename == on_load[0].filename == __file__


def test_subclass_is_saved_as_its_base_with_a_warning(tmp_path):
    class ClippedRegressor(MLPRegressor):
        pass

    estimator = ClippedRegressor(max_iter=1).fit(X, VALUES)
    with pytest.warns(UserWarning, match="ClippedRegressor is saved as a plain MLPRegressor"):
        assert type(reload_model(estimator, tmp_path)) is MLPRegressor


def test_save_refuses_an_invalid_argument(tmp_path):
    estimator = MLPRegressor(max_iter=1).fit(X, VALUES).set_params(activation="unknown")
    with pytest.raises(InputError, match="'activation' parameter"):
        estimator.save(tmp_path / "model")


@pytest.mark.parametrize("method", ["save", "to_onnx"])
@pytest.mark.parametrize("estimator", [MLPClassifier(), glassnet.TableRegressor()], ids=str)
def test_unfitted_estimator_writes_nothing(estimator, method, tmp_path):
    with pytest.raises(NotFittedError):
        getattr(estimator, method)(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("edit_fields", "message"),
    [
        (lambda fields: fields["arguments"].update(gated=True), "argument gated, from a newer"),
        (lambda fields: fields["arguments"].update(alpha={"type": "eval"}), "'eval', from a newer"),
        (lambda fields: fields["attributes"].update(predict=1), "corrupt"),
        (lambda fields: fields["architecture"].update(inputs=7), "corrupt"),
    ],
)
def test_load_rejects_unknown_or_inconsistent_fields(edit_fields, message, tmp_path):
    MLPRegressor(max_iter=1).fit(X, VALUES).save(tmp_path / "model")
    edit_model_file(tmp_path / "model", edit_fields)
    with pytest.raises(InputError, match=message):
        glassnet.load(tmp_path / "model")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_runtime_reproduces_predict(task, dtype, tmp_path):
    estimator, _, y = make_estimator_pair(task, max_iter=30, learning_rate_init=0.02)
    x = X.astype(dtype)
    estimator.fit(x, y)
    probabilities = [estimator.predict_proba(x)] if hasattr(estimator, "classes_") else []
    assert_onnx_matches(estimator, tmp_path, x, estimator.predict(x), *probabilities)


def test_onnx_graph_of_one_class_and_no_hidden_layer(tmp_path):
    estimator = MLPClassifier((), max_iter=1).fit(X, np.full(len(X), 4))
    assert_onnx_matches(estimator, tmp_path, X, np.full(len(X), 4), np.ones((len(X), 1)))
