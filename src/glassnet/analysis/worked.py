"""A worked example: every intermediate value of one row's forward and backward pass."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassnet.analysis.connectivity import find_largest_indices
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.landscape import WeightAddress
from glassnet.analysis.layers import LayerValues, get_norm_parameters, trace_layer_values
from glassnet.errors import InputError
from glassnet.nn.activations import SOFTMAX
from glassnet.nn.layers import LAYER_NORM_EPSILON
from glassnet.utils.typing import Array

_MODERATE_DELTA = 0.4


class DotProduct(NamedTuple):
    """A dot product, abbreviated to its largest terms.

    terms: (1-based index, weight, value) of each listed term.
    others: the number of omitted terms.
    rest: the sum of the omitted terms.
    total: the sum of all terms.
    """

    terms: list[tuple[int, float, float]]
    others: int
    rest: float
    total: float


class NormalizedNeuron(NamedTuple):
    """One neuron's values in a layer norm.

    gain, shift: its two parameters.
    normalized: n = (z - mean) / std.
    rescaled: u = gain · n + shift, the input of the activation.
    d_rescaled, d_normalized: the derivatives of the loss by u and by n.
    """

    gain: float
    shift: float
    normalized: float
    rescaled: float
    d_rescaled: float
    d_normalized: float


class NormMean(NamedTuple):
    """A mean over a layer's neurons.

    summed: the sum that is divided by their number.
    value: the result.
    """

    summed: DotProduct
    value: float


class WorkedNorm(NamedTuple):
    """The values of a layer norm that all its neurons share.

    mean, variance: of z.
    epsilon: the constant that keeps `std` above 0.
    std: the square root of `variance` + `epsilon`.
    offset: the mean of `d_normalized`.
    slope: the mean of `d_normalized` · `normalized`.
    """

    mean: NormMean
    variance: NormMean
    epsilon: float
    std: float
    offset: NormMean
    slope: NormMean


class WorkedNeuron(NamedTuple):
    """One neuron's values in both passes.

    number: its 1-based index in the layer.
    bias: its bias.
    weighted: its weights · its inputs.
    sum: z, before any layer norm.
    output: a, which includes `skip_input`.
    slope: the activation's derivative; None for a softmax, which has no elementwise one.
    pulled: its outgoing weights · the next layer's deltas; None in the output layer.
    target: its target in the output layer, else None.
    error: its delta, the derivative of the loss by z.
    norm: its values in the layer norm, if there is one.
    skip_input: the input that a residual connection adds to its activation, if there is one.
    skip_gradient: if the next layer is residual, `d_output` of the same neuron there.
    d_output: the derivative of the loss by a: `pulled` plus `skip_gradient`. None in the output
        layer.
    """

    number: int
    bias: float
    weighted: DotProduct
    sum: float
    output: float
    slope: float | None
    pulled: DotProduct | None
    target: float | None
    error: float
    norm: NormalizedNeuron | None
    skip_input: float | None
    skip_gradient: float | None
    d_output: float | None


class WeightUpdate(NamedTuple):
    """One weight's gradient descent step.

    place: its address, (layer, neuron, input). A gain and a shift follow the last input.
    error: the delta of its neuron; for a gain or a shift, the neuron's `d_rescaled`.
    input: the value that it multiplies; 1 for a bias or a shift.
    gradient: the derivative of the loss by the weight, from backpropagation.
    before: the weight before the step.
    after: the weight after the step.
    difference: the same gradient from central differences.
    """

    place: tuple[int, int, int]
    error: float
    input: float
    gradient: float
    before: float
    after: float
    difference: float


class WorkedLayer(NamedTuple):
    """One layer of a worked example.

    activation: the name of its activation.
    size: its number of neurons.
    neurons: the listed neurons.
    updates: the steps of their biases and listed weights; in a wide layer, only the first neuron's.
    norm: its layer norm, if it has one.
    norm_updates: the steps of the gain and of the shift of each neuron in `updates`.
    """

    activation: str
    size: int
    neurons: list[WorkedNeuron]
    updates: list[WeightUpdate]
    norm: WorkedNorm | None
    norm_updates: list[tuple[WeightUpdate, WeightUpdate]]


class WorkedExample(NamedTuple):
    """One row's forward pass, backward pass and gradient descent step.

    inputs: (1-based index, name, value) of each first-layer input that a listed term uses.
    input_count: the number of first-layer inputs.
    layers: one per layer.
    loss_name: the name of the loss.
    loss: the row's loss before the step.
    loss_after: its loss after the step of every layer's weights.
    rate: the learning rate of the step.
    normaliser: log Σ exp(z) of a softmax output layer, else None.
    prediction: probabilities (classes,), or the value (1,) in the target's units.
    truth: the row's class index or target value.
    row: the row's index in the sample.
    """

    inputs: list[tuple[int, str, float]]
    input_count: int
    layers: list[WorkedLayer]
    loss_name: str
    loss: float
    loss_after: float
    rate: float
    normaliser: float | None
    prediction: Array
    truth: float
    row: int


def find_moderate_error_row(context: InspectionContext) -> int:
    """Return a row of the sample whose output delta is moderate.

    A row that the network already fits has gradients near zero, which show nothing.
    """
    dataset = context.get_dataset()
    deltas = context.objective.trace_layers(context.weight_history[-1], dataset)[-1].errors
    assert deltas is not None
    magnitudes = np.nan_to_num(np.abs(deltas).max(axis=1)).astype(float)
    return int(np.abs(magnitudes - _MODERATE_DELTA).argmin())


def compute_worked_example(
    context: InspectionContext,
    row: int = 0,
    learning_rate: float = 0.01,
    max_terms: int = 4,
    frame: int = -1,
) -> WorkedExample:
    """Trace one row through the network in float64, without any penalty.

    row: its index in the sample.
    max_terms: the limit on the listed neurons per layer, and on the listed terms per sum.
    frame: the index of the weights in `context.weight_history`.
    """
    if not 0 <= row < len(context.x):
        raise InputError(f"row must be from 0 to {len(context.x) - 1}; got {row}")
    objective = replace(context.objective, dtype=np.dtype(float), l1=0.0, l2=0.0)
    architecture = objective.architecture
    weights = context.weight_history[frame].astype(float)
    matrices = architecture.get_linear_matrices(weights)
    dataset = objective.prepare_dataset(context.x[[row]], context.y[[row]])
    assert dataset.y is not None
    traces = [
        {name: array[0] for name, array in values.items()}
        for values in trace_layer_values(objective, weights, dataset)
    ]
    (loss,), (gradient,) = objective.compute_costs_and_gradients(weights[None], dataset)

    inputs = context.compute_first_layer_inputs(weights, context.x[[row]].astype(float))[0]
    activations = [inputs, *(trace["outputs"] for trace in traces)]
    deltas = [trace["d_sums"] for trace in traces]
    options = architecture.layer_options
    output_layer = len(traces) - 1
    targets = dataset.y[0]
    if len(targets) != architecture.sizes[-1]:  # a class index
        targets = np.eye(architecture.sizes[-1])[int(targets[0])]

    def get_output_gradient(layer_index: int, neuron_index: int) -> float:
        trace = traces[layer_index + 1]
        if "d_inputs" not in trace:  # between plain layers, the engine does not store it
            return float(matrices[layer_index + 1][:, 1 + neuron_index] @ trace["d_sums"])
        return float(trace.get("d_inputs_total", trace["d_inputs"])[neuron_index])

    def describe_neuron(layer_index: int, neuron_index: int) -> WorkedNeuron:
        trace = traces[layer_index]
        neuron_weights = matrices[layer_index][neuron_index]
        layer_inputs = activations[layer_index]
        is_softmax = architecture.activations[layer_index] == SOFTMAX
        is_hidden = layer_index != output_layer
        backpropagated = None
        skip_gradient = None
        norm = None
        if is_hidden:
            outgoing = matrices[layer_index + 1][:, 1 + neuron_index]
            backpropagated = _abbreviate_dot_product(outgoing, deltas[layer_index + 1], max_terms)
        if is_hidden and options[layer_index + 1].residual:
            skip_gradient = get_output_gradient(layer_index + 1, neuron_index)
        if options[layer_index].layer_norm:
            columns = [*get_norm_parameters(architecture, weights, layer_index)]
            columns += [trace[name] for name in NormalizedNeuron._fields[2:]]
            norm = NormalizedNeuron(*(column[neuron_index] for column in columns))
        return WorkedNeuron(
            number=neuron_index + 1,
            bias=neuron_weights[0],
            weighted=_abbreviate_dot_product(neuron_weights[1:], layer_inputs, max_terms),
            sum=trace["sums"][neuron_index],
            output=trace["outputs"][neuron_index],
            slope=None if is_softmax else trace["derivatives"][neuron_index],
            pulled=backpropagated,
            target=None if is_hidden else targets[neuron_index],
            error=deltas[layer_index][neuron_index],
            norm=norm,
            skip_input=layer_inputs[neuron_index] if options[layer_index].residual else None,
            skip_gradient=skip_gradient,
            d_output=get_output_gradient(layer_index, neuron_index) if is_hidden else None,
        )

    weight_indices = architecture.get_matrices(np.arange(len(weights)))

    def describe_update(address: WeightAddress, error: float, input_value: float) -> WeightUpdate:
        layer, neuron, column = address
        weight_index = weight_indices[layer - 1][neuron - 1, column]
        epsilon = 1e-6 * max(1, abs(weights[weight_index]))
        perturbed = np.tile(weights, (2, 1))
        perturbed[:, weight_index] += (epsilon, -epsilon)
        loss_above, loss_below = objective.compute_costs(perturbed, dataset)
        return WeightUpdate(
            place=address,
            error=error,
            input=input_value,
            gradient=gradient[weight_index],
            before=weights[weight_index],
            after=weights[weight_index] - learning_rate * gradient[weight_index],
            difference=(loss_above - loss_below) / (2 * epsilon),
        )

    layers = []
    for layer_index, activation in enumerate(architecture.activations):
        size = architecture.sizes[layer_index + 1]
        relevance = np.abs(deltas[layer_index])
        if layer_index == output_layer:  # favor the predicted class and the true class
            relevance += activations[-1] + targets
        neurons = [
            describe_neuron(layer_index, int(neuron_index))
            for neuron_index in find_largest_indices(relevance, max_terms)
        ]
        updates = []
        norm_updates = []
        for neuron in neurons if size <= max_terms else neurons[:1]:
            address = (layer_index + 1, neuron.number)
            updates.append(describe_update((*address, 0), neuron.error, 1.0))  # the bias
            for input_index, _, input_value in neuron.weighted.terms:
                updates.append(describe_update((*address, input_index), neuron.error, input_value))
            if neuron.norm:
                column = matrices[layer_index].shape[1]
                error = neuron.norm.d_rescaled
                gain_update = describe_update((*address, column), error, neuron.norm.normalized)
                shift_update = describe_update((*address, column + 1), error, 1.0)
                norm_updates.append((gain_update, shift_update))
        has_norm = options[layer_index].layer_norm
        norm = _describe_norm(traces[layer_index], max_terms) if has_norm else None
        layers.append(WorkedLayer(str(activation), size, neurons, updates, norm, norm_updates))

    listed_inputs = {index for neuron in layers[0].neurons for index, _, _ in neuron.weighted.terms}
    input_names = context.first_layer_input_names
    layer_weights = slice(architecture.layer_offsets[-1])  # excludes the embeddings
    updated_weights = weights.copy()
    updated_weights[layer_weights] -= learning_rate * gradient[layer_weights]
    is_softmax = architecture.activations[-1] == SOFTMAX
    return WorkedExample(
        inputs=[
            (index, input_names[index - 1], inputs[index - 1]) for index in sorted(listed_inputs)
        ],
        input_count=len(inputs),
        layers=layers,
        loss_name=objective.loss.name,
        loss=loss,
        loss_after=objective.compute_costs(updated_weights[None], dataset)[0],
        rate=learning_rate,
        normaliser=np.logaddexp.reduce(traces[-1]["sums"]) if is_softmax else None,
        prediction=context.decode(activations[-1]),
        truth=context.truth[row],
        row=row,
    )


def _describe_norm(trace: LayerValues, max_terms: int) -> WorkedNorm:
    """`trace` has the values of one row."""

    def describe_mean(name: str, factors: Array, values: Array) -> NormMean:
        return NormMean(_abbreviate_dot_product(factors, values, max_terms), trace[name].item())

    ones = np.ones_like(trace["sums"])
    deviations = trace["sums"] - trace["mean"]
    d_normalized = trace["d_normalized"]
    return WorkedNorm(
        mean=describe_mean("mean", ones, trace["sums"]),
        variance=describe_mean("variance", deviations, deviations),
        epsilon=LAYER_NORM_EPSILON,
        std=1 / trace["inverse_std"].item(),
        offset=describe_mean("mean_d_normalized", ones, d_normalized),
        slope=describe_mean(
            "mean_d_normalized_times_normalized", d_normalized, trace["normalized"]
        ),
    )


def _abbreviate_dot_product(weights: Array, values: Array, max_terms: int) -> DotProduct:
    products = weights * values
    indices = find_largest_indices(np.abs(products), max_terms)
    return DotProduct(
        terms=[(int(index) + 1, weights[index], values[index]) for index in indices],
        others=len(products) - len(indices),
        rest=np.delete(products, indices).sum(),
        total=products.sum(),
    )
