"""The shuffled order of rows, recovered from the weights of a network that records it."""

import numpy as np
import pytest

from glassnet import SGD, Layer, Network, Population


def record_row_positions(row_count, seeds, epoch=0):
    """Return the step of `epoch` in which each row is used: seeds × row_count.

    Row i updates only weight i, by a multiple of the learning rate that the schedule sets to
    1 + step.
    """
    learning_rate = 1e-13
    network = Network([Layer(row_count, 1)], dtype="float64")
    population = Population(network, seeds, weights=np.zeros(row_count + 1))
    x = np.eye(row_count)
    y = np.ones(row_count)
    options = {"batch_size": 1, "schedule": lambda time: 1 + time % 1 * row_count}
    population.train(x, y, epochs=epoch, optimizer=SGD(0), **options)
    population.train(x, y, epochs=1, optimizer=SGD(learning_rate), **options)
    return np.round(population.weights[:, 1:] / learning_rate).astype(int) - 1


@pytest.mark.parametrize("row_count", [*range(2, 20), 99, 100, 101, 500])
def test_shuffle_is_a_permutation(row_count):
    positions = record_row_positions(row_count, range(3))
    assert (np.sort(positions) == np.arange(row_count)).all()


def test_order_is_determined_by_seed_and_epoch():
    first_epoch = record_row_positions(50, [0, 1])
    repeated = record_row_positions(50, [0, 1])
    second_epoch = record_row_positions(50, [0, 1], epoch=1)
    assert (first_epoch == repeated).all()
    assert (first_epoch[0] == first_epoch[1]).mean() < 0.2
    assert (first_epoch == second_epoch).mean() < 0.2


@pytest.mark.parametrize("row_count", [10, 150])
def test_positions_are_uniformly_distributed(row_count):
    positions = record_row_positions(row_count, range(4000))
    counts = np.stack([np.bincount(samples, minlength=row_count) for samples in positions.T])
    assert counts.std() < 1.2 * np.sqrt(4000 / row_count)
    # Adjacent rows of a sorted file must end up as far apart as any other pair.
    assert np.abs(np.diff(positions)).mean() == pytest.approx((row_count + 1) / 3, rel=0.03)
