"""Training steps against the NumPy reference."""

import numpy as np
import pytest
from cases import assert_close, make_problem
from reference import ReferenceNetwork
from scipy.sparse import csr_array

from glassnet import SGD, Adam, Layer, Network, Population, schedules

OPTIMIZERS = [
    SGD(0.02),
    SGD(0.01, momentum=0.9),
    SGD(0.01, momentum=0.8, nesterov=True, weight_decay=0.5),
    Adam(0.01),
    Adam(0.01, beta1=0.0, beta2=0.9, epsilon=1e-3, weight_decay=0.2),
]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("batch_size", [1, 10, 37])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_update_rules_match_the_reference(optimizer, batch_size, reduction, dtype):
    network, x, y = make_problem([5, 9, 3], 37, l2=0.05, reduction=reduction, dtype=dtype)
    reference, row_weights = ReferenceNetwork(network), np.linspace(0, 3, 37)
    schedule, rates = schedules.Cosine(4, warmup=1.5, final=0.1), [2.0, 0.5]
    reference.train(x, y, 4, batch_size, optimizer, row_weights, schedule, rates)
    network.train(
        x,
        y,
        epochs=4,
        batch_size=batch_size,
        optimizer=optimizer,
        shuffle=False,
        row_weights=row_weights,
        schedule=schedule,
        layer_rates=rates,
    )
    assert_close(network.weights, reference.weights, dtype, 10)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("batch_size", [150, 700])
def test_sharded_batches_match_the_reference_with_a_last_batch_of_one_row(batch_size, threads):
    network, x, y = make_problem([120, 50, 3], 2101, l2=0.01, threads=threads)
    reference = ReferenceNetwork(network)
    reference.train(x, y, 2, batch_size, Adam())
    network.train(x, y, epochs=2, batch_size=batch_size, shuffle=False)
    assert_close(network.weights, reference.weights, tolerance_factor=1000)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("batch_size", [7, None])
def test_history_reports_the_cost(reduction, batch_size):
    network, x, y = make_problem([5, 9, 3], 30, l2=0.3, reduction=reduction)
    row_weights = np.linspace(0, 3, 30)
    network.train(x, y, epochs=2, batch_size=batch_size, optimizer=SGD(0), row_weights=row_weights)
    assert_close(network.history.loss, [ReferenceNetwork(network).loss(x, y, row_weights)] * 2)


def test_row_weights_count_at_batch_size_one_and_may_be_zero_for_whole_batches():
    y, row_weights = np.repeat([9.0, 0, 1], [20, 50, 50]), np.repeat([0, 1, 3], [20, 50, 50])
    for batch_size, shuffle in ((1, True), (10, False)):
        network = Network([Layer(1, 1)], seed=0)
        options = {"batch_size": batch_size, "shuffle": shuffle, "row_weights": row_weights}
        network.train(np.zeros(120), y, epochs=600, optimizer=SGD(0.002), **options)
        assert network.layers[0].biases[0] == pytest.approx(0.75, abs=0.02)


def test_schedule_values():
    time = np.array([0, 1, 2, 6, 10, 11.0])
    assert_close(schedules.Cosine(10, warmup=2)(time), [0, 0.5, 1, 0.5, 0, 0])
    assert_close(schedules.Exponential(0.5)(time), [1, 1 / 2, 1 / 4, 1 / 64, 1 / 1024, 1 / 2048])
    assert_close(schedules.Steps(5, 0.1)(time), [1, 1, 1, 0.1, 0.01, 0.01])


def test_dropout_keeps_the_expected_activation():
    """With target 0 and a rate of 1, the output bias moves by minus the mean output."""
    hidden = Layer(1, 50, "relu", weights=np.ones((1, 50)))
    network = Network([hidden, Layer(50, 1, weights=np.ones((50, 1)))], seed=0, dtype="float64")
    assert network([1.0])[0, 0] == 50
    history = network.train(
        np.ones(20_000), np.zeros(20_000), epochs=1, batch_size=None, optimizer=SGD(1), dropout=0.1
    )
    mean = -network[2, 1, 0]
    assert mean == pytest.approx(50, abs=0.1)
    # Independent draws give a binomial's variance.
    assert 2 * history.loss[0] - mean**2 == pytest.approx(50 * 0.1 / 0.9, rel=0.05)


def test_dropout_gradient_matches_finite_differences():
    network, x, y = make_problem([3, 6, 5, 2], 12, "gelu")
    start, perturbations = network.weights, 1e-6 * np.eye(len(network.weights))
    points = np.vstack([start, start + perturbations, start - perturbations])
    population = Population(network, [7] * len(points), weights=points)  # one seed, one mask
    loss = population.train(x, y, epochs=1, optimizer=SGD(1), dropout=0.3).loss[0]
    above, below = np.split(loss[1:], 2)
    np.testing.assert_allclose(start - population.weights[0], (above - below) / 2e-6, atol=1e-8)
    assert loss[0] != pytest.approx(network.loss(x, y), rel=1e-3)


def test_l1_pushes_each_weight_but_the_biases_towards_zero():
    unpenalized, x, y = make_problem([5, 9, 3], 30, dtype="float64")
    penalized, *_ = make_problem([5, 9, 3], 30, l1=0.02, dtype="float64")
    penalized.weights = start = unpenalized.weights.copy()
    signs = np.sign(start) * unpenalized.objective.architecture.penalty_mask
    assert penalized.loss(x, y) == pytest.approx(unpenalized.loss(x, y) + 0.02 * signs @ start)
    cost = penalized.loss(x, y)
    for network in (unpenalized, penalized):
        network.train(x, y, epochs=1, batch_size=None, optimizer=SGD(0.1))
    assert_close(penalized.weights, unpenalized.weights - 0.1 * 0.02 * signs)
    assert penalized.history.loss[0] == pytest.approx(cost)


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("weight_decay", [0, 0.2])
@pytest.mark.parametrize("layer_rates", [None, (0.5, 2)])
def test_adam_matches_reference_with_any_optional_terms(l2, weight_decay, layer_rates):
    network, x, y = make_problem([3, 4, 2], 11, l2=l2)
    reference = ReferenceNetwork(network)
    arguments = {"epochs": 2, "batch_size": 4, "layer_rates": layer_rates}
    arguments["optimizer"] = Adam(0.01, weight_decay=weight_decay)
    network.train(x, y, shuffle=False, **arguments)
    reference.train(x, y, **arguments)
    assert_close(network.weights, reference.weights, tolerance_factor=100)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("sizes", [[300, 1], [131, 133, 2], [257, 3, 3, 2]])
def test_sparse_training_matches_the_reference(sizes, threads):
    """The first layer trains transposed, so every per-weight array must follow."""
    options = {"l2": 0.1, "threads": threads, "layer_norm": len(sizes) > 3}
    network, x, y = make_problem(sizes, 700, output="identity", **options)
    x *= np.random.default_rng(0).random(x.shape) < 0.005
    reference = ReferenceNetwork(network)
    arguments = {
        "epochs": 2,
        "batch_size": 300,
        "layer_rates": np.linspace(2, 1, len(sizes) - 1).tolist(),
    }
    arguments["optimizer"] = Adam(0.01, weight_decay=0.1)
    network.train(csr_array(x), y, shuffle=False, **arguments)
    reference.train(x, y, **arguments)
    assert_close(network.weights, reference.weights, tolerance_factor=1000)
    np.testing.assert_array_equal(network.history.snapshots[-1], network.weights)
