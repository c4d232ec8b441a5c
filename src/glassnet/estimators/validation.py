"""Validation of the MLP estimators' arguments and data, with scikit-learn's rules and messages.

scikit-learn's data validation takes longer than a small fit, so it is skipped for arrays that
are certain to pass it. All other data goes through it, and so fails as it would there.
"""

from collections.abc import Callable, Collection
from dataclasses import fields
from functools import cache
from math import inf
from numbers import Integral, Number, Real
from operator import attrgetter, index, is_
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from glassnet.engine import DEVICES, PRECISIONS
from glassnet.errors import InputError, warn_caller
from glassnet.nn.activations import ACTIVATIONS, ActivationKey, resolve_activation
from glassnet.nn.losses import LOSSES, REGRESSION_LOSSES
from glassnet.utils.typing import Array
from glassnet.utils.validation import is_finite

# The engine's name for each accepted value of `activation`.
ENGINE_ACTIVATIONS = {name: name for name in ACTIVATIONS} | {"logistic": "sigmoid"}
SECOND_ORDER_SOLVERS = ("lbfgs", "lm")

# The arguments that would have no effect under solver="lm".
_UNUSED_BY_LM = (
    *("batch_size", "learning_rate", "learning_rate_init", "power_t", "dropout", "weight_decay"),
    *("momentum", "nesterovs_momentum", "beta_1", "beta_2", "epsilon", "max_fun"),
)

_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
_X_OPTIONS = {"accept_sparse": ["csr", "csc"], "dtype": _FLOAT_DTYPES}


class InvalidParameterError(InputError, TypeError):
    """Both a ValueError and a TypeError, like scikit-learn's private class of the same name."""


class _Constraint(NamedTuple):
    is_satisfied_by: Callable[[Any], bool]
    description: str  # completes "The parameter must be ..."


def _accept_integers(minimum: int, maximum: float = inf) -> _Constraint:
    bracket = ")" if maximum == inf else "]"
    return _Constraint(
        lambda value: isinstance(value, Integral) and minimum <= int(value) <= maximum,
        f"an int in the range [{minimum}, {maximum}{bracket}",
    )


def _accept_reals(low: float, high: float, brackets: str) -> _Constraint:
    """Return an interval constraint; `brackets` is "[]", "[)", "(]" or "()"."""
    left, right = brackets[0], brackets[1]

    def is_in_interval(value: Any) -> bool:
        if not isinstance(value, float | int | np.floating | np.integer):
            return False
        is_above_low = value >= low if left == "[" else value > low
        is_below_high = value <= high if right == "]" else value < high
        return bool(is_above_low and is_below_high)

    return _Constraint(
        is_in_interval, f"a float in the range {left}{float(low)}, {float(high)}{right}"
    )


def _accept_choices(choices: Collection[str]) -> _Constraint:
    return _Constraint(
        lambda value: isinstance(value, str) and value in choices,
        f"a str among {{{', '.join(map(repr, choices))}}}",
    )


def _accept_instances(cls: type) -> _Constraint:
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return _Constraint(lambda value: isinstance(value, cls), f"an instance of {name!r}")


def _is_array_like(value: Any) -> bool:
    has_array_attribute = any(hasattr(value, name) for name in ("__len__", "shape", "__array__"))
    return has_array_attribute and not issparse(value) and not np.isscalar(value)


def _is_activation_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return isinstance(value, list | tuple) and all(
        callable(item) or _ACTIVATION.is_satisfied_by(item) for item in value
    )


def _is_infinity(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value == inf)


def _is_nonzero_integer(value: Any) -> bool:
    return isinstance(value, Integral) and value != 0


