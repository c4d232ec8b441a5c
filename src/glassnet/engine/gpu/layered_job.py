"""A job of the layered design: several kernels per layer, replayed as a CUDA graph in training.

On the device each segment of the weight vector is padded with zeros to whole tiles, so that every
row is aligned. The gradients of the padding are zero, so it stays zero.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from glassnet.engine.gpu import device
from glassnet.engine.gpu.cublas import CublasLaunch
from glassnet.engine.gpu.device import Buffer
from glassnet.engine.gpu.generator.layered import (
    FusedKernel,
    generate_layered_program,
    get_padded_offsets,
)
from glassnet.engine.gpu.generator.statements import Operand, Product, get_variable
from glassnet.engine.gpu.job import Job
from glassnet.engine.gpu.kernels import updates
from glassnet.engine.gpu.launch import Arguments, Launch, Runnable, capture_graph
from glassnet.engine.gpu.spec import KernelSpec, Mode, Segment, list_segments, pad_width
from glassnet.engine.gpu.strategy import LayeredStrategy, choose_gradient_tile, uses_cublas
from glassnet.engine.interface import Dataset
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Operation, Tensor
from glassnet.utils.typing import Array

_HAS_GRAPHS = not device.IS_INTERPRETED
_STEPS_PER_GRAPH = 16
# Their first axis is the step. The kernels of a step get only its part.
_PER_STEP_BUFFERS = ("step_integers_ptr", "step_floats_ptr", "row_indices_ptr", "dropout_keys_ptr")


class LayeredJob(Job):
    """Each block of rows passes through all kernels. In training, a last one updates the rest."""

    def __init__(
        self,
        spec: KernelSpec,
        strategy: LayeredStrategy,
        weights: Array,
        dataset: Dataset,
        loss: LossConfig | None,
    ) -> None:
        segments = list_segments(spec.architecture)
        *offsets, self._weight_count = get_padded_offsets(segments)
        self._offsets = dict(zip(segments, offsets, strict=True))
        super().__init__(spec, weights, dataset, loss)
        self._strategy = strategy
        cublas_matrices = tuple(item for item in segments if uses_cublas(spec, strategy, item))
        self._program = generate_layered_program(
            spec, strategy.tile_rows, strategy.tile_size, cublas_matrices
        )
        self._graph: Any = None
        self._has_launched = False
        self.max_step_count = _STEPS_PER_GRAPH if strategy.block_count == 1 else 1

        arguments = self.arguments
        arguments["operand_weights_ptr"] = device.cast(arguments["weights_ptr"], spec.operand_dtype)
        arguments["weight_count"] = self._weight_count
        arguments["block_size"] = strategy.block_size
        for tensor in self._program.tensors:
            arguments[f"{get_variable(tensor)}_ptr"] = self._allocate_tensor(tensor)

        self._partial_counts = self._count_partial_gradients(cublas_matrices)
        gradient_offsets = self._allocate_gradients()
        self._slot_count = 0  # creating a launch reserves its slots of `totals`
        self._block_launches: list[Runnable] = []
        for item in self._program.schedule:
            if isinstance(item, FusedKernel):
                self._block_launches.append(self._create_kernel_launch(item))
            elif item.matrix in cublas_matrices:
                self._block_launches.append(self._create_cublas_launch(item))
            else:
                self._block_launches.append(self._create_gradient_launch(item))
        self._final_launches = []
        if spec.mode == Mode.TRAINING:
            arguments["update_weights"] = self._program.functions.update_weights
            self._final_launches.append(self._create_update_launch(gradient_offsets))
        step_count = self.max_step_count if spec.mode == Mode.TRAINING else 1
        shape = (step_count, self._slot_count, self.member_count)
        arguments["totals_ptr"] = device.allocate_uninitialized(shape, "float64")
        self._cost_launch = Launch(
            updates.record_costs, (self.member_count,), 4, {"slot_count": self._slot_count}
        )

    def upload_vectors(self, vectors: Array) -> Buffer:
        flat = device.upload_array(vectors)
        padded = device.allocate_zeros((*vectors.shape[:-1], self._weight_count), self.spec.dtype)
        for segment, offset in self._offsets.items():
            _view_padded(padded[..., offset:], segment).copy_(_view_flat(flat, segment))
        return padded

    def flatten_vectors(self, buffer: Buffer) -> Buffer:
        parts = {segment: buffer[..., offset:] for segment, offset in self._offsets.items()}
        return self._flatten_segments(parts)

    def download_gradients(self) -> Array:
        partial_sums = {item: self.arguments[f"d_{item.name}_ptr"] for item in self._offsets}
        gradients = {item: sums.sum(1) for item, sums in partial_sums.items()}
        return device.download_array(self._flatten_segments(gradients))

    def trace_tensors(self) -> dict[Tensor, Array]:
        """Pass all rows through the only member, and return its tensors: rows × width."""
        blocks: dict[Tensor, list[Array]] = {tensor: [] for tensor in self._program.tensors}
        for block_start in self._list_block_starts():
            for launch, arguments in self._bind_arguments(self._block_launches, 0, block_start):
                launch.run(arguments)
            for tensor, arrays in blocks.items():
                arrays.append(device.download_array(self._get_buffer(tensor)[0, :, : tensor.width]))
        row_count = self.arguments["row_count"]
        return {tensor: np.concatenate(arrays)[:row_count] for tensor, arrays in blocks.items()}

    def list_launches(self) -> list[tuple[Runnable, Arguments]]:
        launches = list(self._iterate_step(0))
        if self.spec.mode == Mode.TRAINING:
            launches.append((self._cost_launch, self.arguments))
        return launches

    def enqueue_steps(self) -> None:
        is_replayable = self.arguments["step_count"] == _STEPS_PER_GRAPH and self._has_launched
        if is_replayable and _HAS_GRAPHS:
            self._graph = self._graph or capture_graph(self._launch_steps)
            self._graph.replay()
        else:
            self._launch_steps()
            self._has_launched = True

    def _launch_steps(self) -> None:
        for step_index in range(self.arguments["step_count"]):
            for launch, arguments in self._iterate_step(step_index):
                launch.run(arguments)
        self._cost_launch.run(self.arguments)

    def _iterate_step(self, step_index: int) -> Iterator[tuple[Runnable, Arguments]]:
        for block_start in self._list_block_starts():
            yield from self._bind_arguments(self._block_launches, step_index, block_start)
        yield from self._bind_arguments(self._final_launches, step_index, 0)

    def _list_block_starts(self) -> range:
        return range(0, self._strategy.batch_capacity, self._strategy.block_size)

    def _bind_arguments(
        self, launches: Sequence[Runnable], step_index: int, block_start: int
    ) -> Iterator[tuple[Runnable, Arguments]]:
        """Yield each of `launches` with its arguments for one block of one step."""
        arguments: Arguments = self.arguments | {"block_start": block_start}
        if self.spec.mode == Mode.TRAINING:
            arguments |= {name: arguments[name][step_index] for name in _PER_STEP_BUFFERS}
        for launch in launches:
            if isinstance(launch, Launch) and "first_slot" in launch.own_arguments:
                totals = arguments["totals_ptr"][step_index, launch.own_arguments["first_slot"] :]
                yield launch, arguments | {"totals_ptr": totals}
            else:
                yield launch, arguments

    def _allocate_tensor(self, tensor: Tensor) -> Buffer:
        shape = (self.member_count, self._strategy.block_size)
        if tensor.is_per_row:
            return device.allocate_uninitialized((*shape, 1), self.spec.dtype)
        width = pad_width(tensor.width)
        return device.allocate_uninitialized((*shape, width), self.spec.operand_dtype)

    def _get_buffer(self, operand: Operand) -> Buffer:
        return self.arguments[f"{get_variable(operand)}_ptr"]

    def _reserve_slots(self, slot_count: int) -> Arguments:
        self._slot_count += slot_count
        return {"first_slot": self._slot_count - slot_count}

    def _create_kernel_launch(self, kernel: FusedKernel) -> Launch:
        row_tile_count = self._strategy.block_size // kernel.tile.rows
        column_tile_count = kernel.tile.count_column_tiles(pad_width(kernel.width))
        arguments = {}
        if kernel.computes_loss:
            arguments = self._reserve_slots(row_tile_count * column_tile_count)
        function = getattr(self._program.functions, kernel.name)
        grid = (self.member_count * column_tile_count, row_tile_count)
        return Launch(function, grid, kernel.tile.warp_count, arguments)

    def _create_cublas_launch(self, product: Product) -> CublasLaunch:
        matrix = product.matrix
        inputs = [self._get_buffer(tensor) for tensor in product.inputs]
        if product.operation == Operation.WEIGHT_GRADIENT:
            deltas, layer_inputs = inputs
            gradient = _view_matrix(self.arguments[f"d_{matrix.name}_ptr"][:, 0], matrix)
            return CublasLaunch(deltas.mT, layer_inputs, gradient, accumulates=True)
        weights = self.arguments["operand_weights_ptr"][:, self._offsets[matrix] :]
        weights = _view_matrix(weights, matrix)
        right = weights.mT if product.operation == Operation.LINEAR else weights
        return CublasLaunch(inputs[0], right, self._get_buffer(product.outputs[0]))

    def _create_gradient_launch(self, product: Product) -> Launch:
        matrix = product.matrix
        tile, shard_size = choose_gradient_tile(self.spec, self._strategy, matrix.padded_shape)
        shard_count = ceil(self._strategy.block_size / shard_size)
        tile_count = matrix.padded_size // (tile.rows * tile.columns)
        deltas, inputs = map(self._get_buffer, product.inputs)
        neuron_count, input_count = matrix.padded_shape
        arguments = {
            "deltas_ptr": deltas,
            "inputs_ptr": inputs,
            "NEURONS": neuron_count,
            "INPUTS": input_count,
            "TILE_NEURONS": tile.rows,
            "TILE_INPUTS": tile.columns,
            "TILE_DEPTH": tile.depth,
            "PRECISION": self.spec.precision,
        }
        if matrix not in self._partial_counts:
            kernel = updates.update_matrix
            arguments |= self._reserve_slots(tile_count) | {
                "offset": self._offsets[matrix],
                "layer_index": matrix.layer_index,
                "IS_PENALIZED": float(matrix.is_penalized),
            }
        else:
            kernel = updates.accumulate_weight_gradient
            gradient = self.arguments[f"d_{matrix.name}_ptr"]
            arguments |= {"shard_size": shard_size, "gradient_ptr": gradient}
        grid = (self.member_count * tile_count, shard_count)
        return Launch(kernel, grid, tile.warp_count, arguments)

    def _count_partial_gradients(self, cublas_matrices: tuple[Segment, ...]) -> dict[Segment, int]:
        """Return the number of partial sums of each gradient that is written to memory."""
        strategy = self._strategy
        counts: dict[Segment, int] = {}
        for item in self._program.schedule:
            for segment in (output for output in item.outputs if isinstance(output, Segment)):
                if isinstance(item, FusedKernel):
                    counts[segment] = strategy.block_size // item.tile.rows
                elif segment in cublas_matrices:
                    counts[segment] = 1
                else:
                    _, shard_size = choose_gradient_tile(self.spec, strategy, segment.padded_shape)
                    if self.spec.mode != Mode.TRAINING or shard_size < strategy.batch_capacity:
                        counts[segment] = ceil(strategy.block_size / shard_size)
        return counts

    def _allocate_gradients(self) -> dict[Segment, int]:
        """Allocate members × partial sums × padded size per segment; return their offsets."""
        shapes = {
            segment: (self.member_count, partial_count, segment.padded_size)
            for segment, partial_count in self._partial_counts.items()
        }
        sizes = [int(np.prod(shape)) for shape in shapes.values()]
        gradients = device.allocate_uninitialized((sum(sizes),), self.spec.dtype)
        self.arguments["gradients_ptr"] = gradients
        offsets = {}
        for (segment, shape), part in zip(shapes.items(), gradients.split(sizes), strict=True):
            self.arguments[f"d_{segment.name}_ptr"] = part.view(shape)
            offsets[segment] = part.storage_offset()
        return offsets

    def _create_update_launch(self, gradient_offsets: dict[Segment, int]) -> Launch:
        # Chunks with many partial sums take longest, so they start first.
        partial_counts = sorted(self._partial_counts.items(), key=lambda item: -item[1])
        chunks = [  # the fields are updates.CHUNK_FIELDS
            (
                self._offsets[segment] + start,
                min(updates.CHUNK_SIZE, segment.padded_size - start),
                gradient_offsets[segment] + start,
                partial_count,
                segment.padded_size,
                segment.layer_index,
                segment.is_penalized,
            )
            for segment, partial_count in partial_counts
            for start in range(0, segment.padded_size, updates.CHUNK_SIZE)
        ]
        arguments = self._reserve_slots(len(chunks)) | {
            "chunks_ptr": device.upload_array(np.array(chunks, np.int64)),
            "chunk_count": len(chunks),
        }
        return Launch(updates.update_chunks, (self.member_count * len(chunks),), 4, arguments)

    def _flatten_segments(self, parts: dict[Segment, Buffer]) -> Buffer:
        """Return flat weight vectors, from buffers whose last axis starts with a padded segment."""
        shape = (*next(iter(parts.values())).shape[:-1], self.spec.architecture.weight_count)
        flat = device.allocate_uninitialized(shape, self.spec.dtype)
        for segment, part in parts.items():
            _view_flat(flat, segment).copy_(_view_padded(part, segment))
        return flat


def _view_flat(vectors: Buffer, segment: Segment) -> Buffer:
    """Return `segment` of flat weight `vectors` (… × M), as … × neurons × columns."""
    shape = (*vectors.shape[:-1], *segment.shape)
    strides = (*vectors.stride()[:-1], segment.neuron_stride, 1)
    return vectors.as_strided(shape, strides, segment.offset)


def _view_padded(part: Buffer, segment: Segment) -> Buffer:
    """Like `_view_flat`, for a buffer whose last axis starts with the padded `segment`."""
    neuron_count, column_count = segment.shape
    return _view_matrix(part, segment)[..., :neuron_count, :column_count]


def _view_matrix(part: Buffer, segment: Segment) -> Buffer:
    """Like `_view_padded`, with the padding."""
    return part[..., : segment.padded_size].unflatten(-1, segment.padded_shape)
