"""Every pair of a network's options and interfaces: the reference result, or a refusal by name."""

import copy
import pickle
from collections import namedtuple

import dask.array as da
import numpy as np
import pytest
from cases import assert_close, make_problem
from local_cluster import client as client
from model_files import assert_onnx_matches, reload_model
from pairwise import select_pairwise_cases
from reference import LOSSES, ReferenceNetwork

from glassnet import (
    LBFGS,
    SGD,
    Adam,
    InputError,
    LevenbergMarquardt,
    MLPClassifier,
    MLPRegressor,
    Population,
    inspect,
)
from glassnet.nn import losses

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROW_COUNT = 24
L2 = 0.2
OPTIMIZERS = {
    "adam": Adam(0.01, epsilon=1e-3),
    "sgd": SGD(0.002, momentum=0.9, nesterov=True),
    "lbfgs": LBFGS(),
    "lm": LevenbergMarquardt(),
}
SECOND_ORDER = ("lbfgs", "lm")
# Most cases on the GPU have the second values. Its interpreter is slow, so those are cheap ones.
FACTORS = {
    "loss": [*LOSSES, "huber_loss"],
    "source": ["arrays", "batches", "partitions", "client"],
    "optimizer": list(OPTIMIZERS),
    "regularizer": ["none", "l2", "summed l2", "dropout"],
    "model": ["Network", "estimator", "Population"],
    "precision": ["float64", "float32", "bfloat16"],
    "layers": ["plain", "residual", "layer_norm"],
    "activation": ["tanh", "user activation"],
    "outputs": ["one output", "three outputs"],
    "weights": ["unweighted", "weighted"],
    "device": ["cpu", "cuda"],
}
# The pairs that are refused, with a pattern for the message.
REFUSALS = {
    **{
        ("lm", loss): f"Levenberg-Marquardt requires the loss squared_error; got {loss}"
        for loss in FACTORS["loss"]
        if loss != "squared_error"
    },
    ("lm", "cuda"): "Levenberg-Marquardt requires device='cpu'",
    **{
        (optimizer, value): f"{type(OPTIMIZERS[optimizer]).__name__} .* {value}"
        for optimizer in SECOND_ORDER
        for value in ("dropout", "batches", "client")
    },
    ("partitions", "dropout"): "full-batch descent over Dask partitions has no dropout",
    ("estimator", "summed l2"): "unexpected keyword argument 'reduction'",
    ("estimator", "client"): "unexpected keyword argument 'client'",
}
Case = namedtuple("Case", FACTORS, defaults=[values[0] for values in FACTORS.values()])


def softplus(z, math):
    return math.logaddexp(z, 0.0), 1 / (1 + math.exp(-z))


def huber_loss(prediction, y, math):
    slope = math.minimum(math.maximum(prediction - y, -1.0), 1.0)
    return slope * (prediction - y - slope / 2), slope


