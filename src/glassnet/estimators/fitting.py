"""`fit` and `partial_fit` of the MLP estimators: validate, prepare the state, and run a solver."""

from math import inf, nan
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from glassnet.cluster.connection import connect_executor, get_current_client
from glassnet.cluster.partitions import is_dask, load_collections
from glassnet.errors import DivergenceError, InputError
from glassnet.estimators.base import BaseMLP, LabeledRows, SolverState
from glassnet.estimators.distributed import PartitionedData
from glassnet.estimators.formulas import trace_functions
from glassnet.estimators.holdout import ValidationScorer, split_rows
from glassnet.estimators.interop import convert_from_sklearn, convert_to_sklearn
from glassnet.estimators.parameters import Parameters
from glassnet.estimators.second_order_solvers import LBFGSSolver, LevenbergMarquardtSolver
from glassnet.estimators.serialization import serialize_estimator
from glassnet.estimators.solvers import StochasticSolver
from glassnet.estimators.validation import (
    SECOND_ORDER_SOLVERS,
    check_arguments,
    check_hidden_sizes,
    check_sample_weight,
    check_x_y,
    warn_about_unused_arguments,
)
from glassnet.nn.architecture import select_hidden_options
from glassnet.nn.layers import LayerOptions
from glassnet.storage.model_file import FilePath, encode_model_file, write_file
from glassnet.tabular.background import synthesize_background
from glassnet.tabular.shapley import MAX_COLUMNS
from glassnet.training.blocks import TrainingData
from glassnet.training.second_order import check_levenberg_marquardt
from glassnet.utils.typing import Array


