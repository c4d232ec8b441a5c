"""A job: the buffers and kernel launches of one operation on a population.

Shapes: P is the number of members, and M the number of weights per member.
"""

from abc import ABC, abstractmethod
from math import ceil

import numpy as np

from glassnet.engine.gpu import device
from glassnet.engine.gpu.device import Buffer
from glassnet.engine.gpu.generator.on_chip import load_on_chip_kernel
from glassnet.engine.gpu.launch import Arguments, Launch, Runnable, compile_kernels
from glassnet.engine.gpu.spec import KernelSpec, Mode
from glassnet.engine.gpu.strategy import MULTIPROCESSOR_COUNT, OnChipStrategy
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.nn.embeddings import EMBEDDINGS
from glassnet.nn.losses import LossConfig
from glassnet.utils.typing import Array

_MAX_ROW_COUNT = 2_000_000_000  # row indices, with padding, are int32
_MAX_THREAD_REGISTERS = 255
_WARPS_PER_MULTIPROCESSOR = 16  # enough to hide the latency of memory


class Job(ABC):
    """Uploads `weights` (P × M) and `dataset`. A subclass implements one design."""

    max_step_count: int  # the training steps that `enqueue_steps` should get at once

    def __init__(
        self, spec: KernelSpec, weights: Array, dataset: Dataset, loss: LossConfig | None
    ) -> None:
        architecture = spec.architecture
        # The kernels do no bounds checking, so a wrong shape or dtype must stop here.
        assert weights.shape[1] == architecture.weight_count
        assert dataset.x.shape[1] == architecture.column_count
        assert all(array is None or array.dtype == weights.dtype for array in dataset)
        if dataset.row_count > _MAX_ROW_COUNT:
            raise InputError(
                f"the GPU takes at most {_MAX_ROW_COUNT:,} rows at once; got {dataset.row_count:,}"
            )

        self.spec = spec
        self.member_count = len(weights)
        self.arguments: Arguments = {
            **device.move_to_device(dataset).buffers,
            "weights_ptr": self.upload_vectors(weights),
            "member_count": self.member_count,
            "row_count": dataset.row_count,
        }
        if spec.loss and loss:
            parameters = loss.get_parameters(architecture.sizes[-1]).astype(spec.dtype)
            self.arguments["loss_parameter_ptr"] = device.upload_array(parameters)
        if architecture.embeddings:
            kind_ids = {kind: index for index, kind in enumerate(EMBEDDINGS)}
            records = [(kind_ids[kind], *indices) for kind, *indices in architecture.embeddings]
            self.arguments["embeddings_ptr"] = device.upload_array(np.array(records, np.int32))
        if spec.mode == Mode.OUTPUTS:
            shape = (self.member_count, dataset.row_count, architecture.sizes[-1])
            self.arguments["outputs_ptr"] = device.allocate_uninitialized(shape, spec.dtype)

    def upload_vectors(self, vectors: Array) -> Buffer:
        """Copy weight vectors (… × M) to the device, in the layout that the kernels read."""
        return device.upload_array(vectors)

    def flatten_vectors(self, buffer: Buffer) -> Buffer:
        """Return a result of `upload_vectors` in the host's layout."""
        return buffer

    def evaluate(self) -> None:
        """Pass all rows through the members."""
        launches = self.list_launches()
        compile_kernels(launches)
        for launch, arguments in launches:
            launch.run(arguments)

    def download_losses(self) -> Array:
        """Return each member's summed loss (P), after `evaluate`."""
        totals = self.arguments["totals_ptr"].view(-1, self.member_count)
        return device.download_array(totals.sum(0))

    @abstractmethod
    def download_gradients(self) -> Array:
        """Return the gradients (P × M), after `evaluate`."""

    @abstractmethod
    def list_launches(self) -> list[tuple[Runnable, Arguments]]:
        """Return the launches of an evaluation, or those that `enqueue_steps` needs."""

    @abstractmethod
    def enqueue_steps(self) -> None:
        """Launch the `arguments["step_count"]` planned steps, without waiting for them."""


class OnChipJob(Job):
    """A single launch evaluates all rows, or runs all planned steps."""

    max_step_count = 1 << 14

    def __init__(
        self,
        spec: KernelSpec,
        strategy: OnChipStrategy,
        weights: Array,
        dataset: Dataset,
        loss: LossConfig | None,
    ) -> None:
        super().__init__(spec, weights, dataset, loss)
        tile_count = strategy.batch_capacity // strategy.tile_rows
        shard_count = 1
        if spec.mode != Mode.TRAINING:
            program_count = MULTIPROCESSOR_COUNT * _WARPS_PER_MULTIPROCESSOR // strategy.warp_count
            shard_count = min(tile_count, ceil(program_count / self.member_count))
        if spec.mode in (Mode.LOSSES, Mode.GRADIENTS):
            shape = (shard_count, self.member_count)
            self.arguments["totals_ptr"] = device.allocate_uninitialized(shape, "float64")
        if spec.mode == Mode.GRADIENTS:
            gradients = device.allocate_uninitialized((shard_count, *weights.shape), spec.dtype)
            self.arguments["gradients_ptr"] = gradients

        has_row_loop = spec.mode != Mode.TRAINING or tile_count > 1
        kernel = load_on_chip_kernel(spec, strategy.tile_rows, has_row_loop)
        grid = (self.member_count, shard_count)
        # Left to itself, the assembler may halve the registers of a kernel that spills.
        max_registers = _MAX_THREAD_REGISTERS if spec.mode == Mode.TRAINING else None
        self._launch = Launch(kernel, grid, strategy.warp_count, {}, max_registers)

    def download_gradients(self) -> Array:
        return device.download_array(self.arguments["gradients_ptr"].sum(0))

    def list_launches(self) -> list[tuple[Runnable, Arguments]]:
        return [(self._launch, self.arguments)]

    def enqueue_steps(self) -> None:
        self._launch.run(self.arguments)
