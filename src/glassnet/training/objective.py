"""The cost that training minimizes: the engine's summed loss, averaged and with penalties."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glassnet.cluster.executor import Executor
from glassnet.cluster.partitions import get_partitions, is_dask
from glassnet.engine import get_engine
from glassnet.engine.interface import Dataset, Engine, SparseRows, Trace
from glassnet.errors import InputError
from glassnet.nn.architecture import Architecture
from glassnet.nn.formula import Formula
from glassnet.nn.losses import LossConfig, compute_penalty, get_loss
from glassnet.nn.stages import Tensor
from glassnet.training.blocks import BlockDataset, TrainingData
from glassnet.training.datasets import (
    check_dataset,
    check_finite_inputs,
    check_inputs,
    check_total_weight,
)
from glassnet.utils.typing import Array


@dataclass(frozen=True)
class Objective:
    """Everything about a network except its weights, which methods take as (P, M)."""

    architecture: Architecture
    dtype: np.dtype[Any]
    loss: LossConfig
    sums_loss: bool = False  # over the rows, instead of averaging it
    l1: float = 0.0
    l2: Any = 0.0  # a scalar, or one per member
    thread_count: int | None = None  # None for all cores
    device: str = "cpu"
    precision: str = "float32"  # requested for training

    @property
    def engine(self) -> Engine:
        return get_engine(self.device)

    @property
    def formula_names(self) -> list[str]:
        """The names of the user's own activations and loss."""
        keys = (*self.architecture.activations, self.loss.custom_formula)
        return list(dict.fromkeys(key.name for key in keys if isinstance(key, Formula)))

    def prepare_inputs(self, x: ArrayLike) -> Array | SparseRows:
        """Validate `x`, and return it as (rows, inputs) in `dtype`."""
        return check_finite_inputs(check_inputs(self.architecture, self.dtype, x))

    def prepare_training_data(
        self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None
    ) -> Dataset:
        """Validate the data, but do not scan `x` for NaN: the loop detects one from the cost."""
        data = check_dataset(self.architecture, self.dtype, x, y, row_weights)
        assert data.y is not None
        loss = get_loss(self.loss)
        if loss.target_range[0] > -inf and (is_invalid := loss.is_outside_domain(data.y)).any():
            row, column = np.argwhere(is_invalid)[0]
            raise InputError(
                f"{self.loss.name} needs y {loss.describe_domain()}; "
                f"got {data.y[row, column]:g} in row {row}, column {column}"
            )
        return self.engine.move_to_device(data)

    def prepare_dataset(
        self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None
    ) -> Dataset:
        """Validate the data completely."""
        data = self.prepare_training_data(x, y, row_weights)
        check_finite_inputs(data.x)
        check_total_weight(data.get_total_weight())
        return data

    def prepare_dataset_or_blocks(
        self, executor: Executor, x: Any, y: Any, row_weights: Any = None
    ) -> TrainingData:
        """Like `prepare_dataset`, but Dask collections become blocks on `executor`."""
        if not is_dask(x):
            return self.prepare_dataset(x, y, row_weights)
        partitions = get_partitions(executor, x, y, row_weights)
        blocks = [executor.submit(self.prepare_block, *partition) for partition in partitions]
        return BlockDataset.from_futures(executor, blocks)

    def prepare_block(self, x: Any, y: Any, row_weights: Any = None) -> Dataset | None:
        """Validate one partition, whose weights may all be zero. Return None if it is empty."""
        if not np.shape(x)[0]:
            return None
        data = self.prepare_training_data(x, y, row_weights)
        check_finite_inputs(data.x)
        return data

    def compute_outputs(self, weights: Array, x: ArrayLike) -> Array:
        """Validate `x`, and return the outputs: (P, rows, outputs)."""
        return self.forward(weights, self.prepare_inputs(x))

    def forward(self, weights: Array, x: Array | SparseRows) -> Array:
        """Return the outputs (P, rows, outputs) for an `x` that is already prepared."""
        return self.engine.forward(self.architecture, weights, x, self.thread_count)

    def trace_tensors(self, weights: Array, data: Dataset) -> dict[Tensor, Array]:
        """Return the stages' outputs (rows, width) for one member's `weights` (M,)."""
        return self.engine.trace_tensors(self.architecture, self.loss, weights, data)

    def trace_layers(self, weights: Array, data: Dataset) -> list[Trace]:
        """Return each layer's intermediate values for one member's `weights` (M,)."""
        arrays = self.trace_tensors(weights, data)
        return [
            Trace(arrays[layer.sums], arrays[layer.outputs], arrays.get(layer.deltas))
            for layer in self.architecture.stages.layers
        ]

    def compute_totals(
        self, weights: Array, data: TrainingData, with_gradients: bool = True
    ) -> tuple[Array, ...]:
        """Return the losses summed over the rows (P,) and, if requested, their gradients (P, M)."""
        if isinstance(data, BlockDataset):
            task = partial(self.compute_totals, weights, with_gradients=with_gradients)
            return data.sum_over_blocks(task)
        arguments = (self.architecture, self.loss, weights, data, self.thread_count)
        if with_gradients:
            return self.engine.compute_gradients(*arguments)
        return (self.engine.compute_losses(*arguments),)

    def compute_losses(self, weights: Array, data: TrainingData) -> Array:
        """Return the summed or averaged losses (P,), without penalties."""
        (totals,) = self.compute_totals(weights, data, with_gradients=False)
        return totals if self.sums_loss else totals / data.get_total_weight()

    def compute_costs(self, weights: Array, data: TrainingData) -> Array:
        """Return the losses plus penalties: (P,)."""
        losses = self.compute_losses(weights, data)
        if not (self.l1 or np.any(self.l2)):
            return losses
        penalties, _ = self._compute_penalties(weights)
        return np.asarray(losses + penalties)

    def compute_costs_and_gradients(
        self, weights: Array, data: TrainingData
    ) -> tuple[Array, Array]:
        """Return the costs (P,) and their gradients (P, M)."""
        totals, gradients = self.compute_totals(weights, data)
        scale = 1 if self.sums_loss else 1 / data.get_total_weight()
        penalties, penalty_gradients = self._compute_penalties(weights)
        return totals * scale + penalties, gradients * scale + penalty_gradients

    def _compute_penalties(self, weights: Array) -> tuple[Array, Array]:
        l1 = self.dtype.type(self.l1)
        l2 = np.asarray(self.l2, self.dtype).reshape(-1, 1)
        penalties, gradients = compute_penalty(weights * self.architecture.penalty_mask, l1, l2, np)
        return penalties.sum(axis=1, dtype=float), gradients
