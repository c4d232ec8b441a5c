"""The MLP estimators accept and reject the same argument values as scikit-learn's."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from tasks import BINARY, X

import glassnet

CLASS_NAMES = ["MLPClassifier", "MLPRegressor"]
SHARED_PARAMETERS = [
    (class_name, name)
    for class_name in CLASS_NAMES
    for name in getattr(neural_network, class_name)().get_params()
]
EXTRA_PARAMETERS = [
    (class_name, name)
    for class_name in CLASS_NAMES
    for name in getattr(glassnet, class_name)().get_params()
    if (class_name, name) not in SHARED_PARAMETERS
]

# Each value is tried for every parameter. None is among glassnet's additional choices.
VALUES = [
    *(-1, 0, 1, 2, 2**32 - 1, 2**32, 10**30),
    *(-1e-9, -0.0, 0.0, 1e-300, 0.5, 1 - 1e-9, 1.0, 1 + 1e-9, 10.0, np.inf, -np.inf, np.nan),
    *(np.int8(-1), np.uint8(0), np.int64(3), np.float16(0.5), np.float32(1), np.float32("inf")),
    *(True, False, np.True_, None, 1j, Decimal("0.5")),
    *("", "1", "auto", "Adam", "adam", "sgd", "lbfgs", "constant", "invscaling", "adaptive"),
    *("identity", "logistic", "tanh", "relu", "softmax", "squared_error", "poisson", "log_loss"),
    *(np.str_("relu"), b"adam", ["swish"], [3], (3, 2), {3}, {3: 2}, range(1, 3)),
    *(np.array(3), np.array([3]), np.array([0.5, 0.5]), pd.Series([3]), sparse.csr_array([[3]])),
    *(np.random.RandomState(0), np.random.default_rng(0), len, object()),
]


def get_parameter_error(estimator):
    """Return the message with which `fit` rejects an argument; None if it accepts all."""
    # Both libraries validate the arguments before the data, so `fit` always fails quickly.
    with pytest.raises((ValueError, TypeError)) as caught:
        estimator.fit(None, None)
    if not (isinstance(caught.value, ValueError) and isinstance(caught.value, TypeError)):
        return None
    # The order of scikit-learn's choices varies, and glassnet has additional ones.
    return re.sub(r"str among \{.*?\}(?:(,| or) a callable[^.]*)?", "str among", str(caught.value))


@pytest.mark.parametrize(("class_name", "name"), SHARED_PARAMETERS)
def test_shared_parameter_accepts_the_same_values_with_the_same_messages(class_name, name):
    outcomes = set()
    for value in VALUES:
        if callable(value) and name in ("activation", "loss"):  # only glassnet takes a function
            continue
        actual = get_parameter_error(getattr(glassnet, class_name)(**{name: value}))
        expected = get_parameter_error(getattr(neural_network, class_name)(**{name: value}))
        assert actual == expected, value
        outcomes.add("accepted" if expected is None else "rejected")
    assert outcomes == {"accepted", "rejected"}


@pytest.mark.parametrize(("class_name", "name"), EXTRA_PARAMETERS)
def test_extra_parameter_has_a_constraint(class_name, name):
    message = get_parameter_error(getattr(glassnet, class_name)(**{name: object()}))
    assert message.startswith(f"The {name!r} parameter of {class_name} must be ")


def test_error_message_lists_the_choices():
    expected = "must be a str among {'lbfgs', 'sgd', 'adam', 'lm'}. Got 'newton' instead."
    with pytest.raises(glassnet.InputError, match=re.escape(expected)):
        glassnet.MLPClassifier(solver="newton").fit(X, BINARY)


def test_argument_changed_between_partial_fit_calls_is_validated():
    estimator = glassnet.MLPRegressor().partial_fit(X, BINARY)
    estimator.alpha = -1
    with pytest.raises(ValueError, match="'alpha' parameter"):
        estimator.partial_fit(X, BINARY)
