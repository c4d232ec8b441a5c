"""`TableClassifier` and `TableRegressor`: the table model as scikit-learn estimators."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from glassnet.cluster.connection import connect_executor
from glassnet.cluster.partitions import is_dask, supports_dask
from glassnet.errors import InputError
from glassnet.estimators.base import AutoRequestMixin
from glassnet.estimators.explanation import ExplainTableMixin
from glassnet.estimators.table_docstrings import FITTED_ATTRIBUTES, SHARED_PARAMETERS
from glassnet.estimators.table_source import (
    check_table,
    create_in_memory_source,
    create_streamed_source,
    rename_classes,
    restore_target,
)
from glassnet.io.frames import has_named_cells
from glassnet.io.source import create_read_options
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.labels import CLASSIFICATION, REGRESSION
from glassnet.preprocessing.leakage import describe_leak, find_leaking_columns
from glassnet.preprocessing.target_fitting import TargetConfig
from glassnet.tabular.checkpoints import lock_checkpoints
from glassnet.tabular.config import ExecutionConfig, FitConfig, SingleNetworkConfig
from glassnet.tabular.model import TableModel
from glassnet.tabular.pipeline import fit_table
from glassnet.tabular.sklearn_protocol import DecisionMixin, ScoreMixin
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_boolean, check_integer, check_range

_READ_PARAMETERS = ("decimal", "day_first", "missing", "match_case")


@dataclass(kw_only=True, eq=False, repr=False)
class _TableEstimator(AutoRequestMixin, ExplainTableMixin, BaseEstimator):
    """The parameters and methods that both table estimators have."""

    _task: ClassVar[str]

    columns: Mapping[str, str] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: Sequence[str | float] | None = None
    match_case: bool = False
    time_column: str | None = None
    hidden: Sequence[int] | None = None
    activation: str | None = None
    scaling: str | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    tune_seconds: float | None = None
    distill: bool = False
    checkpoint: str | PathLike[str] | None = None
    device: str = "cpu"
    precision: str | None = None
    random_state: Any = 0
    verbose: bool = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, client: Any = None
    ) -> Self:
        """Train on `X` and `y`, and return the estimator.

        X: (rows, columns), a data frame or an array. A Dask frame stays on the workers, and
            trains a single network.
        y: (rows,), labels or values; for a regressor, also (rows, targets).
        sample_weight: (rows,), numbers >= 0, or the name of such a column of `X`, which is then
            not a feature. The weights apply to training, blending, `scores_` and intervals.
        groups: (rows,), each row's group, or the name of such a column of `X`. No group is
            split between folds, so early stopping, intervals and `scores_` apply to new groups.
        client: a Dask client or a scheduler's address, whose workers train the networks.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        is_streamed = is_dask(X)
        config = self._create_config(is_streamed)
        roles = self._create_roles(sample_weight, groups, is_streamed)
        roles = roles._replace(loss=config.target.loss.name)
        weights = None if roles.weight_column else sample_weight
        options = create_read_options({name: getattr(self, name) for name in _READ_PARAMETERS})
        directory = config.checkpoint_directory if config.scores_holdout else None
        with (
            connect_executor(client, required=is_streamed) as executor,
            lock_checkpoints(directory),
        ):
            execution = ExecutionConfig(self.verbose, self.device, executor, self.precision)
            execution.check_device()
            if is_streamed:
                source, classes = create_streamed_source(X, y, weights, roles, options, execution)
                config = config._replace(target=rename_classes(config.target, source, classes))
            else:
                group_values = None if roles.group_column else groups
                source, classes = create_in_memory_source(
                    X, y, weights, group_values, roles, options
                )
            result = fit_table(source, config._replace(execution=execution))
            messages = source.get_warnings() + result.warnings
            result.remove_checkpoints()
            leaking_columns = source.executor.run_task(find_leaking_columns, source.table)
        if self.checkpoint and not directory:
            messages.append("checkpoint has no effect without tune_seconds or a Dask X.")

        if is_streamed:
            restore_target(result.model, y, classes)
        result.model.training_record["leaks"] = leaking_columns
        column_names = result.model.encoder.column_names
        if len(column_names) > 1:  # an only column is meant to determine y
            target_names = [column.name for column in result.model.target.columns]
            messages += [
                describe_leak(name, column_names, target_names, "columns={{}: 'ignore'}")
                for name in leaking_columns
            ]
        self._set_fitted_attributes(result.model, X, classes)
        if config.scores_holdout:
            self.scores_ = result.model.training_record.get("scores", [])
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file that `glassnet.load` and `glassnet predict` read to `path`."""
        check_is_fitted(self)
        self.model_.save(path)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write the ONNX graph of `glassnet export` to `path`. It requires the onnx package."""
        check_is_fitted(self)
        self.model_.to_onnx(path)

    def _create_roles(self, sample_weight: Any, groups: Any, is_streamed: bool) -> ColumnRoles:
        """Validate the arguments that name columns, and return them without a target."""
        column_types = self.columns or {}
        if not isinstance(column_types, Mapping):
            raise InputError(f"columns must be a dict of {{name: type}}; got {self.columns!r}")
        names = {key: getattr(self, key, None) for key in ("time_column", "exposure_column")}
        for key, name in names.items():
            if not isinstance(name, str | None):
                raise InputError(f"{key} must be a column name; got {name!r:.80}")
        group_column = groups if isinstance(groups, str) and groups else None
        if is_streamed and groups is not None and not group_column:
            raise InputError("with a Dask X, groups must be the name of one of its columns")
        return ColumnRoles(
            column_types,
            task=self._task,
            group_column=group_column,
            time_column=names["time_column"],
            weight_column=sample_weight if isinstance(sample_weight, str) else None,
            exposure_column=names["exposure_column"],
        )

    def _create_config(self, is_streamed: bool) -> FitConfig:
        """Validate the arguments, and return them as a config with the default execution."""
        if isinstance(self.random_state, Integral):
            seed = check_integer("random_state", self.random_state, minimum=0)
        else:
            seed = check_random_state(self.random_state).randint(2**31)
        single_network = SingleNetworkConfig.from_options(self.get_params())
        is_tuned = self.tune_seconds is not None
        if is_tuned and (single_network or is_streamed):
            raise InputError(
                "tune_seconds cannot be combined with a Dask X or with the arguments of a single "
                f"network ({', '.join(SingleNetworkConfig._fields)})"
            )
        return FitConfig(
            seed=seed,
            target=TargetConfig.from_options(self.get_params()),
            single_network=single_network,
            tune_seconds=check_range("tune_seconds", self.tune_seconds) if is_tuned else None,
            distills=check_boolean("distill", self.distill),
            scores_holdout=is_tuned or is_streamed,
            checkpoint_directory=Path(self.checkpoint) if self.checkpoint else None,
        )

    def _set_fitted_attributes(self, model: TableModel, X: Any, classes: Array) -> None:
        self.model_ = model
        self.columns_ = model.columns_
        self.left_out_ = model.left_out_
        self.training_precision_ = model.training_precision
        self.n_features_in_ = model.n_features_in_
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(model.column_names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        if classes.size:
            self.classes_ = classes
            model.label_dtype = classes.dtype

    def _prepare_prediction(self, X: Any) -> Any:
        """Return `X`, validated, and pass the current `device` on to the model."""
        if "model_" not in self.__dict__:  # the check alone takes as long as encoding a row
            check_is_fitted(self)
        table = X if has_named_cells(X) else check_table(X)
        self.model_.device = self.device
        if isinstance(table, np.ndarray) and table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = self._task == REGRESSION
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class TableClassifier(DecisionMixin, ScoreMixin, ClassifierMixin, _TableEstimator):
    __doc__ = f"""A classifier for a raw table of numbers, categories, dates and free text.

It infers each column's type, handles missing values, and trains an ensemble of networks.

Parameters for classification:

class_weight: "balanced", or {{class: weight}}. Probabilities are then those of the weighted rows.
threshold: for two classes, the lowest probability at which the positive class is predicted; or
    "f1" or "balanced_accuracy", to select the threshold that maximizes that score out of fold. By
    default the more probable class is predicted.
positive_class: the class that `threshold`, precision and recall refer to. By default it is the
    second of `classes_`, unless the first is a word for true, or is other text and has under a
    third of the rows.

{SHARED_PARAMETERS}

Fitted attributes:

classes_: the sorted labels (classes,).
{FITTED_ATTRIBUTES}
"""
    _task = CLASSIFICATION

    class_weight: str | Mapping[Any, float] | None = None
    threshold: float | str | None = None
    positive_class: Any = None

    @supports_dask
    def predict(self, X: Any) -> Array:
        """Return the predicted labels (rows,).

        X: (rows, columns): a data frame, an array, a dict of cells or columns, or a list of dicts.
        """
        probabilities = self.predict_proba(X)
        return np.asarray(self.classes_[self.model_.target.select_classes(probabilities)])

    @supports_dask
    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities (rows, classes), in the order of `classes_`.

        X: (rows, columns), in any form that `predict` accepts.
        """
        table = self._prepare_prediction(X)
        return self.model_.predict_proba(table)


@dataclass(kw_only=True, eq=False, repr=False)
class TableRegressor(ScoreMixin, RegressorMixin, _TableEstimator):
    __doc__ = f"""A regressor for a raw table of numbers, categories, dates and free text.

It infers each column's type, handles missing values, and trains an ensemble of networks.

Parameters for regression:

loss: "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
delta: the absolute error, in the target's units, beyond which the Huber loss is linear. By default
    half of a robust estimate of the target's standard deviation.
quantile: the level of the quantile loss, in (0, 1), by default 0.5; or increasing levels, whose
    predictions never cross.
tweedie_power: the power of the Tweedie loss, in (1, 2); by default 1.5.
exposure_column: the name of a column, such as years insured, to which predictions are proportional.

{SHARED_PARAMETERS}

Fitted attributes:

{FITTED_ATTRIBUTES}
"""
    _task = REGRESSION

    loss: str = "squared_error"
    delta: float | None = None
    quantile: float | Sequence[float] | None = None
    tweedie_power: float | None = None
    exposure_column: str | None = None

    @supports_dask
    def predict(self, X: Any) -> Array:
        """Return the predictions: (rows,), or (rows, targets or quantiles) if there are several.

        X: (rows, columns): a data frame, an array, a dict of cells or columns, or a list of dicts.
        """
        table = self._prepare_prediction(X)
        return self.model_.predict(table)

    @supports_dask
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return the lower and upper bounds of intervals: (rows, 2), or (rows, targets, 2).

        X: (rows, columns), in any form that `predict` accepts.
        coverage: the expected fraction of intervals that contain the true value; > 0 and < 1.
        """
        table = self._prepare_prediction(X)
        return self.model_.predict_interval(table, coverage)

    def jacobian(self, X: Any) -> Array:
        """Return the derivatives (rows, outputs, columns) of `predict`, in the data's units.

        They are NaN for a missing cell and for a categorical, boolean or text column, and 0 for a
        column that the model left out.

        X: (rows, columns), in any form that `predict` accepts.
        """
        table = self._prepare_prediction(X)
        return self.model_.jacobian(table)
