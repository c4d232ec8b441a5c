"""Layer norm and residual connections, against the reference network and central differences."""

import re

import numpy as np
import pytest
from cases import ROOT, assert_close, check_against_reference, flatten_matrices, make_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import ReferenceNetwork
from scipy.sparse import csr_array

from glassnet import SGD, Adam, InputError, Layer, Network, Population
from glassnet.engine import cpu
from glassnet.engine.interface import Dataset
from glassnet.nn import layers
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import Embedding
from glassnet.nn.layers import LayerOptions
from glassnet.nn.losses import LossConfig

OPTIONS = [{"layer_norm": True}, {"residual": True}, {"layer_norm": True, "residual": True}]
with_each_option = pytest.mark.parametrize("options", OPTIONS, ids=lambda flags: "+".join(flags))


def test_layer_matches_values_computed_by_hand():
    layer = Layer(2, 2, "relu", layer_norm=True, residual=True, weights=[[1, 0], [0, 2]])
    layer.gains = [2, 3]
    layer.shifts = [0.5, 0.25]
    # z = (1, 6) has the mean 3.5 and the variance 6.25, so it normalizes to (-1, 1).
    np.testing.assert_allclose(layer([[1, 3]]), [[1 + 0, 3 + 3.25]], rtol=1e-6)
    assert layer.matrix.tolist() == [[0, 1, 0, 2, 0.5], [0, 0, 2, 3, 0.25]]


def test_layer_norm_matches_pytorch():
    torch = pytest.importorskip("torch")
    layer = Layer(5, 7, layer_norm=True, seed=0)
    x = np.random.default_rng(0).normal(size=(4, 5)) / 100  # small enough for epsilon to matter
    expected = torch.nn.functional.layer_norm(torch.tensor(x @ layer.weights), (7,))
    assert_close(layer(x), expected.numpy())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.sampled_from([3, 3, 17, 17, 40]), min_size=2, max_size=5),
    flags=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=4, max_size=4),
    row_count=st.integers(1, 300),
    hidden=st.sampled_from(["tanh", "gelu", "identity"]),
    threads=st.integers(1, 3),
)
def test_any_mix_of_layers_matches_reference(dtype, sizes, flags, row_count, hidden, threads):
    rng = np.random.default_rng(0)
    stack = [
        Layer(inputs, neurons, hidden, layer_norm=has_norm, residual=has_skip and inputs == neurons)
        for inputs, neurons, (has_norm, has_skip) in zip(sizes, sizes[1:], flags, strict=False)
    ]
    stack.append(Layer(sizes[-1], 3, "softmax"))
    network = Network(stack, l2=0.1, seed=0, dtype=dtype, threads=threads)
    network.weights += rng.normal(0, 0.1, network.weights.shape)
    x = rng.normal(size=(row_count, sizes[0])).astype(dtype)
    y = rng.integers(3, size=row_count)
    check_against_reference(network, x, y, rng.uniform(0.1, 2, row_count))


@with_each_option
def test_layers_in_panels_match_reference(options):
    check_against_reference(*make_problem([7, 260, 260, 3], 9, **options))


def check_central_differences(network, x, y):
    steps = 1e-6 * np.eye(len(network.weights))
    above = Population(network, range(len(steps)), weights=network.weights + steps)
    below = Population(network, range(len(steps)), weights=network.weights - steps)
    expected = (above.loss(x, y) - below.loss(x, y)) / 2e-6
    gradient = flatten_matrices(network.gradient(x, y))
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=2e-9)


@with_each_option
def test_gradient_matches_central_differences(options):
    check_central_differences(*make_problem([3, 4, 4, 4, 2], 9, l2=0.1, **options))


def test_documented_layer_type_needs_no_change_to_the_engine(monkeypatch, request):
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S
    )
    namespace = {}
    exec(next(example for example in examples if "declare_rms_norm" in example), namespace)
    monkeypatch.setattr(layers, "declare_layer_norm", namespace["declare_rms_norm"])
    request.addfinalizer(layers.declare_network.cache_clear)

    # No other test has these sizes, so no cache holds their stages with the real layer norm.
    network = Network([Layer(2, 23, "tanh", layer_norm=True), Layer(23, 1)], seed=0, dtype=float)
    layer = network.layers[0]
    layer.gains = np.linspace(0.5, 2, 23)
    x = np.random.default_rng(0).normal(size=(9, 2))
    z = x @ layer.weights
    assert_close(layer(x), np.tanh(layer.gains * z / np.sqrt((z**2).mean(1, keepdims=True) + 1e-5)))
    check_central_differences(network, x, x[:, 0])