class TrainableMLP(BaseMLP):
    """Adds training, saving and conversion to `BaseMLP`.

    A call with invalid input leaves the estimator unchanged.
    """

    _checked_arguments: tuple[Any, ...]
    _background: Array | None  # the default of `explain`
    # The solver of the last `partial_fit`, while arguments and weights remain the same objects.
    _cached_solver: StochasticSolver

    def _declare_classes(self, classes: Any, y: Any) -> None:
        """Record or verify the `classes` argument of a classifier's `partial_fit`."""

    def _record_label_format(self, y: Any) -> None:
        """Record whether the caller's `y` is sparse, as a classifier's predictions then are."""

    def _get_strata(self, targets: Array) -> Array | None:
        """Return the class indices (rows,) to stratify the validation split by, if any."""
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on `X` and `y`, and return the estimator.

        X: (rows, features), dense or sparse. A Dask array or frame stays on the workers of the
            current client; without a client it is loaded into memory, as in scikit-learn.
        y: (rows,) or (rows, outputs).
        sample_weight: (rows,).
        X_val, y_val, sample_weight_val: validation rows, in the same form. They are scored after
            each epoch, and `early_stopping` monitors them instead of a split of `X`.
        """
        reset = "coefs_" not in vars(self) or not self.warm_start
        client = get_current_client() if is_dask(X) else None
        if client is None:
            X, y, sample_weight = load_collections(X, y, sample_weight)
        X_val, y_val, sample_weight_val = load_collections(X_val, y_val, sample_weight_val)
        # If a new model diverges, the previous one is restored. A warm start cannot be undone.
        with (
            connect_executor(client) as executor,
            _Rollback(self, DivergenceError if reset else ()),
        ):
            with _Rollback(self):
                partitioned = None
                if executor.is_remote:
                    partitioned = PartitionedData(executor, X, y, sample_weight)
                    if self._needs_validation_split and X_val is None:
                        raise InputError(
                            "early_stopping=True requires X_val and y_val if X is a Dask collection"
                        )
                    X, y, sample_weight = partitioned.create_placeholder(self)
                rows = self._prepare_fit(X, y, sample_weight, reset, incremental=False)
                is_explainable = not partitioned and self.n_features_in_ <= MAX_COLUMNS
                self._background = None
                if is_explainable:
                    self._background = synthesize_background(rows.x, weights=rows.sample_weight)
                if not partitioned:
                    self._solver_state.record_data_scales(rows)
                train_indices, validation_rows = self._select_validation_rows(
                    rows, X_val, y_val, sample_weight_val
                )
                warn_about_unused_arguments(self, is_validated=validation_rows is not None)

                # Second-order solvers compare costs too closely for float32.
                is_second_order = self.solver in SECOND_ORDER_SOLVERS
                dtype = np.float64 if is_second_order else self._parameters.weights.dtype
                objective = self._create_objective(self._parameters, dtype)
                if self.solver == "lm":
                    check_levenberg_marquardt(objective)
                data: TrainingData
                if partitioned:
                    data = partitioned.prepare_blocks(self, objective, rows)
                else:
                    row_weights = self._compute_row_weights(rows, incremental=False)
                    data = objective.prepare_training_data(rows.x, rows.targets, row_weights)
                self._solver_state.training_row_count = (
                    data.row_count if train_indices is None else len(train_indices)
                )
                scorer = None
                if validation_rows is not None:
                    scorer = ValidationScorer(self, objective, validation_rows, training_rows=rows)
                self._prepare_curves(has_validation=scorer is not None, incremental=False)

            if self.solver == "lbfgs":
                LBFGSSolver(self, objective, scorer).fit(data)
            elif self.solver == "lm":
                LevenbergMarquardtSolver(self, objective, scorer).fit(data, train_indices)
            else:
                StochasticSolver(self, objective, scorer).fit(data, train_indices)
        return self

    def save(self, path: FilePath) -> None:
        """Write the estimator to `path`, for `glassnet.load`; it then trains on bit-identically.

        An argument that is not data, such as `callback`, is omitted with a warning.
        """
        check_is_fitted(self)
        write_file(path, encode_model_file(self._file_kind, serialize_estimator(self)))

    def to_onnx(self, path: FilePath) -> None:
        """Write an ONNX graph to `path`. It requires the onnx package.

        The input `X` is (rows, features), in the dtype of `coefs_`. The output `prediction` equals
        `predict(X)`, and a classifier's `probabilities` equals `predict_proba(X)`.
        """
        from glassnet.estimators.onnx_export import export_estimator

        check_is_fitted(self)
        export_estimator(self, path)

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator that makes the same predictions.

        All hidden layers must have the same activation, and scikit-learn must have it. It has
        neither `layer_norm` nor `residual`.
        """
        return convert_to_sklearn(self)

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """Return a copy of scikit-learn's estimator `fitted`, which can be trained further."""
        return convert_from_sklearn(cls, fitted)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> None:
        X, y, sample_weight = load_collections(X, y, sample_weight)
        with _Rollback(self):
            self._declare_classes(classes, y)
            reset = "coefs_" not in vars(self)
            rows = self._prepare_fit(X, y, sample_weight, reset, incremental=True)
            if self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True")
            if reset:
                warn_about_unused_arguments(self, is_validated=False)
            solver: StochasticSolver | None = self.__dict__.pop("_cached_solver", None)
            if solver and solver.output_activation == self.out_activation_:
                objective = solver.objective
            else:
                solver = None
                parameters = self._parameters
                objective = self._create_objective(parameters, parameters.weights.dtype)
            row_weights = self._compute_row_weights(rows, incremental=True)
            data = objective.prepare_training_data(rows.x, rows.targets, row_weights)
            self._prepare_curves(has_validation=False, incremental=True)

        if not (solver and solver.try_repeat_epoch(data)):
            solver = StochasticSolver(self, objective, scorer=None)
            solver.partial_fit(data)
        self._cached_solver = solver

    def _prepare_fit(
        self, X: Any, y: Any, sample_weight: Any, reset: bool, incremental: bool
    ) -> LabeledRows:
        """Validate the arguments and the data, and prepare the weights and the solver state.

        reset: whether to start from new weights.
        incremental: whether the caller is `partial_fit`.
        """
        attributes = self.__dict__
        previous_arguments = attributes.get("_checked_arguments")
        self._checked_arguments = check_arguments(self, previous_arguments)
        if self._checked_arguments is not previous_arguments or not incremental:
            attributes.pop("_cached_solver", None)
            if reset:
                attributes.pop("_traced_functions", None)
            self._traced_functions = trace_functions(self)
        hidden_sizes = check_hidden_sizes(self.hidden_layer_sizes)
        if reset:
            self._record_label_format(y)
        x, y = check_x_y(self, X, y, reset, self._y_numeric)
        targets, output_count, output_activation = self._encode_targets(y, reset, incremental)
        sample_weight = check_sample_weight(sample_weight, len(y))

        sizes = (x.shape[1], *hidden_sizes, output_count)
        layer_options = select_hidden_options(sizes, bool(self.layer_norm), bool(self.residual))
        self.n_outputs_ = output_count
        self.n_layers_ = len(sizes)
        # As in scikit-learn, the user may replace the identity. Any other belongs to its loss.
        state = attributes.get("_solver_state")
        previous_activation = state.loss_activation if state else attributes.get("out_activation_")
        if reset or output_activation != "identity" or previous_activation == "exp":
            self.out_activation_ = output_activation
        elif self.out_activation_ == "softmax":
            raise InputError(
                'a regressor cannot train with out_activation_="softmax"; '
                "use a Network with a softmax layer, whose y may be rows of probabilities"
            )
        # An estimator from `from_sklearn` has weights, but no solver state.
        needs_solver_state = reset or "_solver_state" not in attributes
        if needs_solver_state:
            rng = check_random_state(self.random_state)
        if reset:
            self._reset_model(sizes, layer_options, x.dtype, rng)
        else:
            parameters = self._get_parameters()
            if parameters is not attributes.get("_parameters"):
                self._set_parameters(parameters)
        if self._parameters.sizes != sizes:
            raise InputError(
                f"X, y and hidden_layer_sizes require layer sizes {sizes}; "
                f"the weights have layer sizes {self._parameters.sizes}"
            )
        if self._parameters.layer_options != layer_options:
            raise InputError(
                "layer_norm and residual cannot change while training continues; "
                "call fit with warm_start=False to train a new network"
            )

        weights = self._parameters.weights
        if needs_solver_state:
            self._solver_state = SolverState.from_weights(weights, rng, self.early_stopping)
        elif self._solver_state.run.state.weights is not weights:
            self._solver_state = self._solver_state.copy_with_weights(weights)
        self._solver_state.loss_activation = output_activation
        return LabeledRows(x, y, targets, sample_weight)

    def _reset_model(
        self,
        sizes: tuple[int, ...],
        layer_options: tuple[LayerOptions, ...],
        dtype: DTypeLike,
        rng: np.random.RandomState,
    ) -> None:
        """Initialize the weights, and discard the curves of earlier fits."""
        if self.initial_weights is None:
            architecture = self._get_architecture(sizes, layer_options)
            parameters = Parameters.draw_glorot_uniform(architecture, rng, dtype)
        else:
            coefs, intercepts = self.initial_weights
            parameters = Parameters.from_arrays(coefs, intercepts, layer_options, dtype)
        self._set_parameters(parameters)
        for name in ("loss_curve_", "validation_scores_", "validation_loss_curve_", "t_", "alpha_"):
            self.__dict__.pop(name, None)

    @property
    def _needs_validation_split(self) -> bool:
        """Whether `fit` splits off validation rows if it is given none."""
        return self.early_stopping and self.solver != "lbfgs"

    def _select_validation_rows(
        self, rows: LabeledRows, x_val: Any, y_val: Any, sample_weight_val: Any
    ) -> tuple[Array | None, LabeledRows | None]:
        """Return the indices of the training rows (None for all), and any validation rows."""
        if x_val is not None and y_val is not None:
            x, y = check_x_y(self, x_val, y_val, reset=False, y_numeric=self._y_numeric)
            targets, _, _ = self._encode_targets(y, reset=False, incremental=True)
            return None, LabeledRows(x, y, targets, check_sample_weight(sample_weight_val, len(y)))
        if x_val is not None or y_val is not None or sample_weight_val is not None:
            raise InputError("X_val and y_val must be given together")
        if not self._needs_validation_split:
            return None, None
        train_indices, validation_indices = split_rows(
            row_count=len(rows.y),
            class_indices=self._get_strata(rows.targets),
            validation_fraction=self.validation_fraction,
            rng=self._solver_state.create_split_rng(),
        )
        return train_indices, rows.select_rows(validation_indices)

    def _prepare_curves(self, has_validation: bool, incremental: bool) -> None:
        """Create the attributes that the solver updates. Existing curves are continued."""
        attributes = self.__dict__
        self.n_iter_ = 0
        self.t_ = attributes.get("t_", 0)
        self.loss_ = attributes.get("loss_", nan)
        self.loss_curve_ = attributes.get("loss_curve_", [])
        if not incremental or attributes.get("best_loss_") is None:
            self.best_loss_ = None if self.early_stopping else inf
        self.validation_scores_ = attributes.get("validation_scores_")
        self.validation_loss_curve_ = attributes.get("validation_loss_curve_")
        if has_validation:
            self.validation_scores_ = self.validation_scores_ or []
            self.validation_loss_curve_ = self.validation_loss_curve_ or []
            self.best_validation_score_ = -inf
        elif self.validation_scores_ is None:
            self.best_validation_score_ = None


class _Rollback:
    """A context that restores an object's attributes if one of `error_types` is raised in it.

    This is a class because `contextlib.contextmanager` would slow `partial_fit` down.
    """

    def __init__(
        self, target: object, error_types: type[BaseException] | tuple[()] = BaseException
    ) -> None:
        self._attributes = vars(target)
        self._saved_attributes = self._attributes.copy()
        self._error_types = error_types

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, self._error_types):
            self._attributes.clear()
            self._attributes.update(self._saved_attributes)
