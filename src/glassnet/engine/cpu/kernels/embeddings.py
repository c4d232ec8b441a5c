"""The forward and backward pass of the input embeddings.

Shapes: E embeddings, D data columns, and B data rows in the block (`row_count`).

Each embedding maps one of the D rows of the data matrix to one of the E inputs of the first layer.
Its three parameters follow the layers in the flat weight vector. Networks with embeddings are never
packed.
"""

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.simd.formulas import specialize_per_formula, vectorize_formulas
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    get_vector_width,
    load,
    load_masked,
    store,
    sum_lanes,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout
from glassnet.nn.embeddings import EMBEDDINGS, PARAMETERS_PER_EMBEDDING, EmbeddingParameters

# The fields of each embedding in `layout.embeddings`.
_FORMULA_ID, _COLUMN_INDEX, _CATEGORY_INDEX = range(3)
_FIELD_COUNT = 3

_evaluate_embedding = vectorize_formulas(*EMBEDDINGS.values(), result_count=4)


@kernel
def compute_embeddings(
    layout: WorkspaceLayout, workspace: Pointer, weights: Pointer, row_count: int
) -> None:
    """Compute the first layer's inputs (E × B) from the data (D × B)."""
    for index in range(layout.embedding_count):
        formula_id = layout.embeddings[_FIELD_COUNT * index + _FORMULA_ID]
        _compute_embedding(formula_id, layout, workspace, weights, index, row_count)


@kernel
def accumulate_gradients(
    layout: WorkspaceLayout,
    workspace: Pointer,
    weights: Pointer,
    row_count: int,
    is_first_block: bool,
) -> None:
    """Add the block's gradient of the embedding parameters (E × 3), given their deltas (E × B).

    is_first_block: zero the gradient first.
    """
    gradients = workspace + layout.gradient_offset + layout.embedding_weights_offset
    for index in range(layout.embedding_count):
        gradient = gradients + PARAMETERS_PER_EMBEDDING * index
        if is_first_block:
            gradient[0] = gradient[1] = gradient[2] = 0
        formula_id = layout.embeddings[_FIELD_COUNT * index + _FORMULA_ID]
        _accumulate_gradient(formula_id, layout, workspace, weights, index, row_count, gradient)


@specialize_per_formula(EMBEDDINGS)
def _compute_embedding(
    formula_id: int,
    layout: WorkspaceLayout,
    workspace: Pointer,
    weights: Pointer,
    index: int,
    row_count: int,
) -> None:
    """Compute the values (B) of embedding `index`."""
    x, category_index, parameters = _get_operands(layout, workspace, weights, index)
    values = workspace + layout.inputs_offset + index * layout.neuron_stride
    for row in range(0, row_count, get_vector_width(workspace)):
        result = _evaluate_embedding(formula_id, load(x + row), category_index, parameters)
        store(values + row, result[0])


@specialize_per_formula(EMBEDDINGS)
def _accumulate_gradient(
    formula_id: int,
    layout: WorkspaceLayout,
    workspace: Pointer,
    weights: Pointer,
    index: int,
    row_count: int,
    gradient: Pointer,
) -> None:
    """Add Σ delta · derivative over the rows to the `gradient` (3) of embedding `index`."""
    x, category_index, parameters = _get_operands(layout, workspace, weights, index)
    deltas = workspace + layout.embedding_deltas_offset + index * layout.neuron_stride
    # One partial sum per lane, so that each parameter needs only one horizontal sum.
    amplitude_sum = frequency_sum = phase_sum = broadcast(workspace, 0.0)
    for row in range(0, row_count, get_vector_width(workspace)):
        # Lanes past the last row are uninitialized, and must contribute nothing.
        delta = load_masked(deltas + row, row_count - row)
        inputs = load_masked(x + row, row_count - row)
        _, amplitude_derivative, frequency_derivative, phase_derivative = _evaluate_embedding(
            formula_id, inputs, category_index, parameters
        )
        amplitude_sum += delta * amplitude_derivative
        frequency_sum += delta * frequency_derivative
        phase_sum += delta * phase_derivative
    gradient[0] += sum_lanes(amplitude_sum)
    gradient[1] += sum_lanes(frequency_sum)
    gradient[2] += sum_lanes(phase_sum)


@inline_kernel
def _get_operands(
    layout: WorkspaceLayout, workspace: Pointer, weights: Pointer, index: int
) -> tuple[Pointer, int, EmbeddingParameters]:
    """Return the input values (B), category index and parameters of embedding `index`."""
    column_index = layout.embeddings[_FIELD_COUNT * index + _COLUMN_INDEX]
    category_index = layout.embeddings[_FIELD_COUNT * index + _CATEGORY_INDEX]
    values = weights + layout.embedding_weights_offset + PARAMETERS_PER_EMBEDDING * index
    x = workspace + layout.data_offset + (1 + column_index) * layout.neuron_stride
    parameters = EmbeddingParameters(amplitude=values[0], frequency=values[1], phase=values[2])
    return x, category_index, parameters
