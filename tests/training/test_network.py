"""Constructing layers and networks, and validating their arguments."""

import numpy as np
import pytest
from cases import assert_close, make_problem
from numpy.testing import assert_array_equal

from glassnet import SGD, Adam, InputError, Layer, Network, Population, schedules


def test_standalone_layer_computes_its_outputs():
    layer = Layer(2, 3, "relu", weights=[[1, 2, 3], [4, 5, -6]], biases=[0, 1, 2])
    assert_array_equal(layer([[1, 1], [2, 0]]), [[5, 8, 0], [2, 5, 8]])
    assert_array_equal(layer.matrix, [[0, 1, 4], [1, 2, 5], [2, 3, -6]])
    assert layer(np.empty((0, 2))).shape == (0, 3)


def test_layers_share_weights_with_their_first_network_only():
    hidden, output = Layer(2, 4, "tanh"), Layer(4, 1)
    network, x = Network([hidden, output], seed=0), np.eye(2)
    second, initial_weights = Network([hidden]), network.weights.copy()
    network.train(x, [0, 1])
    assert_array_equal(output(hidden(x)), network(x))
    assert_array_equal(second.weights, initial_weights[:12])
    assert (network.weights[:12] != initial_weights[:12]).all()


def test_weights_are_indexed_by_layer_neuron_and_input():
    network = Network.of_sizes([1, 2, 1], weights=[10, 11, 20, 21, 30, 31, 32])
    assert (network[1, 2, 0], network[2, 1, 2]) == (20, 32)
    network[1, 2, 1] = -1
    assert_array_equal(network.layers[0].weights, [[11, -1]])
    assert_array_equal(network.layers[0].biases, [10, 20])
    for address in [(0, 1, 0), (3, 1, 0), (1, 0, 0), (1, 3, 0), (1, 1, 2), (1, 1, -1)]:
        with pytest.raises(IndexError):
            network[address]


@pytest.mark.parametrize(
    ("activation", "init", "variance"),
    [("tanh", None, 2 / 500), ("relu", None, 2 / 200), ("relu", "glorot", 2 / 500)],
)
def test_initial_weights_have_the_expected_variance(activation, init, variance):
    layer = Layer(200, 300, activation, init=init, seed=1)
    assert layer.weights.var() == pytest.approx(variance, rel=0.02)
    assert abs(layer.weights.mean()) < 0.002 and not layer.biases.any()


def test_seed_determines_the_initial_weights():
    first, same_seed, other_seed, unseeded, other_unseeded = (
        Network.of_sizes([9, 9, 9], "tanh", seed=seed) for seed in (1, 1, 2, None, None)
    )
    assert_array_equal(first.weights, same_seed.weights)
    assert (first.weights != other_seed.weights).mean() > 0.8
    assert (unseeded.weights != other_unseeded.weights).mean() > 0.8
    assert (first.layers[0].weights != first.layers[1].weights).all()


def test_predict_follows_the_loss():
    def predict(layer):
        return Network([layer]).predict([-1, 0, 2]).tolist()

    assert predict(Layer(1, 1, "sigmoid", weights=[[1]])) == [0, 1, 1]
    assert predict(Layer(1, 2, "softmax", weights=[[1, -1]], biases=[1, 0])) == [1, 0, 0]
    assert predict(Layer(1, 1, weights=[[3]])) == [-3, 0, 6]


def test_loss_is_independent_of_array_layout():
    network, x, y = make_problem([4, 8, 3], 50)
    read_only = x.copy()
    read_only.setflags(write=False)
    for variant in (np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x.tolist(), read_only):
        assert_close(network.loss(variant, y.astype("uint8")), network.loss(x, y))


X, Y = np.zeros((4, 2)), [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda _: Network([Layer(2, 3), Layer(4, 1)]), "takes 4 inputs, but layer 1 gives 3"),
        (lambda _: Network([Layer(2, 3, "softmax"), Layer(3, 1)]), "only the last"),
        (lambda _: Network([]), "at least one"),
        (lambda _: Network([Layer(2, 1)], loss="binary_log_loss"), "use squared_error"),
        (lambda _: Network([Layer(2, 1)], dtype="float16"), "float32 or float64"),
        (lambda _: Network([Layer(2, 1)], seed=-1), "seed"),
        (lambda _: Network([Layer(2, 1)], weights=[1, 2]), r"\(3,\), not \(2,\)"),
        (lambda _: Network([Layer(2, 1, "sigmoid")]).loss(X, Y), "got 2 in row 2"),
        (lambda _: Layer(2, 3, "swish"), "silu"),
        (lambda _: Layer(2, 0), "neurons"),
        (lambda _: Layer(10**6, 10**6), "limit"),
        (lambda _: Layer(2, 3, weights=np.ones((3, 2))), r"\(2, 3\), not \(3, 2\)"),
        (lambda n: n(np.zeros((4, 5))), "5 columns, but the first layer takes 2"),
        (lambda n: n([["a", "b"]]), "numbers"),
        (lambda n: n([[0, 1e300]]), r"x\[0, 1\].*too large for float32"),
        (lambda n: n.loss(X, Y[:3]), "4 rows"),
        (lambda n: n.loss(X, np.ones((4, 3))), "probabilities"),
        (lambda n: n.train(X, [0, 1, 3, 0]), "holds 3, but the classes are 0 to 2"),
        (lambda n: n.train(X, [0, 1, 0.5, 0]), "holds 0.5"),
        (lambda n: n.train(X[:0], []), "no rows"),
        (lambda n: n.train(X, Y, row_weights=[1, 1, -1, 1]), "negative"),
        (lambda n: n.train(X, Y, row_weights=[0, 0, 0, 0]), "all zero"),
        (lambda n: n.train(X, Y, batch_size=0), "batch_size"),
        (lambda n: n.train(X, Y, dropout=1), "dropout"),
        (lambda n: n.train(X, Y, optimizer="adam"), "Adam"),
        (lambda n: n.train(X, Y, optimizer=SGD(-1)), "learning_rate"),
        (lambda n: n.train(X, Y, optimizer=Adam([0.1, 0.2])), "2 values for 1"),
        (lambda n: n.train(X, Y, layer_rates=[1]), "1 values for 2"),
        (lambda n: n.train(X, Y, schedule=lambda t: -1), "schedule"),
        (lambda n: n.train(X, Y, schedule=schedules.Cosine(5, warmup=5)), "warmup"),
        (lambda n: n.train(X, Y, validation=(X[:, :1], Y)), "validation data, x has 1 columns"),
        (lambda n: Population(n, [0, 1]).train(X, Y, rows=[[0], [4]]), "from 0 to 3"),
    ],
)
def test_invalid_arguments_raise_and_change_no_weights(invalid_call, message):
    network = Network.of_sizes([2, 4, 3], output="softmax", seed=0)
    initial_weights = network.weights.copy()
    with pytest.raises(InputError, match=message):
        invalid_call(network)
    assert_array_equal(network.weights, initial_weights)
