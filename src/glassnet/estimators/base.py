"""The base classes of the estimators, and the state that an MLP estimator holds.

`BaseMLP` predicts, but does not train. The solvers, the validation scorer and the Dask code
operate on it, and `fitting.TrainableMLP` combines them into `fit`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from glassnet.cluster.partitions import supports_dask
from glassnet.engine import get_engine
from glassnet.engine.cpu import host
from glassnet.engine.interface import TrainingState
from glassnet.errors import InputError
from glassnet.estimators.formulas import FORMULA_ARGUMENTS, TracedFunctions, get_traced_argument
from glassnet.estimators.parameters import Parameters
from glassnet.estimators.validation import ENGINE_ACTIVATIONS, check_hidden_activations, check_x
from glassnet.nn.activations import ActivationKey
from glassnet.nn.architecture import Architecture
from glassnet.nn.layers import LayerOptions
from glassnet.nn.losses import LossConfig
from glassnet.training.datasets import check_inputs
from glassnet.training.history import History
from glassnet.training.loop import TrainingRun
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

_MAX_SNAPSHOT_BYTES = 2 << 20  # of earlier weights, kept for `inspect`
_SCALE_SAMPLE_SIZE = 1000
# Not pickled:
_TRANSIENT_ATTRIBUTES = ("_parameters", "_checked_arguments", "_cached_solver", "_traced_functions")
_AUTO_REQUESTED_METADATA = {"sample_weight", "X_val", "y_val", "sample_weight_val"}


class AutoRequestMixin:
    """Requests weights and validation rows from metadata routers, as scikit-learn's classes do."""

    def get_metadata_routing(self) -> Any:
        """Return the estimator's `MetadataRequest`, including its automatic requests."""
        requests = super().get_metadata_routing()  # type: ignore[misc]
        for method in (requests.fit, requests.partial_fit, requests.score):
            method.add_auto_request(*_AUTO_REQUESTED_METADATA.intersection(method.requests))
        return requests


class LabeledRows(NamedTuple):
    """Validated training or validation data."""

    x: Any  # (rows, features), an array or a sparse matrix
    y: Array  # the caller's labels or values
    targets: Array  # `y`, encoded for the network
    sample_weight: Array | None

    def select_rows(self, indices: Array) -> "LabeledRows":
        """Return the rows at `indices`."""
        return LabeledRows(
            x=self.x[indices],
            y=self.y[indices],
            targets=self.targets[indices],
            sample_weight=None if self.sample_weight is None else self.sample_weight[indices],
        )


