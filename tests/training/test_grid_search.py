"""Grid search over weights."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from cases import assert_close, make_problem
from reference import ReferenceNetwork

from glassnet import InputError, grid_search


@pytest.mark.parametrize("block_elements", [6, 100, 1 << 22])
@pytest.mark.parametrize("row_count", [5, 40])
def test_result_matches_a_brute_force_loop(block_elements, row_count, monkeypatch):
    monkeypatch.setattr("glassnet.training.grid_search._BLOCK_ELEMENTS", block_elements)
    network, x, y = make_problem([2, 1, 1], row_count, output="identity", l2=0.05)
    values = [[-1, 0.2, 1], [0.5], np.linspace(-2, 1.9, 7), [-0.4, 0.1], [-1, 0.3, 0.9, 2]]
    initial_weights, result = network.weights.copy(), grid_search(network, x, y, values)
    assert (network.weights == initial_weights).all()
    costs = {}
    for point in product(*values):
        network.weights = point
        costs[point] = ReferenceNetwork(network).loss(x, y)
    assert tuple(result.weights) == min(costs, key=costs.get)
    assert_close(result.cost, min(costs.values()))


def test_memory_does_not_grow_with_the_grid():
    network, x, y = make_problem([1, 2, 1], 2, output="sigmoid", dtype="float32")
    network.loss(x, y)
    tracemalloc.start()
    grid_search(network, x, y, np.linspace(-1, 1, 12))  # a gigabyte of weights
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_oversized_or_malformed_grid_raises():
    network, x, y = make_problem([3, 9, 2], 5)
    with pytest.raises(InputError, match=r"10\^56 points"):
        grid_search(network, x, y, range(10))
    with pytest.raises(InputError, match="each of 56 weights"):
        grid_search(network, x, y, [[0, 1], [0, 1]])
