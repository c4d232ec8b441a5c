"""Training from a generator of batches."""

import copy
from itertools import cycle
from unittest.mock import Mock

import numpy as np
import pytest
from cases import assert_close, make_problem
from numpy.testing import assert_array_equal

from glassnet import SGD, DivergenceError, InputError, schedules


def split_into_batches(x, y):
    return [(x[i : i + 8], y[i : i + 8]) for i in range(0, len(x), 8)]


@pytest.mark.parametrize(
    "source_type", ["list", "function", "list function", "endless", "short list"]
)
@pytest.mark.parametrize(("reduction", "row_count"), [("mean", 50), ("sum", 64)])
def test_batches_train_like_arrays(source_type, reduction, row_count):
    network, x, y = make_problem([4, 8, 3], row_count, l1=0.01, l2=0.1, reduction=reduction)
    expected, batches = copy.deepcopy(network), split_into_batches(x, y)
    options = {"epochs": 3, "dropout": 0.2, "validation": (x, y)}
    options["schedule"] = schedules.Cosine(3, warmup=0.5)
    source, steps_per_epoch = {
        "list": (batches, None),
        "function": (lambda: (batch for batch in batches), len(batches)),
        "list function": (lambda: batches, None),
        "endless": (cycle(batches), len(batches)),
        "short list": (batches, 100),
    }[source_type]
    network.train(source, steps_per_epoch=steps_per_epoch, **options)
    expected.train(x, y, batch_size=8, shuffle=False, **options)
    assert_array_equal(network.weights, expected.weights)
    assert_close(network.history.loss, expected.history.loss)
    assert_close(network.history.validation_loss, expected.history.validation_loss)


def test_batches_of_unknown_length_are_read_once_and_their_schedule_warns():
    network, x, y = make_problem([4, 8, 3], 50)
    create_batches = Mock(side_effect=lambda: (batch for batch in split_into_batches(x, y)))
    with pytest.warns(UserWarning, match="without steps_per_epoch, schedule cannot advance"):
        network.train(create_batches, epochs=2, schedule=schedules.Cosine(2))
    assert create_batches.call_count == network.history.epochs == 2


def test_training_resumes_after_an_invalid_batch():
    network, x, y = make_problem([4, 8, 3], 50)
    expected, batches = copy.deepcopy(network), split_into_batches(x, y)
    with pytest.raises(InputError, match="NaN"):
        network.train([*batches[:3], (x * np.nan, y)], epochs=2)
    network.train(batches, epochs=2, resume=True)
    expected.train(batches, epochs=2)
    assert_array_equal(network.weights, expected.weights)
    assert_array_equal(network.history.loss, expected.history.loss)


def test_invalid_batch_sources_raise():
    network, x, y = make_problem([4, 8, 1], 50, output="identity")
    with pytest.raises(InputError, match="only once"):
        network.train(iter(split_into_batches(x, y)), epochs=2)
    with pytest.raises(InputError, match="no batches for epoch 2"):
        network.train(iter(split_into_batches(x, y)), epochs=2, steps_per_epoch=7)
    with pytest.raises(InputError, match="needs x and y"):
        network.train(x)
    with pytest.raises(InputError, match="steps_per_epoch is for batches"):
        network.train(x, y, steps_per_epoch=2)
    with pytest.raises(InputError, match="batch_size requires x and y"):
        network.train(split_into_batches(x, y), batch_size=4)
    with pytest.raises(InputError, match="no effect without patience"):
        network.train(split_into_batches(x, y), tolerance=0.1)
    summed, *_ = make_problem([4, 8, 1], 50, output="identity", reduction="sum", l2=0.1)
    with pytest.raises(InputError, match=r"reduction='sum'.* requires steps_per_epoch"):
        summed.train(iter(split_into_batches(x, y)), epochs=1)
    with pytest.raises(DivergenceError):
        network.train(cycle(split_into_batches(x, y)), epochs=1, optimizer=SGD(1e6))
    assert np.isfinite(network(x)).all()


def test_epochs_shorter_than_a_list_of_batches_cycle_through_it():
    network, x, y = make_problem([4, 8, 3], 48)
    expected, batches = copy.deepcopy(network), split_into_batches(x, y)
    network.train(batches, epochs=3, steps_per_epoch=4)
    expected.train(batches, epochs=2)
    assert_array_equal(network.weights, expected.weights)
