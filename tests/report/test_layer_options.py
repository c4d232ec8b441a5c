"""The views of networks with layer norm and residual connections, against the NumPy reference."""

import re
from copy import deepcopy
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from markupsafe import Markup
from reference import ACTIVATIONS, ReferenceNetwork
from report.models import LABELS, VALUES, VIEW_NAMES, X

from glassnet import SGD, Adam, Layer, MLPClassifier, Network, inspect
from glassnet.analysis.symmetry import align_weights, match_layers

# Per network, the sizes and each hidden layer's (layer_norm, residual).
ARCHITECTURES = {
    "layer norm": ([4, 5, 3, 1], [(True, False), (True, False)]),
    "residual": ([4, 3, 3, 3, 1], [(False, False), (False, True), (False, True)]),
    "both": ([4, 10, 10, 10, 3, 1], [(True, False), (True, True), (False, True), (True, False)]),
    "residual inputs": ([4, 4, 3, 1], [(True, True), (False, False)]),
}
ROW_WEIGHTS = np.ones(len(X))

for_each_architecture = pytest.mark.parametrize("name", ARCHITECTURES)


def create_network(name, activation="tanh"):
    sizes, options = ARCHITECTURES[name]
    layers = [
        Layer(input_count, neuron_count, activation, layer_norm=layer_norm, residual=residual)
        for (input_count, neuron_count), (layer_norm, residual) in zip(
            pairwise(sizes), options, strict=False
        )
    ]
    return Network([*layers, Layer(*sizes[-2:])], seed=0, dtype=float)


@cache
def train_network(name):
    network = create_network(name)
    network.train(X, VALUES, epochs=8, optimizer=Adam(0.02))
    return network


def create_reference(network, weights):
    network = deepcopy(network)
    network.weights = weights
    return ReferenceNetwork(network)


def test_all_views_and_the_report_support_an_estimator_with_both_options(tmp_path):
    model = MLPClassifier((6, 6), layer_norm=True, residual=True, random_state=0)
    for _ in range(4):
        model.partial_fit(X, LABELS, classes=[0, 1, 2])
    inspection = inspect(model, X, LABELS)
    for view_name in set(VIEW_NAMES) - {"restarts"}:  # the report has it
        assert getattr(inspection, view_name)().data
    inspection.report(tmp_path / "page.html")
    assert "with layer norm and residual connections" in (tmp_path / "page.html").read_text("utf-8")


@for_each_architecture
def test_hidden_space_has_the_layers_outputs_and_the_prediction_of_the_later_layers(name):
    network = train_network(name)
    inspection = inspect(network, X, VALUES)
    _, outputs = ReferenceNetwork(network).forward(X[inspection.rows])
    for layer in range(1, len(network.layers)):
        space = inspection.hidden_space(layer).numbers
        center = 0 if space.kept is None else outputs[layer].mean(axis=0)
        expected_points = (outputs[layer] - center) @ space.basis.T
        np.testing.assert_allclose(space.points[-1], expected_points, atol=1e-9)

        head = ReferenceNetwork(network)
        for values in (head.matrices, head.activation_names, head.options, head.input_counts):
            del values[:layer]
        corner = center + np.array([[axis[0] for axis in space.axes]]) @ space.basis
        assert space.outputs[-1].flat[0] == pytest.approx(head.forward(corner)[1][-1].item())


