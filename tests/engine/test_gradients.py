"""Backpropagation against the reference network and against central differences."""

import numpy as np
import pytest
from cases import assert_close, check_against_reference, flatten_matrices, make_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import ReferenceNetwork
from scipy.sparse import csc_array, csr_array

from glassnet import SGD, InputError, Layer, Network, Population
from glassnet.nn.activations import ACTIVATIONS

# exp overflows in deep random networks.
STABLE_ACTIVATIONS = [name for name in ACTIVATIONS if name != "exp"]
DTYPES = ["float32", "float64"]
OUTPUTS_AND_LOSSES = [
    ("softmax", "multiclass_log_loss"),
    ("sigmoid", "binary_log_loss"),
    ("identity", "absolute_error"),
    ("identity", "quantile"),
    ("silu", "huber"),
    *((name, "squared_error") for name in STABLE_ACTIVATIONS),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", range(1, 66))
def test_every_vector_and_tile_tail_matches_reference(size, dtype):
    """Each dimension in turn takes every size up to four of the widest registers."""
    check_against_reference(*make_problem([size, 5, 3], 11, dtype=dtype))
    check_against_reference(*make_problem([3, size, 9, 2], 11, dtype=dtype))
    check_against_reference(*make_problem([3, 7, size], 11, output="identity", dtype=dtype))
    check_against_reference(*make_problem([9, 13, 3], size, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_row_matches_reference_for_every_vector_tail(dtype):
    """One row has its own products, with weights in the lanes."""
    for size in range(1, 66):
        check_against_reference(*make_problem([size, 66 - size, size, 3], 1, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hidden", STABLE_ACTIVATIONS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.integers(2, 40), min_size=2, max_size=5),
    row_count=st.integers(1, 300),
    output_and_loss=st.sampled_from(OUTPUTS_AND_LOSSES),
    reduction=st.sampled_from(["mean", "sum"]),
    l2=st.sampled_from([0.0, 0.3]),
    has_row_weights=st.booleans(),
)
def test_random_networks_match_reference(
    hidden, dtype, sizes, row_count, output_and_loss, reduction, l2, has_row_weights
):
    output, loss = output_and_loss
    network, x, y = make_problem(
        sizes, row_count, hidden, output, loss=loss, reduction=reduction, l2=l2, dtype=dtype
    )
    row_weights = np.random.default_rng(1).uniform(0.1, 2, row_count) if has_row_weights else None
    check_against_reference(network, x, y, row_weights)


@pytest.mark.parametrize(
    ("output", "loss"),
    [*OUTPUTS_AND_LOSSES, *(("exp", loss) for loss in ("poisson", "gamma", "tweedie", "huber"))],
)
@pytest.mark.parametrize("hidden", STABLE_ACTIVATIONS)
def test_gradient_matches_central_differences(hidden, output, loss):
    network, x, y = make_problem([3, 5, 4, 2], 9, hidden, output, loss=loss, l2=0.1)
    row_weights = np.linspace(0, 2, 9)
    perturbations = 1e-6 * np.eye(len(network.weights))
    seeds = range(len(perturbations))
    above = Population(network, seeds, weights=network.weights + perturbations)
    below = Population(network, seeds, weights=network.weights - perturbations)
    expected = (above.loss(x, y, row_weights) - below.loss(x, y, row_weights)) / 2e-6
    gradient = flatten_matrices(network.gradient(x, y, row_weights))
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=2e-9)
    check_against_reference(network, x, y, row_weights)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("sizes", [[700, 130, 4], [20, 300, 300, 3], [4, 10, 1000]])
def test_large_layers_in_blocks_and_shards_match_reference(sizes, threads):
    check_against_reference(*make_problem(sizes, 777, threads=threads))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("density", [0, 0.01, 0.3])
@pytest.mark.parametrize("sizes", [[300, 3], [301, 17, 3], [5, 2, 2]])
@pytest.mark.parametrize("threads", [1, 3])
def test_sparse_input_matches_dense_input(sizes, density, dtype, threads):
    network, x, y = make_problem(sizes, 300, dtype=dtype, threads=threads)
    x *= np.random.default_rng(0).random(x.shape) < density
    sparse_x = csc_array(x)
    assert_close(network(sparse_x), network(x), dtype)
    assert_close(network.trace(sparse_x, y)[0].errors, network.trace(x, y)[0].errors, dtype)

    dense_population = Population(network, range(20))
    sparse_population = Population(network, range(20))
    dense_population.train(x, y, epochs=2, batch_size=140, optimizer=SGD())
    sparse_population.train(sparse_x, y, epochs=2, batch_size=140, optimizer=SGD())
    assert_close(sparse_population.weights, dense_population.weights, dtype)

    network.train(sparse_x, y, epochs=2, batch_size=140, optimizer=SGD())
    assert_close(network.gradient(sparse_x, y)[0], network.gradient(x, y)[0], dtype, 10)


def test_out_of_range_sparse_index_is_rejected():
    network, _, _ = make_problem([3, 2], 1)
    with pytest.raises(InputError, match="outside"):
        network(csr_array(([1.0], [7], [0, 1]), shape=(1, 3)))


def test_probability_targets_match_reference():
    network, x, _ = make_problem([4, 6, 3], 20)
    check_against_reference(network, x, np.random.default_rng(0).dirichlet([1, 1, 1], 20))


@pytest.mark.parametrize("row_count", [1, 6, 300])
def test_trace_matches_reference_in_every_layer(row_count):
    network, x, y = make_problem([4, 9, 5, 3], row_count, "silu")
    row_weights = np.linspace(1, 2, row_count)
    reference = ReferenceNetwork(network)
    pre_activations, activations = reference.forward(x)
    deltas = reference.compute_deltas(x, y, row_weights)
    expected_traces = zip(pre_activations, activations[1:], deltas, strict=True)
    traces = network.trace(x, y, row_weights)
    for trace, expected_trace in zip(traces, expected_traces, strict=True):
        for actual, expected in zip(trace, expected_trace, strict=True):
            assert_close(actual, expected)
    assert network.trace(x)[0].errors is None
    np.testing.assert_array_equal(network.trace(x)[-1].activations, network(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("member_count", [3, 31, 32, 33, 100])
@pytest.mark.parametrize("row_count", [6, 50])
def test_many_weight_vectors_match_reference(member_count, row_count, dtype):
    network, x, y = make_problem([2, 3, 3], row_count, dtype=dtype, l2=0.1)
    population = Population(network, range(member_count))
    references = [ReferenceNetwork(member) for member in population]
    assert_close(population.loss(x, y), [reference.loss(x, y) for reference in references], dtype)
    assert_close(population(x), [reference.forward(x)[1][-1] for reference in references], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("z", [50, 1e4, 1e30])
def test_log_losses_are_accurate_for_extreme_pre_activations(z, dtype):
    binary = Network([Layer(1, 1, "sigmoid", weights=[[1]])], dtype=dtype, reduction="sum")
    assert binary.loss([z, -z], [0, 1]) == pytest.approx(2 * z)
    assert binary.loss([z, -z], [1, 0]) == pytest.approx(2 * np.exp(-z), rel=1e-5, abs=0)
    np.testing.assert_allclose(binary.gradient([z], [0])[0], [[1, z]], rtol=1e-6)
    multiclass = Network([Layer(1, 3, "softmax", weights=[[1, 0, -1]])], dtype=dtype)
    assert multiclass.loss([z], [2]) == pytest.approx(2 * z)
    assert multiclass.loss([z], [0]) == pytest.approx(0, abs=1e-20)
    np.testing.assert_allclose(multiclass.gradient([z], [2])[0][:, 0], [1, 0, -1], atol=1e-20)