@dataclass
class SolverState:
    """What a warm start or `partial_fit` continues from, besides the weights."""

    run: TrainingRun
    seeds: Array  # (1,), for shuffling and dropout
    split_rng: np.random.RandomState | None = None  # its state before the first validation split
    learning_rate_divisor: float = 1.0  # for learning_rate="adaptive"
    # Totals over the `partial_fit` calls since the last `fit`:
    total_sample_weight: float = 0.0
    total_row_count: int = 0
    loss_activation: str = "identity"  # the output activation that the latest loss required
    # Of the last `fit`:
    training_row_count: int = 0
    data_scales: tuple[float, ...] = (0.0, 0.0)  # of x and of the targets

    @classmethod
    def from_weights(cls, weights: Array, rng: np.random.RandomState, will_split: bool) -> Self:
        """Return the initial state for `weights` (1, M), with a seed drawn from `rng`.

        will_split: whether validation rows will be split off, which requires a copy of `rng`.
        """
        split_rng = copy.deepcopy(rng) if will_split else None
        seeds = np.array([rng.randint(2**31 - 1)], np.uint64)
        return cls(_create_run(weights), seeds, split_rng)

    def copy_with_weights(self, weights: Array) -> Self:
        """Return a copy that trains `weights` (1, M), which were unpickled or set by the user."""
        state = copy.deepcopy(self)
        old_weights = self.run.state.weights
        if (old_weights.shape, old_weights.dtype) == (weights.shape, weights.dtype):
            state.run.state.weights = weights
        else:
            state.run = _create_run(weights)
        return state

    def record_data_scales(self, rows: LabeledRows) -> None:
        """Store the mean magnitudes of `rows`, and restart the optimizer if one has halved.

        Moments from data of a larger scale would stall Adam for thousands of steps.
        """
        sample = slice(None, None, 1 + len(rows.y) // _SCALE_SAMPLE_SIZE)
        scales = tuple(float(abs(array[sample]).mean()) for array in (rows.x, rows.targets))
        if any(new < old / 2 for new, old in zip(scales, self.data_scales, strict=True)):
            self.run.state.reset_moments(slice(None))
        self.data_scales = scales

    def copy_without_snapshots(self) -> Self:
        """Return a shallow copy without weight snapshots, which would multiply a pickle's size."""
        run = replace(self.run, history=self.run.history.copy_without_snapshots())
        return replace(self, run=run)

    def create_split_rng(self) -> np.random.RandomState:
        """Return the same state on every call, so a warm start never validates on trained rows."""
        return copy.deepcopy(self.split_rng) or np.random.RandomState(int(self.seeds[0]))


def _create_run(weights: Array) -> TrainingRun:
    history = History(member_count=None, snapshot_bytes=_MAX_SNAPSHOT_BYTES)
    return TrainingRun(TrainingState.from_weights(weights), history)


@dataclass(kw_only=True, eq=False, repr=False)
class _MLPArguments:
    """The keyword-only arguments that `MLPClassifier` and `MLPRegressor` have in common."""

    # scikit-learn's:
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 0.0001
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    # glassnet's:
    layer_norm: bool = False
    residual: bool = False
    dropout: float = 0.0
    weight_decay: float = 0.0
    scoring: Any = None
    initial_weights: Any = None
    callback: Callable[[Any], object] | None = None
    max_time: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    precision: str = "float32"


class BaseMLP(_MLPArguments, AutoRequestMixin, BaseEstimator, ABC):
    """The arguments, fitted attributes and forward pass of an MLP estimator."""

    _sklearn_class: ClassVar[Any]  # the class that this one replaces
    _y_numeric: ClassVar[bool]
    _file_kind: ClassVar[str]

    # Positional arguments, which the subclasses declare in scikit-learn's order:
    hidden_layer_sizes: Any
    activation: Any

    coefs_: list[Array]
    out_activation_: str
    intercepts_: list[Array]
    loss_curve_: list[float]
    training_precision_: str | None
    best_loss_: Any  # None with early stopping
    # None without validation rows:
    best_validation_score_: Any
    validation_scores_: Any
    validation_loss_curve_: Any

    _parameters: Parameters
    _solver_state: SolverState
    _traced_functions: TracedFunctions

    @abstractmethod
    def _encode_targets(self, y: Array, reset: bool, incremental: bool) -> tuple[Array, int, str]:
        """Return the network's targets for `y`, and the output layer's size and activation.

        reset: whether to discard the known classes.
        incremental: whether `y` is only a part of the data, and so may lack some classes.
        """

    @abstractmethod
    def _get_loss_config(self) -> LossConfig:
        """Return the loss that training minimizes."""

    @abstractmethod
    def _score_outputs(self, outputs: Array, targets: Array, sample_weight: Array | None) -> float:
        """Return what `score` would for `outputs` (rows, outputs), without validating anything."""

    def _compute_row_weights(
        self, rows: LabeledRows, incremental: bool, training_rows: LabeledRows | None = None
    ) -> Array | None:
        """Return each row's weight in the loss (rows,), or None if all are 1.

        training_rows: those that determine the class weights; by default `rows`.
        """
        return rows.sample_weight

    @supports_dask
    def hidden_outputs(self, X: Any, layer: int = -1) -> Array:
        """Return the activations of one hidden layer: (rows, hidden_layer_sizes[layer]).

        X: (rows, features).
        layer: an index into `hidden_layer_sizes`, which may be negative.
        """
        check_is_fitted(self)
        hidden_layer_count = len(self.coefs_) - 1
        if not -hidden_layer_count <= layer < hidden_layer_count:
            raise InputError(
                f"layer must be the index of one of the {hidden_layer_count} hidden layer(s); "
                f"got {layer}"
            )
        return self._compute_outputs(X, layer_count=layer % hidden_layer_count + 1)

    def _compute_outputs(self, X: Any, layer_count: int | None = None) -> Array:
        """Return the activations (rows, neurons) after `layer_count` layers; by default all."""
        if "coefs_" not in vars(self):  # cheaper than `check_is_fitted`, which then raises
            check_is_fitted(self)
        x = check_x(self, X)
        parameters = self._get_parameters()
        architecture = self._get_architecture(parameters.sizes, parameters.layer_options)
        weights = parameters.weights
        if layer_count:
            architecture = architecture.slice_layers(0, layer_count)
            weights = weights[:, : architecture.weight_count]
        if x.dtype.itemsize > weights.itemsize:
            weights = weights.astype(float)
        if (
            type(x) is not np.ndarray
            or x.dtype != weights.dtype
            or x.shape[1] != parameters.sizes[0]
        ):
            x = check_inputs(architecture, weights.dtype, x)
        engine = get_engine(self.device)
        outputs: Array = engine.forward(architecture, weights, x, self._get_thread_count())[0]
        return outputs

    def _get_parameters(self) -> Parameters:
        """Return `_parameters`, or a new copy if the user replaced an array of weights."""
        parameters: Parameters | None = vars(self).get("_parameters")
        if parameters and parameters.has_views(self):
            return parameters
        return Parameters.from_estimator(self)

    def _set_parameters(self, parameters: Parameters) -> None:
        if previous := vars(self).get("_parameters"):
            for name in previous.attributes:
                self.__dict__.pop(name, None)
        self._parameters = parameters
        self._layer_options = parameters.layer_options
        self.__dict__.update((name, list(views)) for name, views in parameters.attributes.items())
        self.coefs_ = list(parameters.coefs)
        self.intercepts_ = list(parameters.intercepts)
        self.__dict__.pop("_cached_solver", None)  # it trains the previous weights

    def _get_architecture(
        self, sizes: tuple[int, ...], layer_options: tuple[LayerOptions, ...]
    ) -> Architecture:
        activation = self.activation
        if not isinstance(activation, str):
            traced = get_traced_argument(self, "activation")
            activation = traced if callable(traced) else tuple(traced)
        return _build_architecture(sizes, layer_options, activation, self.out_activation_)

    def _get_thread_count(self) -> int | None:
        n_jobs = self.n_jobs
        if n_jobs is None or n_jobs > 0:
            return n_jobs
        return max(1, host.CORE_COUNT + 1 + n_jobs)

    def _create_objective(self, parameters: Parameters, dtype: DTypeLike) -> Objective:
        """Return the objective without the L2 penalty, which each solver scales differently."""
        return Objective(
            architecture=self._get_architecture(parameters.sizes, parameters.layer_options),
            dtype=np.dtype(dtype),
            loss=self._get_loss_config(),
            thread_count=self._get_thread_count(),
            device=self.device,
            precision=self.precision,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value
            for name, value in super().__getstate__().items()
            if name not in _TRANSIENT_ATTRIBUTES
        }
        if vars(self).get("_traced_functions"):
            state |= {
                name: get_traced_argument(self, name) for name in FORMULA_ARGUMENTS if name in state
            }
        if "_solver_state" in state:
            state["_solver_state"] = self._solver_state.copy_without_snapshots()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "coefs_" in state:  # pickling turns the views into separate arrays
            self._set_parameters(Parameters.from_estimator(self))


@lru_cache(maxsize=8)
def _build_architecture(
    sizes: tuple[int, ...],
    layer_options: tuple[LayerOptions, ...],
    activation: ActivationKey | tuple[ActivationKey, ...],
    output_activation: str,
) -> Architecture:
    """Return one object for repeated calls, because an Architecture caches its layout."""
    hidden_activations = check_hidden_activations(activation, len(sizes) - 2)
    output_activation = ENGINE_ACTIVATIONS.get(output_activation, output_activation)
    return Architecture(sizes, (*hidden_activations, output_activation), (), layer_options)