def test_saturation_is_that_of_the_rescaled_values():
    network = create_network("both", "relu")
    network.layers[1].matrix[:7, -1] = -5  # the shifts; |n| is at most 3
    inspection = inspect(network, X, VALUES)
    health = inspection.health().numbers
    reference = ReferenceNetwork(network)
    _, outputs = reference.forward(X)
    activations = [outputs[1], outputs[2] - outputs[1], outputs[3] - outputs[2], outputs[4]]
    np.testing.assert_allclose(health.saturated[-1], [(a == 0).mean() for a in activations])
    assert health.dead[-1, 1] == (activations[1] == 0).all(axis=0).mean() >= 0.7
    assert inspection.diagnosis()[0].trouble == "dead units"

    gradients = zip(reference.gradient(X, VALUES), reference.input_counts, strict=True)
    expected = [np.sqrt(np.mean(matrix[:, : 1 + count] ** 2)) for matrix, count in gradients]
    np.testing.assert_allclose(health.gradients[-1], expected)
    deltas = reference.compute_deltas(X, VALUES, ROW_WEIGHTS)
    np.testing.assert_allclose(health.deltas[-1], [np.sqrt(np.mean(d**2)) for d in deltas])


@pytest.mark.parametrize("scale", [0.1, 1e5])
def test_scale_of_normalized_weights_changes_neither_diagnosis_nor_drawn_neurons(scale):
    network = deepcopy(train_network("both"))
    scaled = deepcopy(network)
    for layer in (scaled.layers[0], scaled.layers[1]):
        layer.matrix[:, :-2] *= scale
        layer.matrix[:, :-2] += scale * np.arange(1 + layer.inputs)  # common to all neurons
    np.testing.assert_allclose(scaled(X), network(X), atol=0.3)
    inspections = [inspect(model, X, VALUES) for model in (network, scaled)]
    shown, scaled_shown = (np.concatenate(item.diagram().numbers.shown) for item in inspections)
    np.testing.assert_array_equal(shown, scaled_shown)
    for inspection in inspections:
        assert [finding.trouble for finding in inspection.diagnosis()] == ["underfitting"]


def test_layer_norm_over_two_neurons_is_named_as_the_cause_of_vanishing_gradients():
    network = Network.of_sizes([4, 5, 2, 1], "tanh", layer_norm=True, seed=0, dtype=float)
    network.layers[1].matrix[0, 0] = 5  # so that the two z are never nearly equal
    finding = inspect(network, X, VALUES).diagnosis()[0]
    assert finding.trouble == "vanishing gradients"
    assert finding.remedy.startswith("Widen layer 2")


def test_diagram_draws_both_options_and_only_the_weights_as_edges():
    network = train_network("both")
    figure = inspect(network, X, VALUES).diagram()
    shown = figure.numbers.shown
    assert shown[1].tolist() == shown[2].tolist() == shown[3].tolist()
    for index, layer in enumerate(network.layers):
        expected = layer.matrix[shown[index + 1]][:, [0, *(shown[index] + 1)]]
        np.testing.assert_array_equal(figure.numbers.weights[index][-1], expected)
    traces = {trace.name: trace for trace in figure.data}
    assert set(traces["layer norm"].x[::3]) == {1, 2, 4}
    arc_ends = np.reshape(traces["residual connection"].x, (16, -1))[:, [0, -2]]
    assert arc_ends.tolist() == [[1, 2]] * 8 + [[2, 3]] * 8


def test_random_plane_moves_each_neuron_by_the_norm_of_its_weights_and_no_gain():
    network = train_network("both")
    inspection = inspect(network, X, VALUES)
    plane = inspection.plane(principal=False).numbers
    direction = create_reference(network, plane.directions[0])
    for layer, matrix in zip(network.layers, direction.matrices, strict=True):
        expected = np.linalg.norm(layer.matrix[:, : 1 + layer.inputs], axis=1)
        np.testing.assert_allclose(np.linalg.norm(matrix, axis=1), expected)
        assert not matrix[:, 1 + layer.inputs :].any()
    corner = network.weights + [plane.axes[0][0], plane.axes[1][0]] @ plane.directions
    assert plane.costs[0, 0] == pytest.approx(create_reference(network, corner).loss(X, VALUES))


def test_default_landscape_is_over_weights_even_if_only_the_gains_matter():
    network = create_network("layer norm")
    network.layers[0].matrix[:, :-2] *= 1e3  # which divides their gradient by 1,000
    title = inspect(network, X, VALUES).landscape().layout.title.text
    assert len(re.findall(r"w1_\d[0-4]", title)) == 2


