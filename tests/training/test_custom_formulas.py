"""A user's activation and loss. The tests share a few formulas, since each is compiled once."""

import json
import math as python_math
import pickle

import numpy as np
import pytest
from cases import assert_close, flatten_matrices, make_problem

from glassnet import (
    SGD,
    DivergenceError,
    InputError,
    Layer,
    Network,
    Population,
    grid_search,
    inspect,
)
from glassnet.nn import activations
from glassnet.nn.activations import (
    ACTIVATIONS,
    activation_from_json,
    activation_to_json,
    resolve_activation,
)
from glassnet.nn.derivative_check import check_derivative
from glassnet.nn.losses import LOSSES, loss_from_json, loss_to_json, resolve_loss


def softplus(z, math):
    return math.logaddexp(z, 0.0), 1 / (1 + math.exp(-z))


def log_cosh(prediction, y, math):
    residual = prediction - y
    return math.logaddexp(residual, -residual) - 0.6931471805599453, math.tanh(residual)


def half_square(prediction, y, math):
    residual = prediction - y
    return 0.5 * residual * residual, residual


def test_cost_and_gradient_match_numpy_and_central_differences(device):
    network, x, y = make_problem([3, 5, 2], 9, softplus, "tanh", loss=log_cosh, device=device)
    row_weights = np.linspace(0.5, 2, 9)

    def compute_cost(weights):
        hidden, output = weights[:20].reshape(5, 4), weights[20:].reshape(2, 6)
        a = np.log(1 + np.exp(x @ hidden[:, 1:].T + hidden[:, 0]))
        residuals = np.tanh(a @ output[:, 1:].T + output[:, 0]) - y
        return np.average(np.log(np.cosh(residuals)).sum(axis=1), weights=row_weights)

    weights = network.weights
    steps = 1e-6 * np.eye(len(weights))
    expected = [(compute_cost(weights + h) - compute_cost(weights - h)) / 2e-6 for h in steps]
    assert_close(network.loss(x, y, row_weights), compute_cost(weights))
    gradient = flatten_matrices(network.gradient(x, y, row_weights))
    np.testing.assert_allclose(gradient, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("device", "member_count"), [("cpu", 1), ("cpu", 40), ("cuda", 2)], indirect=["device"]
)
def test_population_trains_like_one_with_the_equal_built_ins(device, member_count):
    """40 members are computed in packs."""
    weights = []
    for hidden, loss in [("tanh", "squared_error"), (activations.tanh, half_square)]:
        network, x, y = make_problem([2, 3, 1], 8, hidden, "identity", loss=loss, device=device)
        population = Population(network, range(member_count))
        population.train(x, y, epochs=1, batch_size=8, optimizer=SGD(0.5), dropout=0.1)
        assert_close(population[0].loss(x, y), population.loss(x, y)[0])
        weights.append(population.weights)
    assert_close(*weights)
    assert repr(population[0]).endswith("loss='half_square')")


def test_functions_with_one_name_keep_their_own_graphs():
    def create_leaky_relu(slope):
        return lambda z, math: (math.where(z > 0, z, slope * z), math.where(z > 0, 1, slope))

    layers = [Layer(1, 1, create_leaky_relu(slope), weights=[[1]]) for slope in (0.5, 0.25)]
    network = pickle.loads(pickle.dumps(Network(layers, dtype=np.float64)))
    assert network([-8, 3]).tolist() == [[-1], [3]]


def test_function_named_like_a_built_in_is_not_mistaken_for_it():
    def sigmoid(z, math):
        return softplus(z, math)

    network = Network([Layer(1, 1, sigmoid, weights=[[1]])], dtype=np.float64)
    assert repr(network) == "Network([Layer(1, 1, custom_sigmoid)], loss='squared_error')"
    assert_close(network.predict([3]), [np.log(1 + np.exp(3))])


def test_report_shows_custom_formulas(tmp_path):
    network, x, y = make_problem([2, 4, 1], 60, softplus, "identity", loss=log_cosh)
    network.train(x, y, epochs=5)
    inspect(network, x, y).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "custom_softplus" in page
    assert "log cosh" in page


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_built_in_derivatives_pass_the_check(name):
    check_derivative(ACTIVATIONS[name].formula, "z")


