"""`MLPClassifier` and `MLPRegressor`: drop-in replacements for scikit-learn's classes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config, neural_network
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import check_is_fitted

from glassnet.cluster.partitions import is_dask, supports_dask
from glassnet.errors import InputError
from glassnet.estimators.base import BaseMLP, LabeledRows
from glassnet.estimators.explanation import ExplainMLPMixin
from glassnet.estimators.fitting import TrainableMLP
from glassnet.estimators.formulas import get_traced_argument
from glassnet.estimators.labels import LabelEncoding
from glassnet.estimators.mlp_docstrings import (
    EXTRA_PARAMETERS,
    FITTED_ATTRIBUTES,
    SKLEARN_PARAMETERS,
)
from glassnet.estimators.validation import SECOND_ORDER_SOLVERS, check_x
from glassnet.nn.losses import LossConfig, get_loss, resolve_loss
from glassnet.storage.model_file import MLP_CLASSIFIER, MLP_REGRESSOR
from glassnet.tabular.sklearn_protocol import ScoreMixin
from glassnet.training.jacobian import compute_input_jacobian
from glassnet.utils.typing import Array


def _has_stochastic_solver(estimator: BaseMLP) -> bool:
    return estimator.solver not in SECOND_ORDER_SOLVERS


@dataclass(eq=False, repr=False)
class MLPClassifier(ScoreMixin, ExplainMLPMixin, ClassifierMixin, TrainableMLP):
    __doc__ = f"""A multilayer perceptron for classification, which replaces scikit-learn's.

Parameters of scikit-learn's class, with the same defaults:

{SKLEARN_PARAMETERS}

Additional parameters:

class_weight: {{label: weight}}, or "balanced". It multiplies `sample_weight`.
{EXTRA_PARAMETERS}

Fitted attributes:

classes_: the sorted labels (classes,).
{FITTED_ATTRIBUTES}
"""

    _sklearn_class: ClassVar[Any] = neural_network.MLPClassifier
    _y_numeric: ClassVar[bool] = False
    _file_kind: ClassVar[str] = MLP_CLASSIFIER
    _is_multilabel = False
    _has_sparse_labels = False
    loss: ClassVar[str] = "log_loss"

    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    class_weight: Any = None

    @available_if(_has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch, and return the estimator. The solver must be "adam" or "sgd".

        X: (rows, features), dense or sparse.
        y: labels (rows,), or an indicator matrix (rows, classes).
        sample_weight: (rows,), each row's weight in the loss, >= 0.
        classes: all labels that any call may contain. The first call requires it.
        """
        self._partial_fit(X, y, sample_weight, classes)
        return self

    def predict(self, X: Any) -> Any:
        """Return labels (rows,) for `X` (rows, features); if multilabel, (rows, classes).

        The labels are a CSR matrix if those of `fit` were sparse, unless `X` is a Dask collection.
        """
        labels = self._predict_dense_labels(X)
        if not self._has_sparse_labels or is_dask(labels):
            return labels
        is_matrix = get_config()["sparse_interface"] == "spmatrix"
        return csr_matrix(labels) if is_matrix else csr_array(labels)

    @supports_dask
    def predict_proba(self, X: Any) -> Array:
        """Return probabilities (rows, classes) for `X` (rows, features), ordered as `classes_`."""
        outputs = self._compute_outputs(X)
        return self._label_encoding.compute_probabilities(outputs)

    @supports_dask
    def predict_log_proba(self, X: Any) -> Array:
        """Return the natural logarithm of `predict_proba(X)`: (rows, classes)."""
        return np.asarray(np.log(self.predict_proba(X)))

    @supports_dask
    def _predict_dense_labels(self, X: Any) -> Array:
        outputs = self._compute_outputs(X)
        encoding = self._label_encoding
        return encoding.decode(encoding.predict_targets(outputs))

    @property
    def _label_encoding(self) -> LabelEncoding:
        return LabelEncoding(np.asarray(self.classes_), self._is_multilabel)

    def _record_label_format(self, y: Any) -> None:
        self._has_sparse_labels = issparse(y)

    def _declare_classes(self, classes: Any, y: Any) -> None:
        if "classes_" not in vars(self):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_: Array = unique_labels(classes)
            self._is_multilabel = type_of_target(y).startswith("multilabel")
        elif not (
            classes is None
            or self.classes_.tolist() == list(classes)  # much cheaper than `unique_labels`
            or np.array_equal(self.classes_, unique_labels(classes))
        ):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_!r}"
            )

    def _encode_targets(self, y: Array, reset: bool, incremental: bool) -> tuple[Array, int, str]:
        if not incremental:
            classes, is_multilabel = LabelEncoding.from_labels(y)
            if reset or "classes_" not in vars(self):
                self.classes_ = classes
                self._is_multilabel = is_multilabel
            elif set(classes.tolist()) != set(self.classes_.tolist()):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the previous "
                    f"call to fit. Previously got {self.classes_}, `y` has {classes}"
                )
        encoding = self._label_encoding
        output_count, output_activation = encoding.get_output_layer()
        return encoding.encode(y), output_count, output_activation

    def _compute_row_weights(
        self, rows: LabeledRows, incremental: bool, training_rows: LabeledRows | None = None
    ) -> Array | None:
        if self.class_weight is None:
            return rows.sample_weight
        _, y, _, sample_weight = training_rows or rows
        class_weights = self._compute_class_weights(y, sample_weight, incremental)
        row_weights: Array = class_weights[rows.targets]
        return row_weights if rows.sample_weight is None else row_weights * rows.sample_weight

    def _compute_class_weights(
        self, y: Array, sample_weight: Array | None, incremental: bool = False
    ) -> Array:
        """Return the weights (classes,) that `class_weight` gives for the labels `y`."""
        if self._is_multilabel:
            raise InputError("class_weight does not support a multilabel y; use sample_weight")
        if not isinstance(self.class_weight, str):
            # A dict does not depend on the rows, which may lack some classes.
            y, sample_weight = self.classes_, None
        elif incremental:
            raise InputError(
                "partial_fit does not support class_weight='balanced', which requires all of y; "
                "pass a dict"
            )
        weights: Array = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=sample_weight
        )
        return weights

    def _get_strata(self, targets: Array) -> Array | None:
        return None if self._is_multilabel else targets

    def _get_loss_config(self) -> LossConfig:
        is_multiclass = self.out_activation_ == "softmax"
        return LossConfig("multiclass_log_loss" if is_multiclass else "binary_log_loss")

    def _score_outputs(self, outputs: Array, targets: Array, sample_weight: Array | None) -> float:
        matches = self._label_encoding.predict_targets(outputs) == targets
        is_correct = matches.reshape(len(targets), -1).all(axis=1)
        return float(np.average(is_correct, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False)
class MLPRegressor(ScoreMixin, ExplainMLPMixin, RegressorMixin, TrainableMLP):
    __doc__ = f"""A multilayer perceptron for regression, which replaces scikit-learn's.

Parameters of scikit-learn's class, with the same defaults:

loss: "squared_error", "poisson", "absolute_error", "huber", "quantile", "gamma" or "tweedie"; or a
    function `(prediction, y, math)` that returns the loss of one output and its derivative.
{SKLEARN_PARAMETERS}

Additional parameters:

delta: the absolute residual at which the Huber loss changes from quadratic to linear, > 0.
quantile: the level that the quantile loss estimates, in (0, 1). With increasing levels and a
    one-dimensional `y`, the predictions are (rows, quantiles) and never cross.
tweedie_power: the power of the Tweedie loss, in (1, 2).
bayesian: whether "lm" estimates `alpha` from the data.
{EXTRA_PARAMETERS}

Fitted attributes:

{FITTED_ATTRIBUTES}
alpha_: with "lm", the strength of the L2 penalty: `alpha`, or with `bayesian` its estimate.
"""

    _sklearn_class: ClassVar[Any] = neural_network.MLPRegressor
    _y_numeric: ClassVar[bool] = True
    _file_kind: ClassVar[str] = MLP_REGRESSOR

    loss: Any = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    delta: float = 1.0
    quantile: Any = 0.5
    tweedie_power: float = 1.5
    bayesian: bool = False

    @available_if(_has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch, and return the estimator. The solver must be "adam" or "sgd".

        X: (rows, features), dense or sparse.
        y: target values, (rows,) or (rows, outputs).
        sample_weight: (rows,), each row's weight in the loss, >= 0.
        """
        self._partial_fit(X, y, sample_weight)
        return self

    @supports_dask
    def predict(self, X: Any) -> Array:
        """Return predictions for `X` (rows, features): (rows,), or (rows, outputs) if several."""
        outputs = self._compute_outputs(X)
        if outputs.shape[1] == 1:
            return outputs[:, 0]
        return np.sort(outputs) if len(self._get_quantiles()) > 1 else outputs

    def _get_quantiles(self) -> tuple[float, ...]:
        return tuple(np.ravel(self.quantile).tolist()) if self.loss == "quantile" else ()

    def jacobian(self, X: Any) -> Array:
        """Return the derivatives (rows, outputs, features) of `predict` at `X` (rows, features)."""
        check_is_fitted(self)
        x = check_x(self, X)
        parameters = self._get_parameters()
        objective = self._create_objective(parameters, np.result_type(x.dtype, parameters.weights))
        weights = parameters.weights[0].astype(objective.dtype)
        inputs = objective.prepare_inputs(x)
        jacobian = compute_input_jacobian(objective.architecture, weights, inputs)
        if len(self._get_quantiles()) > 1:  # in the order in which `predict` sorts them
            order = objective.forward(weights[None], inputs)[0].argsort()
            return np.take_along_axis(jacobian, order[:, :, None], axis=1)
        return jacobian

    def _encode_targets(self, y: Array, reset: bool, incremental: bool) -> tuple[Array, int, str]:
        targets = y.reshape(len(y), -1)
        if len(quantiles := self._get_quantiles()) > 1:
            if targets.shape[1] > 1:
                raise InputError(f"several quantiles need one column in y; got {targets.shape[1]}")
            targets = np.repeat(targets, len(quantiles), axis=1)
        activation = get_loss(self._get_loss_config()).output_activation or "identity"
        return targets, targets.shape[1], activation

    def _get_loss_config(self) -> LossConfig:
        config = resolve_loss(get_traced_argument(self, "loss"))
        if len(quantiles := self._get_quantiles()) > 0:
            return config._replace(parameter=quantiles if len(quantiles) > 1 else quantiles[0])
        parameter = get_loss(config).parameter
        return config._replace(parameter=getattr(self, parameter.name)) if parameter else config

    def _score_outputs(self, outputs: Array, targets: Array, sample_weight: Array | None) -> float:
        targets = targets.astype(float)
        deviations = targets - np.average(targets, axis=0, weights=sample_weight)
        with np.errstate(all="ignore"):
            squared_error = np.average((targets - outputs) ** 2, axis=0, weights=sample_weight)
            variance = np.average(deviations**2, axis=0, weights=sample_weight)
            # As in `r2_score`, a constant target scores 1 if it is predicted exactly, or else 0.
            r2 = np.where(variance > 0, 1 - squared_error / variance, squared_error == 0)
            return float(r2.mean())