class Problem:
    """The data of a case, its untrained network, and that network's equivalent in NumPy."""

    def __init__(self, case):
        self.case = case
        self.dtype = "float64" if case.precision == "float64" else "float32"
        self.shared_options = {
            "layer_norm": case.layers == "layer_norm",
            "residual": case.layers == "residual",
            "precision": "bfloat16" if case.precision == "bfloat16" else "float32",
            "device": case.device,
        }
        is_user_activation = case.activation == "user activation"
        self.activation = softplus if is_user_activation else "tanh"
        self.loss = huber_loss if case.loss == "huber_loss" else case.loss
        self.network, *_ = self._make_problem(self.activation, self.loss)
        self.built_in_network, self.x, self.y = self._make_problem(
            "softplus" if is_user_activation else "tanh", case.loss.replace("huber_loss", "huber")
        )
        if self.y.shape[1:] == (1,):
            self.y = self.y[:, 0]
        # Batches take their weights as given, so each batch has a mean of 1.
        self.row_weights = (
            np.resize([0, 0.5, 2.5], ROW_COUNT) if case.weights == "weighted" else None
        )
        is_full_batch = case.source == "partitions" or case.optimizer in SECOND_ORDER
        self.batch_size = ROW_COUNT if is_full_batch else ROW_COUNT // 2
        self.epoch_count = 2 if is_full_batch else 1  # two steps

    def _make_problem(self, activation, loss):
        case = self.case
        output = (loss in LOSSES and losses.LOSSES[loss].output_activation) or "identity"
        output_count = (1 if case.outputs == "one output" else 3) + 2 * (output == "softmax")
        options = self.shared_options | {"loss": loss, "l2": L2 * ("l2" in case.regularizer)}
        options["reduction"] = "sum" if case.regularizer == "summed l2" else "mean"
        problem = make_problem(
            [6, 5, 5, output_count], ROW_COUNT, activation, output, dtype=self.dtype, **options
        )
        for layer in problem[0].layers[:-1] if case.layers == "layer_norm" else ():
            layer.gains, layer.shifts = np.ones(5), np.zeros(5)  # as in an estimator
        return problem

    def create_reference(self, weights):
        self.built_in_network.weights = weights
        return ReferenceNetwork(self.built_in_network)

    def create_estimator(self, dropout):
        case, layers = self.case, self.network.layers
        options = self.shared_options | {
            "hidden_layer_sizes": (5, 5),
            "activation": self.activation,
            "solver": case.optimizer,
            "alpha": self.network.objective.l2 * self.batch_size,
            "initial_weights": ([a.weights for a in layers], [a.biases for a in layers]),
            "max_iter": self.epoch_count,
            "shuffle": False,
            "dropout": dropout,
            "random_state": 0,
        }
        if case.optimizer not in SECOND_ORDER:
            options["learning_rate_init"] = OPTIMIZERS[case.optimizer].learning_rate
            options |= {"batch_size": self.batch_size, "epsilon": OPTIMIZERS["adam"].epsilon}
        if case.regularizer == "summed l2":
            options["reduction"] = "sum"
        if case.loss == "quantile":
            options["quantile"] = 0.8
        if case.loss.endswith("log_loss"):
            return MLPClassifier(**options)
        return MLPRegressor(loss=self.loss, **options)

    def train_model(self, client, dropout=0.0):
        """Return the trained model of the case."""
        case = self.case
        arrays = [array for array in (self.x, self.y, self.row_weights) if array is not None]
        batches = list(zip(*(np.split(array, 2) for array in arrays), strict=True))
        if case.source == "partitions":
            arrays = [da.from_array(array, (14, *array.shape[1:])) for array in arrays]
        options = {"client": client} if case.source == "client" else {}

        if case.model == "estimator":
            estimator = self.create_estimator(dropout)
            if case.source != "batches":
                return estimator.fit(*arrays, **options)
            if case.loss.endswith("log_loss"):
                options["classes"] = np.unique(self.y) if self.y.ndim == 1 else range(3)
            for batch in batches:
                estimator.partial_fit(*batch, **options)
            return estimator

        model = copy.deepcopy(self.network)
        if case.model == "Population":
            model = Population(model, [0, 1], weights=[model.weights / 2, model.weights])
        options |= {"epochs": self.epoch_count, "optimizer": OPTIMIZERS[case.optimizer]}
        if case.source == "batches":
            model.train(batches, dropout=dropout, **options)
        else:
            options["row_weights"] = arrays[2] if self.row_weights is not None else None
            options["batch_size"] = None if self.batch_size == ROW_COUNT else self.batch_size
            model.train(*arrays[:2], dropout=dropout, shuffle=False, **options)
        return model


def get_weights(model):
    """Return the flat weights of a network or an estimator, or of a population's last member."""
    return (model._parameters.weights if hasattr(model, "coefs_") else model.member_weights)[-1]


