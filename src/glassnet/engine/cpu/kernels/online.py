"""The three matrix products of a training block with one data row, as in online learning.

Shapes, as in `backprop.py`: W and G are O × I. With B = 1, X, Z and Δ are vectors.

A tile has a data row in each lane, so it would use a single lane. These loops have adjacent weights
in the lanes instead. Their sums round differently from a tile's, so prediction does not use them:
a row's outputs must not depend on the other rows.
"""

from glassnet.engine.cpu.compiler import kernel
from glassnet.engine.cpu.kernels.matrices import MatrixProduct
from glassnet.engine.cpu.simd.tiles import SCALE
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    get_vector_width,
    load,
    load_masked,
    store,
    sum_lanes,
)


@kernel
def multiply_by_column(product: MatrixProduct) -> None:
    """Compute z = W x, as one dot product per row of W. The column x must be contiguous."""
    z, w, x, (neuron_count, input_count, _), _, _ = product
    vector_width = get_vector_width(z.data)
    tail_count = input_count % vector_width
    tail_start = input_count - tail_count
    x_tail = load_masked(x.data + tail_start, tail_count)
    for neuron in range(neuron_count):
        weights = w.data + neuron * w.row_stride
        lane_sums = load_masked(weights + tail_start, tail_count) * x_tail
        for i in range(0, tail_start, vector_width):
            lane_sums += load(weights + i) * load(x.data + i)
        store(z.data + neuron * z.row_stride, broadcast(z.data, sum_lanes(lane_sums)))


@kernel
def multiply_transposed_by_column(product: MatrixProduct, sums: Pointer) -> None:
    """Compute dloss/dx = Wᵀ δ, as a weighted sum of the rows of W.

    sums: a buffer of one vector.
    """
    result, w_transposed, deltas, (input_count, neuron_count, _), flags, scales = product
    vector_width = get_vector_width(sums)
    for start in range(0, input_count, vector_width):
        lane_count = min(vector_width, input_count - start)
        lane_sums = broadcast(sums, 0.0)
        for neuron in range(neuron_count):
            weights = w_transposed.data + neuron * w_transposed.column_stride + start
            lane_sums += load_masked(weights, lane_count) * deltas.data[neuron * deltas.row_stride]
        store(sums, lane_sums)
        for lane in range(lane_count):
            offset = (start + lane) * result.row_stride
            scale = load(scales + offset) if flags & SCALE else broadcast(sums, 1.0)
            store(result.data + offset, scale * sums[lane])


@kernel
def compute_outer_product(product: MatrixProduct) -> None:
    """Compute G = δ xᵀ in memory order. A row's last vector overflows into what is written next."""
    gradient, deltas, x, (neuron_count, _, input_count), _, _ = product
    vector_width = get_vector_width(x.data)
    tail_count = input_count % vector_width
    tail_start = input_count - tail_count
    x_tail = load_masked(x.data + tail_start, tail_count)
    for neuron in range(neuron_count):
        row = gradient.data + neuron * gradient.row_stride
        delta = deltas.data[neuron * deltas.row_stride]
        for i in range(0, tail_start, vector_width):
            store(row + i, load(x.data + i) * delta)
        store(row + tail_start, x_tail * delta)
