"""What scikit-learn requires of a fitted estimator, for a table model that was loaded from a file.

scikit-learn is imported only inside the methods that need it, so the command line never loads it.
"""

from typing import Any, NoReturn, Self

import numpy as np

from glassnet.cluster.partitions import is_dask, load_collections, map_partitions
from glassnet.errors import InputError
from glassnet.io.layout import has_default_names
from glassnet.preprocessing.table_loss import find_central_quantile
from glassnet.tabular.label_reader import order_target_columns
from glassnet.tabular.parts import ModelParts
from glassnet.utils.typing import Array


class ScoreMixin:
    """Provides `score`, because that of scikit-learn's mixins does not accept Dask collections."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regressor's R² (of the most central quantile).

        A Dask `X` stays on the workers.

        X: (rows, features).
        y: (rows,) or (rows, outputs), the true labels or values.
        sample_weight: (rows,), or the name of such a column of `X`.
        """
        from sklearn.base import is_classifier
        from sklearn.metrics import accuracy_score, r2_score

        if isinstance(sample_weight, str):
            if sample_weight not in getattr(X, "columns", ()):
                raise InputError(f"sample_weight is {sample_weight!r}, but X has no such column")
            sample_weight = X[sample_weight]
        if model := getattr(self, "model_", None):
            y = order_target_columns(y, model.target)
        # Computed together, a shuffled frame's predictions and targets have the same order.
        predict = type(self).predict
        predictions = map_partitions(predict, self, X) if is_dask(X) else self.predict(X)
        y_true, y_predicted, row_weights = load_collections(y, predictions, sample_weight)
        if not is_classifier(self) and len(quantiles := self._get_quantiles()) > 1:
            y_predicted = y_predicted[:, find_central_quantile(quantiles)]
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y_true, y_predicted, sample_weight=row_weights))

    def _get_quantiles(self: Any) -> tuple[float, ...]:
        """Return the levels that a regressor predicts for one target."""
        target = self.model_.target
        return target.loss.quantiles if target.has_several_quantiles else ()


class DecisionMixin:
    """The attributes of a table model with two classes, for the model and for its estimator."""

    @property
    def positive_class_(self: Any) -> Any:
        """The class that the threshold, precision and recall refer to."""
        if len(self.classes_) != 2:
            raise AttributeError("only a model of two classes has a positive class")
        return self.classes_[self.model_.target.positive_index]

    @property
    def threshold_(self: Any) -> float:
        """The probability of `positive_class_` from which it is predicted."""
        if len(self.classes_) != 2:
            raise AttributeError("only a model of two classes has a threshold")
        return float(self.model_.target.threshold or 0.5)


class FittedEstimatorProtocol(DecisionMixin, ScoreMixin, ModelParts):
    """The tags and fitted attributes of a `TableClassifier` or a `TableRegressor`."""

    @property
    def model_(self) -> Self:
        """The table model, as on a fitted estimator."""
        return self

    @property
    def classes_(self) -> Array:
        """A classifier's labels (classes,)."""
        if not self.target.classes:
            raise AttributeError("a regression model has no classes_")
        return self.classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training table, without the target."""
        return len(self.column_names)

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if they had any."""
        if has_default_names(self.column_names):
            raise AttributeError("the training table had no column names")
        return np.array(self.column_names, object)

    @property
    def columns_(self) -> dict[str, str]:
        """{name: type} of the columns that the model uses."""
        return {column.name: column.column_type for column in self.encoder.table_columns}

    @property
    def left_out_(self) -> dict[str, str]:
        """{name: reason} of the other columns."""
        return self.excluded_columns

    @property
    def scores_(self) -> list[Any]:
        """The scores on held-out rows, if training computed any."""
        if "scores" not in self.training_record:
            raise AttributeError("the model was not scored on held-out rows")
        return list(self.training_record["scores"])

    def get_metadata_routing(self) -> Any:
        """Return a `MetadataRequest` in which `score` requests `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        requests = MetadataRequest(owner=self)
        requests.score.add_request(param="sample_weight", alias=True)
        return requests

    def fit(self, X: Any = None, y: Any = None) -> NoReturn:
        """Raise InputError. scikit-learn recognizes an estimator by this method."""
        raise InputError(
            "a loaded table model cannot be fitted or cloned: wrap it in "
            "sklearn.frozen.FrozenEstimator, or fit a new TableClassifier or TableRegressor"
        )

    def __sklearn_clone__(self) -> NoReturn:
        self.fit()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        is_classifier = bool(self.target.classes)
        return Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=TargetTags(required=True, multi_output=not is_classifier),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else RegressorTags(),
            input_tags=InputTags(allow_nan=True, string=True),
        )