def _are_increasing_levels(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or np.ndim(value) == 1
    if not (is_list and len(value) and all(isinstance(level, Real) for level in value)):
        return False
    return bool((np.diff([0, *value, 1]) > 0).all())


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


_ACTIVATION = _accept_choices(ENGINE_ACTIVATIONS)
_BOOLEAN = (_accept_instances(bool), _accept_instances(np.bool_))
_CALLABLE = _Constraint(callable, "a callable")
_FRACTION = _accept_reals(0, 1, "[)")
_NONE = _Constraint(lambda value: value is None, "None")
_NON_NEGATIVE = _accept_reals(0, inf, "[)")
_LEVEL = _accept_reals(0, 1, "()")
_POSITIVE = _accept_reals(0, inf, "()")

# A value is valid if it satisfies any of its parameter's constraints.
_CONSTRAINTS: dict[str, tuple[_Constraint, ...]] = {
    # scikit-learn's parameters. `activation` and `loss` accept more values than they do there.
    "activation": (_ACTIVATION, _CALLABLE, _Constraint(_is_activation_list, "a list of these")),
    "alpha": (_NON_NEGATIVE,),
    "batch_size": (_accept_choices(["auto"]), _accept_integers(1)),
    "beta_1": (_FRACTION,),
    "beta_2": (_FRACTION,),
    "early_stopping": _BOOLEAN,
    "epsilon": (_POSITIVE,),
    "hidden_layer_sizes": (_Constraint(_is_array_like, "an array-like"), _accept_integers(1)),
    "learning_rate": (_accept_choices(["constant", "invscaling", "adaptive"]),),
    "learning_rate_init": (_POSITIVE,),
    "loss": (_accept_choices(REGRESSION_LOSSES), _CALLABLE),
    "max_fun": (_accept_integers(1),),
    "max_iter": (_accept_integers(1),),
    "momentum": (_accept_reals(0, 1, "[]"),),
    "n_iter_no_change": (_accept_integers(1), _Constraint(_is_infinity, "a float among {inf}")),
    "nesterovs_momentum": _BOOLEAN,
    "power_t": (_NON_NEGATIVE,),
    "random_state": (
        _accept_integers(0, 2**32 - 1),
        _accept_instances(np.random.RandomState),
        _NONE,
    ),
    "shuffle": _BOOLEAN,
    "solver": (_accept_choices(["lbfgs", "sgd", "adam", "lm"]),),
    "tol": (_NON_NEGATIVE,),
    "validation_fraction": (_FRACTION,),
    "verbose": (_accept_integers(0), *_BOOLEAN),
    "warm_start": _BOOLEAN,
    # glassnet's parameters.
    "bayesian": _BOOLEAN,
    "callback": (_CALLABLE, _NONE),
    "class_weight": (_accept_instances(dict), _accept_choices(["balanced"]), _NONE),
    "delta": (_POSITIVE,),
    "device": (_accept_choices(DEVICES),),
    "dropout": (_FRACTION,),
    "initial_weights": (_Constraint(_is_pair, "a pair (coefs, intercepts)"), _NONE),
    "layer_norm": _BOOLEAN,
    "max_time": (_POSITIVE, _NONE),
    "n_jobs": (_Constraint(_is_nonzero_integer, "a non-zero int"), _NONE),
    "precision": (_accept_choices(PRECISIONS),),
    "quantile": (_LEVEL, _Constraint(_are_increasing_levels, "an increasing list of these")),
    "residual": _BOOLEAN,
    "scoring": (_accept_instances(str), _CALLABLE, _NONE),
    "tweedie_power": (_accept_reals(1, 2, "()"),),
    "weight_decay": (_NON_NEGATIVE,),
}


def check_arguments(estimator: Any, previous_values: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """Return the estimator's argument values; raise InvalidParameterError if one is invalid.

    previous_values: the result of the previous call, if any. If every argument is still the same
        object, that very tuple is returned, and nothing is checked again.
    """
    estimator_class: type = type(estimator)
    values = _get_argument_getter(estimator_class)(estimator)
    if previous_values and all(map(is_, values, previous_values)):
        return previous_values

    for field, value in zip(fields(estimator), values, strict=True):
        if value is not field.default:
            _check_argument(estimator_class.__name__, field.name, value)
    if estimator.solver == "lbfgs" and (estimator.dropout or estimator.weight_decay):
        raise InvalidParameterError(
            "dropout and weight_decay require solver='adam' or 'sgd'; got solver='lbfgs' with "
            f"dropout={estimator.dropout!r} and weight_decay={estimator.weight_decay!r}"
        )
    _check_lm_arguments(estimator)
    return values


def _check_lm_arguments(estimator: Any) -> None:
    is_bayesian = getattr(estimator, "bayesian", False)  # a classifier has no such argument
    if estimator.solver != "lm":
        if is_bayesian:
            raise InvalidParameterError(
                f"bayesian=True requires solver='lm'; got solver={estimator.solver!r}"
            )
        return
    for field in fields(estimator):
        value = getattr(estimator, field.name)
        if field.name in _UNUSED_BY_LM and value != field.default:
            raise InvalidParameterError(
                f"solver='lm' does not use {field.name}; got {field.name}={value!r}. "
                "Omit it, or choose another solver"
            )
        if field.name == "alpha" and is_bayesian and value not in (0, field.default):
            raise InvalidParameterError(
                f"bayesian=True estimates alpha, so omit it; got alpha={value!r}"
            )


def warn_about_unused_arguments(estimator: Any, is_validated: bool) -> None:
    """Warn of glassnet's arguments that are set and have no effect.

    They are not errors, because a parameter grid may combine them with every `loss`.

    is_validated: whether the fit has validation rows.
    """
    requirements = {
        loss.parameter.name: f"loss={name!r}"
        for name, loss in LOSSES.items()
        if loss.parameter and name != estimator.loss
    }
    if not is_validated:
        requirements["scoring"] = "validation rows"
    if estimator.solver in SECOND_ORDER_SOLVERS:
        requirements["precision"] = "solver='adam' or 'sgd'"
    for field in fields(estimator):
        value = getattr(estimator, field.name)
        if field.name in requirements and np.ravel(value).tolist() != [field.default]:
            requirement = requirements[field.name]
            warn_caller(f"{field.name}={value!r} has no effect without {requirement}")


@cache
def _get_argument_getter(estimator_class: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(estimator_class)))


def _check_argument(class_name: str, name: str, value: Any) -> None:
    constraints = _CONSTRAINTS.get(name)  # None for a parameter that a subclass added
    if constraints is None or any(constraint.is_satisfied_by(value) for constraint in constraints):
        return
    *alternatives, expected = (constraint.description for constraint in constraints)
    if alternatives:
        expected = f"{', '.join(alternatives)} or {expected}"
    raise InvalidParameterError(
        f"The {name!r} parameter of {class_name} must be {expected}. Got {value!r} instead."
    )


def check_hidden_sizes(hidden_layer_sizes: Any) -> tuple[int, ...]:
    """Return an integer, or a sequence of integers, as a tuple of positive layer sizes."""
    is_iterable = hasattr(hidden_layer_sizes, "__iter__")
    sizes = list(hidden_layer_sizes) if is_iterable else [hidden_layer_sizes]
    for size in sizes:
        if size <= 0:
            raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}.")
    return tuple(map(index, sizes))


