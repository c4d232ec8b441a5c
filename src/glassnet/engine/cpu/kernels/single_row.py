"""The forward pass of several networks for one data row, with a neuron in each SIMD lane.

Shapes: I inputs of a layer, O neurons, E embeddings, V lanes in a vector.

`backprop.py` has a data row in each lane, so one row would leave all lanes but one idle. Every sum
here has the same terms in the same order, and the formulas are the same, so the outputs are
bit-identical. `../single_row.py` prepares the stages and the weights.
"""

from typing import Any, NamedTuple

from glassnet.engine.cpu.compiler import KernelEntryPoint, inline_kernel, root_kernel
from glassnet.engine.cpu.kernels import elementwise
from glassnet.engine.cpu.simd.formulas import vectorize_formulas
from glassnet.engine.cpu.simd.processor import flush_denormals, set_float_mode
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    convert_arrays_to_pointers,
    get_vector_width,
    load,
    store,
)
from glassnet.engine.cpu.workspace_layout import StageLayout
from glassnet.nn.embeddings import EMBEDDINGS, EmbeddingParameters
from glassnet.utils.typing import Array

# The operations of the stages.
GATHER, EMBED, LINEAR, ACTIVATE, SOFTMAX = range(5)

_evaluate_embedding = vectorize_formulas(*EMBEDDINGS.values(), result_count=4)


class SingleRowJob(NamedTuple):
    """The arguments of `run_single_row`."""

    layout: Any  # an `ElementwiseLayout`, which also has the fields that softmax reads
    stages: Array  # of all networks, one after another
    column_indices: Pointer  # that the GATHER stages read
    weights: Pointer  # in the order in which the stages read them
    workspaces: Pointer  # one, which starts with the data row


@KernelEntryPoint
def run_single_row(job: SingleRowJob, thread_index: int) -> None:
    """Run all stages of the job."""
    _run_stages(convert_arrays_to_pointers(job))


@root_kernel
def _run_stages(job: SingleRowJob) -> None:
    workspace = job.workspaces
    previous_float_mode = flush_denormals(workspace + job.layout.log_sum_exp_offset)
    for stage_index in range(len(job.stages)):
        stage = job.stages[stage_index]
        inputs = workspace + stage.inputs[0]
        outputs = workspace + stage.outputs[0]
        if stage.operation == GATHER:
            for i in range(stage.input_count):
                outputs[i] = inputs[job.column_indices[stage.weights_offset + i]]
        elif stage.operation == EMBED:
            _compute_embeddings(stage, job.weights + stage.weights_offset, inputs, outputs)
        elif stage.operation == LINEAR:
            _compute_pre_activations(stage, job.weights + stage.weights_offset, inputs, outputs)
        elif stage.operation == ACTIVATE:  # as one neuron for `input_count` rows
            elementwise.apply_activation(
                stage.formula_id, job.layout, stage, workspace, stage.input_count
            )
        else:
            # It takes one vector per neuron. In place, the last neuron must move first.
            for neuron in range(stage.neuron_count - 1, -1, -1):
                store(inputs + neuron * job.layout.neuron_stride, broadcast(inputs, inputs[neuron]))
            elementwise.apply_softmax(job.layout, stage, workspace, 1)
    set_float_mode(previous_float_mode)


@inline_kernel
def _compute_embeddings(stage: StageLayout, weights: Pointer, x: Pointer, values: Pointer) -> None:
    """Compute the `values` (E) of embeddings of one formula from their `x` (E).

    weights: (E / V) × 4 × V, the category indices and then each parameter.
    """
    width = get_vector_width(x)
    for i in range(0, stage.input_count, width):
        block = weights + 4 * i
        parameters = EmbeddingParameters(
            load(block + width), load(block + 2 * width), load(block + 3 * width)
        )
        result = _evaluate_embedding(stage.formula_id, load(x + i), load(block), parameters)
        store(values + i, result[0])


@inline_kernel
def _compute_pre_activations(stage: StageLayout, weights: Pointer, x: Pointer, z: Pointer) -> None:
    """z = W x + b.

    weights: (O / V) × (1 + I) × V, where the first of 1 + I is the bias.
    """
    width = get_vector_width(x)
    for neuron in range(0, stage.neuron_count, width):
        block = weights + neuron * (1 + stage.input_count)
        total = load(block)
        for i in range(stage.input_count):
            total += load(block + (1 + i) * width) * x[i]
        store(z + neuron, total)