@pytest.mark.parametrize(
    "activation",
    [
        lambda z, math: (math.minimum(math.maximum(z, 0), 6), (z > 0) & (z < 6)),
        lambda z, math: (math.sin(30 * z), 30 * math.cos(30 * z)),
        lambda z, math: (math.log(z), 1 / z),
        lambda z, math: (math.log(1 - 1 / (1 + np.exp(-z))), -1 / (1 + np.exp(-z))),
        lambda z, math: (z + 1e6, 1),
        lambda z, math: (math.exp(-(z**2)), -2 * z * math.exp(-(z**2))),
    ],
)
def test_kinks_domains_and_rounding_do_not_fail_the_check(activation):
    assert resolve_activation(activation).input_count == 1


def test_wrong_derivative_names_the_point_and_both_values():
    def cube(z, math):
        return z**3, 2 * z**2

    with pytest.raises(InputError) as error:
        Layer(1, 1, cube)
    template = "the derivative d cube / d z is wrong: at z = {:.6g} the formula returns {:.6g}, "
    z = np.geomspace(0.0113, 12.7, 40)[25]
    expected = template.format(z, 2 * z**2) + f"but finite differences give {3 * z**2:.6g}"
    assert str(error.value) == expected


def branch_on_value(z, math):
    return (z, 1.0) if z > 0 else (0.0, 0.0)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (branch_on_value, r"math\.where"),
        (lambda z, math: (max(z, 0), 1), r"math\.maximum"),
        (lambda z, math: (python_math.exp(z), 1), "formula's math argument"),
        (lambda z, math: (math.erf(z), 1), r"math\.erf is not supported.*logaddexp"),
        (lambda z, math: (z % 2, 1), "remainder is not supported"),
        (lambda z, math: (z**z, 1), "constant exponent"),
        (lambda z, math: (z * np.ones(3), 1), "finite numbers"),
        (lambda z, math: (z, None), "finite numbers"),
        (lambda z, math: (1.0, 0.0), "depends on an input"),
        (lambda z, math: z, "must return a pair"),
        (lambda z: (z, 1), r"must take the arguments \(z, math\)"),
        (np.tanh, r"must take the arguments \(z, math\)"),
        (lambda z, math: (math.log(-1 - z * z), 1), "not finite"),
        (lambda z, math: (z, 1.001), "is wrong"),
        (lambda z, math: (abs(z), 1), "is wrong: at z = -"),
        (lambda z, math: (z, math.sqrt(z) / math.sqrt(z)), "returns nan"),
        (lambda z, math: (sum(z for _ in range(2000)), 2000), "at most 1000 operations"),
        ("swish", "softplus, elu, mish, sin, softmax, or a function"),
    ],
)
def test_invalid_activation_is_rejected(activation, message):
    with pytest.raises(InputError, match=message):
        Layer(1, 1, activation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda a, y, math: ((a - y) ** 2, a - y)}, "d prediction.*prediction = .*, y = "),
        ({"loss": softplus}, r"\(prediction, y, math\)"),
        ({"loss": resolve_activation(softplus)}, "input_count 2"),
        ({"loss": log_cosh, "output": "softmax"}, "log_cosh is incompatible"),
        ({"loss": log_cosh, "loss_parameter": 1}, "takes no loss_parameter"),
        ({"loss": "quantile", "loss_parameter": [[0.1, 0.9]]}, "as one number"),
        ({"loss": "quantile", "loss_parameter": [0.1, 0.2, 0.3, 0.4, 0.5]}, "has 5 values for"),
    ],
)
def test_invalid_loss_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Network.of_sizes([2, 2], **options)


def test_layer_subclass_is_rejected_with_the_reason():
    class Doubled(Layer):
        pass

    with pytest.raises(InputError, match="Doubled is a subclass of Layer"):
        Network([Doubled(1, 1)])


