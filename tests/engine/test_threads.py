"""Results do not depend on thread scheduling, and threads leave no state in the process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import assert_close, make_problem, run_python

from glassnet import Adam


def train_weights(threads, callback=None):
    network, x, y = make_problem([30, 90, 90, 4], 1000, "relu", dtype="float32", threads=threads)
    network.train(x, y, epochs=6, batch_size=199, dropout=0.1, callback=callback)
    return network.weights


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_same_seed_and_thread_count_give_bit_identical_weights(threads):
    expected = train_weights(threads)
    # With many more threads than cores, threads claim each other's shards.
    with ThreadPoolExecutor(4) as pool:
        for weights in pool.map(train_weights, [threads] * 8):
            np.testing.assert_array_equal(weights, expected)
    np.testing.assert_array_equal(train_weights(threads, callback=lambda _: False), expected)
    assert_close(expected, train_weights(1), "float32", 50)


def test_training_works_in_a_process_forked_after_training():
    program = """
import multiprocessing
from cases import make_problem

def train_network(_):
    network, x, y = make_problem([30, 90, 4], 2000, threads=2)
    return network.train(x, y, epochs=5, batch_size=200).loss[-1]

expected = train_network(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(train_network, range(4)) == [expected] * 4)
"""
    assert run_python("-c", program).stdout == "True\n"


def test_denormals_are_flushed_in_kernels_but_not_in_the_caller():
    network, x, y = make_problem([3, 8, 2], 20, "relu", dtype="float32")
    network.train(x, y, epochs=5)
    network.layers[0].biases = np.full(8, -100)  # dead neurons, whose moments decay
    network.train(x, y, epochs=900, optimizer=Adam(beta2=0.9))  # 0.9 ** 900 is about 1e-41
    moments = np.abs(network.run.state.moments)
    smallest_normal = np.finfo(np.float32).smallest_normal
    assert (moments < 1e-30).any()
    assert not ((moments > 0) & (moments < smallest_normal)).any()
    assert smallest_normal / np.float32(4) > 0
