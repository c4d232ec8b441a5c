"""Predicts one row with several populations in one call, from a transposed copy of their weights.

Shapes: P members, M weights per member, O output neurons, V lanes in a vector.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from glassnet.engine.cpu import arguments
from glassnet.engine.cpu.kernels import single_row as kernels
from glassnet.engine.cpu.kernels.elementwise import ElementwiseLayout
from glassnet.engine.cpu.linking import link_activation
from glassnet.engine.cpu.workspace_layout import STAGE_DTYPE, count_vector_lanes
from glassnet.nn.activations import SOFTMAX
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS
from glassnet.nn.layers import LayerOptions
from glassnet.utils.integers import round_up
from glassnet.utils.typing import Array


def supports_architecture(architecture: Architecture) -> bool:
    """Return whether `SingleRowForward` has every stage of `architecture`."""
    return set(architecture.layer_options) == {LayerOptions()}


class SingleRowForward:
    """Computes what `forward` does for one row, for fixed weights. It is valid in one process.

    populations: pairs of an architecture and its weights (P × M). All have the same dtype, data
        columns and output layer.
    """

    def __init__(self, populations: Sequence[tuple[Architecture, Array]]) -> None:
        architecture, weights = populations[0]
        self._dtype = weights.dtype
        self._lane_count = count_vector_lanes(self._dtype)
        self._column_count = architecture.column_count
        self._stages: list[Array] = []
        self._column_indices: list[int] = []
        self._weight_blocks: list[Array] = []
        self._weight_count = 0
        self._size = 0

        self._reserve_buffer(self._column_count)
        layout = ElementwiseLayout(
            neuron_stride=self._lane_count, log_sum_exp_offset=self._reserve_buffer(1)
        )
        output_stride = self._lane_count if architecture.activations[-1] == SOFTMAX else 1
        output_size = round_up(output_stride * architecture.sizes[-1], self._lane_count)
        member_count = sum(len(weights) for _, weights in populations)
        outputs_offset = self._reserve_buffer(member_count * output_size)
        output_offsets = outputs_offset + output_size * np.arange(member_count)
        self._output_indices = np.add.outer(
            output_offsets[:, None], output_stride * np.arange(architecture.sizes[-1])
        )
        remaining_offsets = iter(output_offsets.tolist())
        for architecture, weights in populations:
            self._add_population(architecture, weights, [next(remaining_offsets) for _ in weights])
        self._job_fields = (
            layout,
            np.array(self._stages),
            np.array(self._column_indices, np.int64),
            self._concatenate_weights(),
        )

    def compute_outputs(self, x: Array) -> Array:
        """Return the outputs of all members (ΣP × 1 × O) for `x` (1 × columns)."""
        assert x.shape == (1, self._column_count)
        workspace = arguments.allocate_uninitialized(self._size, self._dtype)
        workspace[: self._column_count] = x[0]
        job = kernels.SingleRowJob(*self._job_fields, workspace)
        kernels.run_single_row.compile_for(job)(job, 0)
        return workspace[self._output_indices]

    def _add_population(
        self, architecture: Architecture, weights: Array, output_offsets: list[int]
    ) -> None:
        embeddings = architecture.embeddings
        sizes = architecture.sizes
        x = 0  # like `layer_inputs` and `z`, an offset in the workspace
        if embeddings:
            x = self._reserve_buffer(len(embeddings))
            offset = len(self._column_indices)
            self._add_stage(kernels.GATHER, 0, x, input_count=sizes[0], weights_offset=offset)
            self._column_indices += [embedding.column_index for embedding in embeddings]
        layer_inputs = self._reserve_buffer(max(sizes))
        z = self._reserve_buffer(max(*sizes, sizes[-1] * self._lane_count))
        for member_weights, output_offset in zip(weights, output_offsets, strict=True):
            self._add_embeddings(architecture, member_weights, x, layer_inputs)
            inputs = layer_inputs if embeddings else x
            for index, matrix in enumerate(architecture.get_matrices(member_weights)):
                activation = architecture.activations[index]
                neuron_count = len(matrix)
                self._add_stage(
                    kernels.LINEAR,
                    inputs,
                    z,
                    input_count=sizes[index],
                    neuron_count=neuron_count,
                    weights_offset=self._add_weights(matrix),
                )
                inputs = output_offset if index == len(sizes) - 2 else layer_inputs
                if activation == SOFTMAX:
                    self._add_stage(kernels.SOFTMAX, z, inputs, neuron_count=neuron_count)
                else:
                    self._add_stage(
                        kernels.ACTIVATE,
                        z,
                        inputs,
                        input_count=neuron_count,
                        neuron_count=1,
                        formula_id=link_activation(activation, self._dtype),
                    )

    def _add_embeddings(
        self, architecture: Architecture, weights: Array, x_offset: int, values_offset: int
    ) -> None:
        """Add one stage per run of embeddings of the same kind."""
        start = 0
        for kind, run in groupby(architecture.embeddings, lambda embedding: embedding.kind):
            category_indices = [embedding.category_index for embedding in run]
            end = start + len(category_indices)
            parameters = architecture.get_embedding_parameters(weights)[start:end]
            self._add_stage(
                kernels.EMBED,
                x_offset + start,
                values_offset + start,
                input_count=end - start,
                formula_id=list(EMBEDDINGS).index(kind),
                weights_offset=self._add_weights(np.column_stack([category_indices, parameters])),
            )
            start = end

    def _reserve_buffer(self, count: int) -> int:
        """Reserve `count` elements of the workspace, and a vector more; return their offset."""
        offset = self._size
        self._size += round_up(count, self._lane_count) + self._lane_count
        return offset

    def _add_stage(self, operation: int, inputs: int, outputs: int, **fields: Any) -> None:
        stage = np.zeros((), STAGE_DTYPE)
        fields |= {"operation": operation, "inputs": inputs, "outputs": outputs}
        for name, value in fields.items():
            stage[name] = value
        self._stages.append(stage)

    def _add_weights(self, matrix: Array) -> int:
        """Store `matrix` (rows × columns) as (rows / V) × columns × V; return its offset."""
        padded = np.zeros((round_up(len(matrix), self._lane_count), matrix.shape[1]), self._dtype)
        padded[: len(matrix)] = matrix
        blocks = padded.reshape(-1, self._lane_count, matrix.shape[1]).transpose(0, 2, 1)
        self._weight_blocks.append(blocks.ravel())
        self._weight_count += padded.size
        return self._weight_count - padded.size

    def _concatenate_weights(self) -> Array:
        """Return all blocks in one array that starts at a cache line boundary."""
        buffer = arguments.allocate_uninitialized(self._weight_count, self._dtype)
        weights = arguments.align_to_cache_line(buffer)[: self._weight_count]
        np.concatenate(self._weight_blocks, out=weights)
        self._weight_blocks.clear()
        return weights