def check_hidden_activations(activation: Any, hidden_layer_count: int) -> tuple[ActivationKey, ...]:
    """Return the engine's activation for each hidden layer, given a name, a function or a list."""
    if isinstance(activation, str) or callable(activation):
        return (_resolve_hidden_activation(activation),) * hidden_layer_count
    if len(activation) != hidden_layer_count:
        raise InvalidParameterError(
            f"activation has {len(activation)} names for {hidden_layer_count} hidden layer(s)"
        )
    return tuple(map(_resolve_hidden_activation, activation))


def _resolve_hidden_activation(activation: Any) -> ActivationKey:
    return (
        resolve_activation(activation) if callable(activation) else ENGINE_ACTIVATIONS[activation]
    )


def check_x(estimator: Any, x: Any) -> Any:
    """Return `x` as a float array or sparse matrix (rows, features), for a fitted estimator."""
    if _is_valid_array(estimator, x, reset=False):
        return x
    return _to_native_byte_order(validate_data(estimator, x, reset=False, **_X_OPTIONS))


def check_x_y(estimator: Any, x: Any, y: Any, reset: bool, y_numeric: bool) -> tuple[Any, Any]:
    """Return `x` as `check_x` does, and `y` as a dense array (rows,) or (rows, columns >= 2).

    reset: whether to record the features of `x` on the estimator, instead of checking them.
    y_numeric: whether `y` must hold numbers.
    """
    dtype_kinds = "iuf" if y_numeric else "iufbU"
    if (
        type(y) is np.ndarray
        and y.ndim == 1
        and y.dtype.kind in dtype_kinds
        and (y.dtype.kind != "f" or is_finite(y))
        and _is_valid_array(estimator, x, reset)
        and len(x) == len(y)
    ):
        estimator.n_features_in_ = x.shape[1]
        return x, y

    x, y = validate_data(
        estimator, x, y, reset=reset, multi_output=True, y_numeric=y_numeric, **_X_OPTIONS
    )
    if hasattr(y, "toarray"):
        y = y.toarray()
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
    return _to_native_byte_order(x), y


def check_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    """Return a scalar or array-like `sample_weight` as an array (row_count,). None stays None."""
    if sample_weight is None:
        return None
    weights: Any = sample_weight
    if isinstance(weights, Number):
        weights = np.full(row_count, weights)
    is_float_vector = (
        type(weights) is np.ndarray and weights.dtype in _FLOAT_DTYPES and weights.ndim == 1
    )
    if not (is_float_vector and is_finite(weights)):
        weights = check_array(
            weights, ensure_2d=False, dtype=_FLOAT_DTYPES, input_name="sample_weight"
        )
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got {weights.ndim}D array.")
    if len(weights) != row_count:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(row_count,)}!")
    if not np.count_nonzero(weights):
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return np.asarray(weights)


def _to_native_byte_order(x: Any) -> Any:
    """`validate_data` converts a byte-swapped array to float64, but not a byte-swapped frame."""
    return x if x.dtype.isnative else x.astype(float)


def _is_valid_array(estimator: Any, x: Any, reset: bool) -> bool:
    """Return whether `validate_data` is certain to return `x` unchanged, without a warning."""
    attributes = vars(estimator)
    return (
        type(x) is np.ndarray
        and x.ndim == 2
        and x.dtype in _FLOAT_DTYPES  # and so in native byte order
        and x.size > 0
        and "feature_names_in_" not in attributes
        and (reset or x.shape[1] == attributes.get("n_features_in_"))
        and is_finite(x)
    )
