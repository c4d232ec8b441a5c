"""Copies fitted estimators to and from scikit-learn's own MLP classes."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy.sparse import eye_array
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from glassnet.errors import InputError
from glassnet.estimators.base import BaseMLP
from glassnet.estimators.parameters import Parameters
from glassnet.estimators.validation import check_hidden_activations

# scikit-learn's name for each of the engine's activations that it has.
_SKLEARN_ACTIVATIONS: dict[Any, str] = {
    "identity": "identity",
    "sigmoid": "logistic",
    "tanh": "tanh",
    "relu": "relu",
}


def convert_to_sklearn(estimator: BaseMLP) -> Any:
    """Return a fitted scikit-learn estimator with a copy of the weights of `estimator`."""
    check_is_fitted(estimator)
    if any(map(any, estimator._get_parameters().layer_options)):
        raise InputError("scikit-learn's MLP has neither layer_norm nor residual; use to_onnx")
    if not is_classifier(estimator) and len(estimator._get_quantiles()) > 1:
        raise InputError("scikit-learn's MLP cannot keep quantiles from crossing; use to_onnx")
    arguments = _get_sklearn_arguments(estimator, estimator._sklearn_class)
    arguments["activation"] = _get_sklearn_activation(estimator)
    if arguments["solver"] == "lm":
        arguments["solver"] = "lbfgs"
    if "loss" in arguments:  # scikit-learn has one loss for each output layer
        arguments["loss"] = "poisson" if estimator.out_activation_ == "exp" else "squared_error"

    # Fitting a minimal network creates scikit-learn's private state, such as its label binarizer.
    converted = estimator._sklearn_class(
        hidden_layer_sizes=1, solver="lbfgs", max_iter=1, random_state=0
    )
    y: Any
    if not is_classifier(estimator):
        y = np.zeros(2)
    elif estimator._is_multilabel:
        create_identity = eye_array if estimator._has_sparse_labels else np.eye
        y = create_identity(len(estimator.classes_), dtype=int)
    else:
        y = estimator.classes_
    with warnings.catch_warnings(action="ignore"):
        converted.fit(np.zeros((y.shape[0], 1)), y)

    converted.set_params(**arguments)
    _copy_fitted_attributes(estimator, converted)
    converted.coefs_ = [np.array(matrix, order="C") for matrix in estimator.coefs_]
    # scikit-learn reads these when it trains further, and has no public way to set them.
    converted._no_improvement_count = 0
    converted._best_coefs = copy.deepcopy(converted.coefs_)
    converted._best_intercepts = copy.deepcopy(converted.intercepts_)
    return converted


def convert_from_sklearn[MLP: BaseMLP](estimator_class: type[MLP], fitted: Any) -> MLP:
    """Return an `estimator_class` with the arguments and weights of scikit-learn's `fitted`."""
    sklearn_class = estimator_class._sklearn_class
    if not isinstance(fitted, sklearn_class):
        raise InputError(f"fitted must be scikit-learn's {sklearn_class.__name__}; got {fitted!r}")
    check_is_fitted(fitted)
    converted = estimator_class(**_get_sklearn_arguments(fitted, sklearn_class))
    _copy_fitted_attributes(fitted, converted)
    converted._set_parameters(Parameters.from_estimator(fitted))
    if is_classifier(converted):
        converted._is_multilabel = fitted.out_activation_ == "logistic" and fitted.n_outputs_ > 1
        converted._has_sparse_labels = fitted._label_binarizer.sparse_input_
    return converted


def _get_sklearn_arguments(estimator: Any, sklearn_class: Any) -> dict[str, Any]:
    """Return those arguments of `estimator` that `sklearn_class` takes."""
    return {name: getattr(estimator, name) for name in sklearn_class().get_params()}


def _get_sklearn_activation(estimator: BaseMLP) -> str:
    hidden_layer_count = len(estimator._get_parameters().sizes) - 2
    names = set(check_hidden_activations(estimator.activation, hidden_layer_count)) or {"relu"}
    if len(names) > 1 or not names <= _SKLEARN_ACTIVATIONS.keys():
        raise InputError(
            "scikit-learn requires the same activation in all hidden layers, one of "
            f"{', '.join(_SKLEARN_ACTIVATIONS.values())}; got activation={estimator.activation!r}"
        )
    return _SKLEARN_ACTIVATIONS[names.pop()]


def _copy_fitted_attributes(source: Any, target: Any) -> None:
    for name, value in vars(source).items():
        if name.endswith("_") and not name.startswith("_"):
            setattr(target, name, copy.deepcopy(value))