def check_training(problem, model):
    case = problem.case
    is_estimator = case.model == "estimator"
    data = problem.x, problem.y, problem.row_weights
    reference = problem.create_reference(problem.network.weights)
    precision = model.training_precision_ if is_estimator else model.training_precision
    if case.optimizer in SECOND_ORDER:
        final_cost = problem.create_reference(get_weights(model)).loss(*data)
        initial_cost = reference.loss(*data)
        if is_estimator:
            assert_close(model.loss_, final_cost, problem.dtype, 10)
        else:  # `history.loss` is the cost before each step
            assert_close(model.history.loss[0].flat[-1], initial_cost, problem.dtype, 10)
        assert final_cost < 0.99 * initial_cost
        assert precision == "float64"
        return
    is_rounded = (case.precision, case.device) == (
        "bfloat16",
        "cuda",
    ) and case.source != "partitions"
    assert precision == ("bfloat16" if is_rounded else problem.dtype)
    optimizer = OPTIMIZERS[case.optimizer]
    reference.train(*data[:2], problem.epoch_count, problem.batch_size, optimizer, data[2])
    error = np.linalg.norm(get_weights(model) - reference.weights)
    relative_error = error / np.linalg.norm(reference.weights - problem.network.weights)
    bounds = {"float64": (0, 1e-10), "float32": (0, 2e-4), "bfloat16": (2e-4, 0.1)}[precision]
    assert bounds[0] <= relative_error < bounds[1]


def check_outputs(problem, model, tmp_path):
    """Check the predictions of `model`, its copies and its ONNX graph."""
    x = problem.x
    reference = problem.create_reference(get_weights(model))
    expected = reference.forward(x)[1][-1]
    is_classifier = problem.case.loss.endswith("log_loss")
    is_estimator = problem.case.model == "estimator"

    def compute_outputs(model, x):
        if not is_estimator:
            return model(x)
        return model.predict_proba(x) if is_classifier else model.predict(x)

    rows = da.from_array(x, (14, -1)) if problem.case.source == "partitions" else x
    outputs = np.asarray(compute_outputs(model, rows))
    assert_close(outputs.reshape(len(x), -1)[:, -expected.shape[1] :], expected, problem.dtype, 10)
    loaded = reload_model(model, tmp_path)
    unpickled = pickle.loads(pickle.dumps(model))
    unpickled.device = "cpu"
    for other in (loaded, unpickled):
        assert_close(compute_outputs(other, x), outputs, problem.dtype, 10)
    assert_onnx_matches(loaded, tmp_path, x, loaded.predict(x), *[outputs] * is_classifier)


def check_figures(problem, model):
    """`inspect` takes no row weights, and shows the cost of the rows without them."""
    x, y = problem.x, problem.y
    reference = problem.create_reference(get_weights(model))
    numbers = inspect(model, x, y, device="cpu").cost_along((1, 1, 1)).numbers
    _, cost, derivative = numbers.ball[-1]
    assert_close(cost, reference.loss(x, y), problem.dtype, 10)
    assert derivative == pytest.approx(reference.gradient(x, y)[0][0, 1], rel=1e-3, abs=1e-5)


def parametrize_cases(cases):
    values = [pytest.param(case, case.device, id="-".join(case)) for case in cases]
    return pytest.mark.parametrize(("case", "device"), values, indirect=["device"])


@parametrize_cases(map(Case._make, select_pairwise_cases(FACTORS, REFUSALS)))
@pytest.mark.filterwarnings("ignore:precision='bfloat16' has no effect without solver")
def test_pair_matches_the_reference(case, device, client, tmp_path):
    problem = Problem(case)
    model = problem.train_model(client)
    check_training(problem, model)
    if case.regularizer == "dropout":  # which the reference lacks
        weights = get_weights(problem.train_model(client, dropout=0.3))
        assert np.abs(weights - get_weights(model)).max() > 1e-4
    model = model[1] if case.model == "Population" else model
    check_outputs(problem, model, tmp_path)
    check_figures(problem, model)


@parametrize_cases(
    Case(**{name: value for name in FACTORS for value in pair if value in FACTORS[name]})
    for pair in REFUSALS
)
def test_refusal_names_the_pair(case, device, client):
    (pattern,) = [pattern for pair, pattern in REFUSALS.items() if {*pair} <= {*case}]
    with pytest.raises((InputError, TypeError), match=pattern):
        Problem(case).train_model(client, dropout=0.3 * (case.regularizer == "dropout"))