@with_each_option
def test_embedding_gradient_matches_central_differences(options):
    embeddings = (Embedding("scaled", 0), Embedding("wave", 1), Embedding("step", 1))
    layer_options = (LayerOptions(**options), LayerOptions())
    architecture = Architecture((3, 3, 1), ("tanh", "identity"), embeddings, layer_options)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(1, architecture.weight_count))
    arguments = (Dataset(rng.normal(size=(9, 2)), rng.normal(size=(9, 1))), None)
    loss = LossConfig("squared_error")
    steps = 1e-6 * np.eye(architecture.weight_count)
    above = cpu.compute_losses(architecture, loss, weights + steps, *arguments)
    below = cpu.compute_losses(architecture, loss, weights - steps, *arguments)
    _, (gradient,) = cpu.compute_gradients(architecture, loss, weights, *arguments)
    np.testing.assert_allclose(gradient, (above - below) / 2e-6, rtol=1e-5, atol=1e-7)


@with_each_option
def test_trace_matches_reference(options):
    network, x, y = make_problem([4, 6, 6, 6, 3], 20, "silu", **options)
    reference = ReferenceNetwork(network)
    sums, activations = reference.forward(x)
    expected = zip(sums, activations[1:], reference.compute_deltas(x, y, np.ones(20)), strict=True)
    for trace, expected_trace in zip(network.trace(x, y), expected, strict=True):
        for actual_values, expected_values in zip(trace, expected_trace, strict=True):
            assert_close(actual_values, expected_values)


@with_each_option
@pytest.mark.parametrize(("batch_size", "threads"), [(7, 1), (300, 2)])
def test_training_matches_reference(options, batch_size, threads):
    network, x, y = make_problem([5, 24, 24, 3], 300, l2=0.01, threads=threads, **options)
    reference = ReferenceNetwork(network)
    arguments = {"batch_size": batch_size, "optimizer": Adam(0.01, weight_decay=0.1)}
    arguments |= {"epochs": 2, "layer_rates": (1, 0.5, 2)}
    network.train(x, y, shuffle=False, **arguments)
    reference.train(x, y, **arguments)
    assert_close(network.weights, reference.weights, tolerance_factor=1e4)


@with_each_option
def test_population_members_train_like_single_networks(options):
    _, x, y = make_problem([2, 3, 3, 2], 20)
    networks = [
        Network.of_sizes([2, 3, 3, 2], "tanh", "softmax", seed=seed, dtype="float64", **options)
        for seed in (0, 39)
    ]
    population = Population(networks[0], range(40))
    for model in (population, *networks):
        model.train(x, y, epochs=3, batch_size=6, optimizer=SGD(0.1), dropout=0.2)
    assert_close(population.weights[[0, 39]], [n.weights for n in networks], tolerance_factor=100)
    assert_close(population[39](x), networks[1](x), tolerance_factor=100)


def test_dropout_spares_the_residual_connection():
    """A branch whose outputs are 0 loses nothing to dropout, so the next layer sees all of x."""
    x = np.random.default_rng(0).normal(size=(8, 3))
    output_weights = []
    for dropout in (0, 0.5):
        branch = Layer(3, 3, "tanh", residual=True, weights=np.zeros((3, 3)))
        network = Network([branch, Layer(3, 1)], seed=0, dtype="float64")
        network.train(x, x[:, 0], epochs=1, batch_size=8, optimizer=SGD(0.1), dropout=dropout)
        output_weights.append(network.layers[1].weights)
    assert_close(output_weights[1], output_weights[0])


@with_each_option
def test_sparse_input_matches_dense_input(options):
    network = Network([Layer(90, 90, "tanh", **options), Layer(90, 2)], seed=0, dtype="float64")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 90)) * (rng.random((200, 90)) < 0.02)
    y = rng.normal(size=(200, 2))
    assert_close(network(csr_array(x)), network(x))
    actual = flatten_matrices(network.gradient(csr_array(x), y))
    assert_close(actual, flatten_matrices(network.gradient(x, y)), tolerance_factor=10)


def test_options_do_not_change_the_initial_weights():
    plain = Network.of_sizes([3, 4, 4, 1], seed=5)
    network = Network.of_sizes([3, 4, 4, 1], seed=5, layer_norm=True, residual=True)
    assert [layer.options for layer in network.layers] == [
        (True, False),
        (True, True),
        (False, False),
    ]
    for layer, plain_layer in zip(network.layers, plain.layers, strict=True):
        np.testing.assert_array_equal(layer.weights, plain_layer.weights)
    assert network.layers[1].gains.tolist() == [1] * 4
    assert network.layers[1].shifts.tolist() == [0] * 4
    assert network[2, 3, 4] == network.layers[1].weights[3, 2]
    with pytest.raises(IndexError, match="and 4; got neuron 3, input 5"):
        network[2, 3, 5]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Layer(3, 4, residual=True), "got 3 inputs and 4 neurons"),
        (lambda: Layer(3, 1, layer_norm=True), "at least 2 neurons"),
        (lambda: Layer(3, 3, layer_norm="no"), "layer_norm must be True or False"),
        (lambda: Network([Layer(3, 3, residual=True)]), "the last layer has residual=True"),
        (lambda: Network.of_sizes([3, 2], layer_norm=True), "needs a hidden layer"),
        (lambda: Network.of_sizes([3, 3, 5, 1], residual=True), r"sizes are \(3, 5\)"),
    ],
)
def test_impossible_options_are_rejected(create, message):
    with pytest.raises(InputError, match=message):
        create()
