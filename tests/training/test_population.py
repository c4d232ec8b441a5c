"""A member of a population trains like a standalone network."""

import numpy as np
import pytest
from cases import assert_close, make_problem
from numpy.testing import assert_array_equal

from glassnet import SGD, Adam, Network, Population, schedules


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("member_count", [3, 70])
@pytest.mark.parametrize("batch_size", [7, None])
def test_member_equals_a_standalone_network(member_count, batch_size, dtype):
    _, x, y = make_problem([3, 5, 3], 40, dtype=dtype)
    rng = np.random.default_rng(0)
    rates, dropouts, l2s = rng.uniform(0, 0.3, (3, member_count))
    rows, row_weights = [rng.choice(40, 30) for _ in range(member_count)], rng.uniform(0, 2, 40)
    common_options = {
        "epochs": 5,
        "batch_size": batch_size,
        "schedule": schedules.Cosine(5),
        "layer_rates": [1, 2],
    }

    def create_network(**options):
        return Network.of_sizes([3, 5, 3], "tanh", "softmax", dtype=dtype, **options)

    population = Population(create_network(), range(10, 10 + member_count), l2=l2s)
    population.train(
        x,
        y,
        optimizer=Adam(rates),
        dropout=dropouts,
        rows=rows,
        row_weights=row_weights,
        **common_options,
    )
    for index in range(member_count):
        standalone = create_network(seed=10 + index, l2=l2s[index])
        indices = rows[index]
        options = {"optimizer": Adam(rates[index]), "dropout": dropouts[index]}
        standalone.train(
            x[indices], y[indices], row_weights=row_weights[indices], **options, **common_options
        )
        assert_close(population.weights[index], standalone.weights, dtype)
        assert_close(population.history.loss[:, index], standalone.history.loss, dtype)
        assert_array_equal(population[index](x), population(x)[index])


def test_members_may_differ_in_optimizer_batch_size_rows_and_validation():
    network, x, y = make_problem([3, 5, 3], 90)
    optimizers, batch_sizes = [SGD(0.5), Adam(0.05), SGD(0.1, 0.9)], [4, 9, 100]
    rows = [np.arange(90) < 30, range(20, 70), range(45, 90)]
    validation = [(x[a:b], y[a:b]) for a, b in ((30, 90), (0, 20), (0, 45))]
    common_options = {"epochs": 300, "patience": 4, "schedule": schedules.Exponential(0.99)}
    population = Population(network, [1, 2, 3], snapshot_bytes=1 << 20)
    standalone = list(population)
    history = population.train(
        x,
        y,
        optimizer=optimizers,
        batch_size=batch_sizes,
        rows=rows,
        validation=validation,
        **common_options,
    )
    assert len(set(history.best_epoch)) == 3
    for index, member in enumerate(standalone):
        options = {
            "optimizer": optimizers[index],
            "batch_size": batch_sizes[index],
            "validation": validation[index],
        }
        expected = member.train(x[rows[index]], y[rows[index]], **options, **common_options)
        assert_array_equal(population.weights[index], member.weights)
        assert_array_equal(
            history.validation_loss[: expected.epochs, index], expected.validation_loss
        )
        assert np.isnan(history.loss[expected.epochs :, index]).all()
        assert_array_equal(history.snapshots[: expected.epochs + 1, index], expected.snapshots)
        assert_array_equal(history.snapshots[-1, index], expected.snapshots[-1])


@pytest.mark.parametrize("member_count", [4, 64])
def test_diverged_member_stops_and_the_others_continue(member_count):
    network, x, y = make_problem([2, 3, 1], 10, "identity", "identity", dtype="float32")
    rates = np.resize([0.05, 30], member_count)
    population = Population(network, range(member_count), weights=network.weights)
    history = population.train(x, y, epochs=200, optimizer=SGD(rates))
    network.train(x, y, epochs=200, optimizer=SGD(0.05))
    assert_array_equal(history.diverged_epoch > 0, rates > 1)
    assert_array_equal(
        np.isfinite(history.loss).sum(axis=0)[1::2], history.diverged_epoch[1::2] - 1
    )
    assert np.isfinite(population.weights).all()
    assert (population.weights[::2] == network.weights).all()