@for_each_architecture
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_alignment_of_unrelated_networks_keeps_the_function(name, activation):
    rng = np.random.default_rng(0)
    network = create_network(name, activation)
    architecture = network.objective.architecture
    weights, reference_weights = rng.normal(size=(2, len(network.weights)))

    def compute_hidden_outputs(weights):
        _, outputs = create_reference(network, weights).forward(X)
        return [values - values.mean(axis=0) for values in outputs[1:-1]]

    def align(weights, reference_weights):
        outputs = map(compute_hidden_outputs, (reference_weights, weights))
        matches = match_layers(architecture, *outputs)
        return align_weights(architecture, weights, reference_weights, matches)

    equivalent = align(weights, reference_weights)
    assert not np.allclose(equivalent, weights)
    expected, actual = (create_reference(network, w).forward(X)[1] for w in (weights, equivalent))
    np.testing.assert_allclose(actual[-1], expected[-1], atol=1e-9)
    # Two versions of one network are aligned exactly.
    np.testing.assert_allclose(align(equivalent, weights), weights, atol=1e-9)


def test_restarts_end_at_the_reference_cost_before_and_after_alignment():
    network = train_network("both")
    minima = inspect(network, X, VALUES).restarts(starts=2, epochs=3).numbers
    expected = [create_reference(network, weights).loss(X, VALUES) for weights in minima.weights]
    np.testing.assert_allclose(minima.line[[0, -1]], expected)
    np.testing.assert_allclose(minima.aligned_line[[0, -1]], expected)


def evaluate_formulas(html):
    """Yield (name, the value of its expression, its stated result) for each formula of `html`."""
    for formula in re.findall(r"<math>(.*?)</math>", html, re.DOTALL):
        name, expression, result = formula.split("<mo>=</mo>")
        expression = Markup(re.sub(r"<mtext>.*?</mtext>", "", expression)).striptags()
        code = f"{expression}, {Markup(result).striptags()}"
        code = code.translate(str.maketrans("−·[]", "-*()"))
        yield Markup(name).striptags(), *eval(code, {"sqrt": np.sqrt, **ACTIVATIONS})


@for_each_architecture
def test_worked_example_has_true_formulas_and_the_reference_gradients(name):
    network = train_network(name)
    inspection = inspect(network, X, VALUES)
    worked = inspection.worked(row=3, learning_rate=0.1)
    names = set()
    for formula_name, value, result in evaluate_formulas(str(worked.html)):
        assert value == pytest.approx(result, rel=2e-3, abs=3e-4), formula_name
        names.add(re.sub(r"\d+\(\d+\)", "", formula_name))
    assert names >= {"z", "a", "da", "δ"}
    assert (names >= {"mean", "std", "n", "u", "du", "dn"}) == (name != "residual")

    rows = inspection.rows[[3]]
    reference = ReferenceNetwork(network)
    gradients = reference.gradient(X[rows], VALUES[rows])
    _, outputs = reference.forward(X[rows])
    for index, layer in enumerate(worked.numbers.layers):
        assert bool(layer.norm_updates) == network.layers[index].options.layer_norm
        for neuron in layer.neurons:
            assert neuron.output == pytest.approx(outputs[index + 1][0, neuron.number - 1])
        for update in [*layer.updates, *(item for pair in layer.norm_updates for item in pair)]:
            _, neuron_number, column = update.place
            expected = gradients[index][neuron_number - 1, column]
            actual = [update.gradient, update.error * update.input, update.difference]
            assert actual == pytest.approx([expected] * 3, rel=1e-5, abs=1e-7)
    reference.train(X[rows], VALUES[rows], epochs=1, batch_size=1, optimizer=SGD(0.1))
    assert worked.numbers.loss_after == pytest.approx(reference.loss(X[rows], VALUES[rows]))
