"""Metadata routing, byte order and sparse labels, compared with scikit-learn."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tasks import CLASSES, TASKS, VALUES, X, flatten_weights, make_estimator_pair

from glassnet import InputError, MLPClassifier, MLPRegressor, TableClassifier, TableRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WEIGHTS = np.linspace(0.1, 3, len(X))


@pytest.fixture
def metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def swap_byte_order(array):
    return array.astype(array.dtype.newbyteorder())


@pytest.mark.usefixtures("metadata_routing")
def test_sample_weight_is_routed_without_a_request():
    options = {"solver": "sgd", "shuffle": False, "max_iter": 3}
    *estimators, y = make_estimator_pair("regression", **options)
    actual, expected = (
        cross_validate(estimator, X, y, cv=2, params={"sample_weight": WEIGHTS})["test_score"]
        for estimator in estimators
    )
    np.testing.assert_allclose(actual, expected)


@pytest.mark.usefixtures("metadata_routing")
def test_validation_rows_are_routed_through_a_pipeline():
    estimator = MLPClassifier(max_iter=3, random_state=0)
    pipeline = make_pipeline(StandardScaler(), clone(estimator), transform_input=["X_val"])
    validation = {"y_val": CLASSES[:30], "sample_weight_val": WEIGHTS[:30]}
    pipeline.fit(X, CLASSES, X_val=X[:30], **validation)
    scaled = pipeline[0].transform(X)
    estimator.fit(scaled, CLASSES, X_val=scaled[:30], **validation)
    assert pipeline[-1].validation_loss_curve_ == estimator.validation_loss_curve_


@pytest.mark.usefixtures("metadata_routing")
def test_automatic_request_yields_to_the_user():
    def consumes_weights(estimator, method):
        routing = sklearn.utils.metadata_routing.get_routing_for_object(estimator)
        return bool(routing.consumes(method, ["sample_weight"]))

    assert consumes_weights(MLPRegressor(), "partial_fit")
    assert consumes_weights(TableRegressor(), "score")
    assert not consumes_weights(MLPRegressor().set_fit_request(sample_weight=False), "fit")
    with sklearn.config_context(enable_metadata_auto_requests=False):
        assert not consumes_weights(MLPRegressor(), "fit")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_byte_order_does_not_change_the_model(task, dtype):
    estimator, _, y = make_estimator_pair(task, max_iter=2)
    x = X.astype(dtype)
    swapped_x, swapped_y, swapped_weights = map(swap_byte_order, (x, y, WEIGHTS))
    swapped = clone(estimator).fit(swapped_x, swapped_y, swapped_weights)
    swapped.partial_fit(swapped_x, swapped_y)
    x = x.astype(float)  # scikit-learn converts any other dtype than its two to float64
    estimator.fit(x, y, WEIGHTS).partial_fit(x, y)
    np.testing.assert_array_equal(flatten_weights(swapped), flatten_weights(estimator))
    np.testing.assert_array_equal(swapped.predict(swapped_x), estimator.predict(x))


def test_frame_may_have_any_byte_order():
    frames = [pd.DataFrame(x) for x in (swap_byte_order(X), X)]
    actual, expected = (
        MLPRegressor(max_iter=2, random_state=0).fit(frame, VALUES).predict(frame)
        for frame in frames
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("estimator_class", "y"), [(TableClassifier, CLASSES), (TableRegressor, VALUES)]
)
def test_table_estimator_takes_any_byte_order(estimator_class, y):
    estimator = estimator_class(hidden=(4,), epochs=2)
    expected = estimator.fit(X, y).predict(X)
    estimator.fit(swap_byte_order(X), swap_byte_order(y))
    np.testing.assert_array_equal(estimator.predict(swap_byte_order(X)), expected)
    np.testing.assert_array_equal(estimator.model_.predict(swap_byte_order(X)), expected)


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_sparse_labels_give_sparse_predictions(interface):
    estimator, reference, y = make_estimator_pair("multilabel", max_iter=2, shuffle=False)
    with sklearn.config_context(sparse_interface=interface):
        expected = reference.fit(X, sparse.csr_array(y)).predict(X)
        estimator.fit(X, sparse.csr_array(y))
        for model in (estimator, estimator.to_sklearn(), MLPClassifier.from_sklearn(reference)):
            actual = model.predict(X)
            assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
            np.testing.assert_array_equal(actual.toarray(), expected.toarray())
    assert estimator.score(X, y) == reference.score(X, y)
    lazy_labels = estimator.predict(dask.array.from_array(X, chunks=(50, -1)))
    np.testing.assert_array_equal(lazy_labels.compute(), expected.toarray())
    assert type(estimator.fit(X, y).predict(X)) is np.ndarray


@pytest.mark.parametrize(("name", "extra_value"), [("activation", "gelu"), ("loss", "huber")])
def test_validation_message_lists_the_additional_values(name, extra_value):
    with pytest.raises(InputError, match=f"must be a str among .*'{extra_value}'"):
        MLPRegressor(**{name: "unknown"}).fit(X, VALUES)
