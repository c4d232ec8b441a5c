"""The first layer's two matrix products, for CSR inputs that are nearly all zero.

Shapes, as in `backprop.py`: X is I × B, W and G are O × I, and Z and Δ are O × B.

A job with gradients touches all weights anyway, so it works on a copy in which this layer's W and G
are transposed (`layout.is_transposed`). A nonzero input then selects O adjacent weights, which fill
whole vectors. Prediction reads the caller's W in place, one scalar at a time.
"""

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.kernels.gather import KernelDataset
from glassnet.engine.cpu.kernels.workspace import copy_strided, fill_vectors, get_row_indices
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    get_vector_width,
    load,
    prefetch_for_read,
    store,
)
from glassnet.engine.cpu.workspace_layout import StageLayout, WorkspaceLayout

_PREFETCH_DISTANCE = 5  # in nonzero inputs of a data row


@kernel
def compute_pre_activations(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    weights: Pointer,
    row_count: int,
) -> None:
    """Compute Z = W X, where X is the rows of `dataset` at `get_row_indices`."""
    row_indices = get_row_indices(layout, workspace)
    z = workspace + stage.outputs[0]
    # Neurons are the outer loop, so that only a few rows of W compete for the cache.
    last_neuron = stage.neuron_count - 1
    # Four neurons at a time: each sum is a dependency chain, and four chains hide the latency.
    # Past the end of the layer, the last neuron is computed again.
    for neuron0 in range(0, stage.neuron_count, 4):
        neuron1 = min(neuron0 + 1, last_neuron)
        neuron2 = min(neuron0 + 2, last_neuron)
        neuron3 = min(neuron0 + 3, last_neuron)
        w0 = weights + neuron0 * stage.weights_stride
        w1 = weights + neuron1 * stage.weights_stride
        w2 = weights + neuron2 * stage.weights_stride
        w3 = weights + neuron3 * stage.weights_stride
        for row in range(row_count):
            z0 = w0[0]  # the biases
            z1 = w1[0]
            z2 = w2[0]
            z3 = w3[0]
            row_index = row_indices[row]
            for i in range(dataset.row_offsets[row_index], dataset.row_offsets[row_index + 1]):
                input_index = 1 + dataset.column_indices[i]
                x = dataset.x[i]
                z0 += w0[input_index] * x
                z1 += w1[input_index] * x
                z2 += w2[input_index] * x
                z3 += w3[input_index] * x
            z[neuron0 * layout.neuron_stride + row] = z0
            z[neuron1 * layout.neuron_stride + row] = z1
            z[neuron2 * layout.neuron_stride + row] = z2
            z[neuron3 * layout.neuron_stride + row] = z3


@kernel
def compute_pre_activations_transposed(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    weights: Pointer,
    row_count: int,
) -> None:
    """Compute Z = W X, given Wᵀ (I × O): each column of Z is a weighted sum of rows of Wᵀ."""
    row_indices = get_row_indices(layout, workspace)
    neuron_count = stage.neuron_count
    z = workspace + layout.sparse_column_offset
    for row in range(row_count):
        fill_vectors(z, neuron_count, 0.0)
        _add_scaled(z, weights, 1.0, neuron_count, weights)  # the biases
        start = dataset.row_offsets[row_indices[row]]
        end = dataset.row_offsets[row_indices[row] + 1]
        for i in range(start, end):
            w = weights + (1 + dataset.column_indices[i]) * neuron_count
            next_column = dataset.column_indices[min(i + _PREFETCH_DISTANCE, end - 1)]
            next_w = weights + (1 + next_column) * neuron_count
            _add_scaled(z, w, dataset.x[i], neuron_count, next_w)
        destination = workspace + stage.outputs[0] + row
        copy_strided(destination, layout.neuron_stride, z, 1, neuron_count)


@kernel
def accumulate_weight_gradient(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    row_count: int,
    is_first_block: bool,
) -> None:
    """Add X Δᵀ to Gᵀ (I × O): each nonzero input adds a multiple of a column of Δ to one row.

    is_first_block: zero Gᵀ first.
    """
    row_indices = get_row_indices(layout, workspace)
    neuron_count = stage.neuron_count
    gradient = workspace + layout.gradient_offset
    is_nonzero = workspace + layout.nonzero_flags_offset  # per row of Gᵀ, most of which stay zero
    if is_first_block:
        for input_index in range(stage.input_count):
            if is_nonzero[input_index]:
                # The overflow reaches only zeros, or a gradient that is written later.
                fill_vectors(gradient + input_index * neuron_count, neuron_count, 0.0)
                is_nonzero[input_index] = 0

    # The deltas are padded with zeros, so that their last vector leaves the next row unchanged.
    deltas = workspace + layout.sparse_column_offset
    fill_vectors(deltas, neuron_count, 0.0)
    for row in range(row_count):
        source = workspace + stage.inputs[0] + row
        copy_strided(deltas, 1, source, layout.neuron_stride, neuron_count)
        _add_scaled(gradient, deltas, 1.0, neuron_count, gradient)  # the biases
        is_nonzero[0] = 1
        start = dataset.row_offsets[row_indices[row]]
        end = dataset.row_offsets[row_indices[row] + 1]
        for i in range(start, end):
            input_index = 1 + dataset.column_indices[i]
            next_column = dataset.column_indices[min(i + _PREFETCH_DISTANCE, end - 1)]
            next_g = gradient + (1 + next_column) * neuron_count
            _add_scaled(
                gradient + input_index * neuron_count, deltas, dataset.x[i], neuron_count, next_g
            )
            is_nonzero[input_index] = 1


@inline_kernel
def _add_scaled(
    destination: Pointer, source: Pointer, scale: float, count: int, prefetched: Pointer
) -> None:
    """destination += scale · source, for `count` elements rounded up to whole vectors.

    prefetched: as many elements that a later call will read.
    """
    for i in range(0, count, get_vector_width(destination)):
        prefetch_for_read(prefetched + i)
        store(destination + i, load(destination + i) + load(source + i) * scale)
