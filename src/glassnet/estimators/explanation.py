"""`explain` for the estimators."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from glassnet.cluster.partitions import load_collections
from glassnet.errors import InputError
from glassnet.estimators.validation import check_x
from glassnet.tabular.background import sample_background
from glassnet.tabular.explanation import create_explanation
from glassnet.tabular.shapley import ShapleyExplainer, check_column_count
from glassnet.utils.typing import Array


class ExplainMLPMixin:
    """Provides `explain` to `MLPClassifier` and `MLPRegressor`."""

    def explain(
        self: Any, X: Any, background: Any = None, *, permutation_count: int | None = None
    ) -> Any:
        """Return the Shapley value of each feature for each row, as an `Explanation`.

        A row's values sum to `predict_proba` or `predict`, minus `base_values`.

        X: (rows, features), dense or sparse.
        background: (rows, features), the rows to compare with. At most 100 are sampled. By default
            the synthetic rows that `fit` stores, which are distributed like its `X`.
        permutation_count: the number of permutations in each row's estimate. By default the values
            are exact for up to 8 features, and otherwise estimated from 200.
        """
        check_is_fitted(self)
        parameters = self._get_parameters()
        check_column_count(parameters.sizes[0])  # before a sparse X is made dense
        X, background = load_collections(X, background)
        x = check_x(self, X)
        rows = x.toarray() if hasattr(x, "toarray") else np.array(x)
        if background is not None:
            background = sample_background(check_x(self, background))
        elif (background := vars(self).get("_background")) is None:
            raise InputError(
                "this estimator stores no background rows, which only fit on data in memory "
                "creates; pass rows like the training rows, as in explain(X, background=X_train)"
            )

        dtype = np.promote_types(rows.dtype, parameters.weights.dtype)  # as in `predict`
        weights = parameters.weights.astype(dtype, copy=False)
        objective = self._create_objective(parameters, dtype)
        classes: Any = self.classes_ if is_classifier(self) else ()

        def predict_rows(rows: Array) -> Array:
            outputs: Array = objective.forward(weights, np.ascontiguousarray(rows))[0]
            if len(classes):
                return np.asarray(self._label_encoding.compute_probabilities(outputs))
            return np.sort(outputs) if len(self._get_quantiles()) > 1 else outputs

        explainer = ShapleyExplainer(
            predict_rows,
            background.astype(dtype),
            permutation_count,
            is_parallel=self.device == "cpu" and self._get_thread_count() is None,
        )
        values = explainer.explain_rows(rows.astype(dtype, copy=False))
        default_names = [f"x{index}" for index in range(rows.shape[1])]
        names = getattr(self, "feature_names_in_", default_names)
        labels = classes
        if not len(classes) and len(quantiles := self._get_quantiles()) > 1:
            labels = [f"quantile {level:g}" for level in quantiles]
        return create_explanation(values, explainer.base_values, rows, names, labels)


class ExplainTableMixin:
    """Provides `explain` to `TableClassifier` and `TableRegressor`."""

    def explain(
        self: Any, X: Any, background: Any = None, *, permutation_count: int | None = None
    ) -> Any:
        """Return the Shapley value of each column for each row, as an `Explanation`.

        A row's values sum to `predict_proba` or `predict`, minus `base_values`. A column that the
        model does not use gets 0.

        X: (rows, columns), in any form that `predict` accepts.
        background: (rows, columns), the rows to compare with. At most 100 are sampled. By default
            the model's synthetic rows, which are distributed like its training rows.
        permutation_count: the number of permutations in each row's estimate. By default the values
            are exact for up to 8 columns, and otherwise estimated from 200.
        """
        X, background = load_collections(X, background)
        table = self._prepare_prediction(X)
        if background is not None:
            background = self._prepare_prediction(background)
        return self.model_.explain(table, background, permutation_count=permutation_count)