def test_activations_and_losses_round_trip_through_json():
    for key in map(resolve_activation, [*ACTIVATIONS, "softmax", softplus]):
        assert activation_from_json(json.loads(json.dumps(activation_to_json(key)))) == key
    for config in [*map(resolve_loss, [*LOSSES, log_cosh]), resolve_loss("huber", 2)]:
        assert loss_from_json(json.loads(json.dumps(loss_to_json(config)))) == config


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "<b>"},
        {"input_count": 2},
        {"code": "pass"},
        {"nodes": None},
        {"nodes": [[]]},
        {"nodes": [["save", 0]]},
        {"nodes": [[["exp"], 0]]},
        {"nodes": [["exp", 1]]},
        {"nodes": [["exp", -1]]},
        {"nodes": [["exp", 0.0]]},
        {"nodes": [["exp", 0, 0]]},
        {"nodes": [["exp", 0], ["constant", "1"]]},
        {"nodes": [["exp", 0], ["constant", float("nan")]]},
        {"nodes": [["exp", 0], ["constant", 10**400]]},
        {"nodes": [["exp", 0], ["constant", 1.0], ["exp", 2]]},
        {"nodes": [["exp", 0], ["less", 0, 1], ["exp", 2]]},
        {"nodes": [["where", 0, 0, 0]]},
        {"nodes": [["less", 0, 0]]},
        {"outputs": [1]},
        {"outputs": [1, 2]},
    ],
)
def test_invalid_stored_graph_is_rejected(fields):
    valid = {"name": "grow", "input_count": 1, "nodes": [["exp", 0]], "outputs": [1, 1]}
    assert activation_from_json(valid)(0.0, np) == (1, 1)
    with pytest.raises(InputError):
        activation_from_json(valid | fields)


def relative_error(prediction, y, math):
    """It is not finite for y = 0, and is negative near y."""
    return (prediction / y - 1) ** 2 - 1, 2 * (prediction / y - 1) / y


def test_grid_search_finds_a_negative_minimum():
    network = Network([Layer(1, 1)], loss=relative_error, dtype="float64")
    result = grid_search(network, [0, 1, 2], [1, 3, 5], np.linspace(-5, 5, 101))
    np.testing.assert_allclose([*result.weights, result.cost], [1, 2, -1])


def test_row_of_weight_zero_may_be_outside_the_domain():
    network = Network([Layer(1, 1, weights=[[1]])], loss=relative_error, dtype="float64")
    assert network.loss([1, 2], [0, 4], [0, 1]) == -0.75
    assert network.gradient([1, 2], [0, 4], [0, 1])[0].tolist() == [[-0.25, -0.5]]
    with pytest.raises(DivergenceError, match="Or relative_error returned NaN or infinity"):
        network.train([1, 2], [0, 4], epochs=1)


def test_derivative_is_checked_far_from_zero():
    with pytest.raises(InputError, match="is wrong"):
        Layer(1, 1, lambda z, math: (math.minimum(math.maximum(z, 0), 200), z > 0))


@pytest.mark.parametrize(
    "activation",
    [
        lambda z, math: (math.sin(30 * z), 30 * math.cos(30 * z)),
        lambda z, math: (math.logaddexp(z, 0), math.exp(z) / (1 + math.exp(z))),
        lambda z, math: (math.log(1 + math.exp(z)), 1 / (1 + math.exp(-z))),
        lambda z, math: (math.exp(-z * z), -2 * z * math.exp(-z * z)),
        lambda z, math: (math.sqrt(z * z + 1) - z, z / math.sqrt(z * z + 1) - 1),
        lambda z, math: (z + math.sin(z * z), 1 + 2 * z * math.cos(z * z)),
        lambda z, math: (math.abs(z), math.where(z > 0, 1, -1)),
    ],
)
def test_correct_derivative_is_accepted_despite_overflow_or_oscillation(activation):
    assert Layer(1, 1, activation).activation.input_count == 1


@pytest.mark.parametrize("operation", [lambda z: z.clip(0), lambda z: z[z < 0]])
def test_array_idioms_get_an_error_that_names_where(operation):
    with pytest.raises(InputError, match="where"):
        Layer(1, 1, lambda z, math: (operation(z), 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sin_is_accurate_for_large_arguments(dtype):
    half_turns = np.pi * np.arange(1, 400_000, 997)
    z = np.concatenate([np.geomspace(1, 1e10, 5000), half_turns, [51_475, 1_999_501.4]]).astype(
        dtype
    )
    actual = Layer(1, 1, "sin", weights=[[1]], dtype=dtype)(z)[:, 0]
    np.testing.assert_allclose(
        actual, np.sin(z.astype(float)), atol=4e-7 if dtype == "float32" else 1e-11
    )


@pytest.mark.parametrize("name", ["inputs", "neurons", "activation", "layer_norm", "residual"])
def test_structure_of_a_layer_is_read_only(name):
    layer = Layer(2, 2)
    with pytest.raises(AttributeError):
        setattr(layer, name, getattr(layer, name))
