"""What every engine must do. Without a GPU, the GPU kernels run in Triton's interpreter."""

import copy
import pickle
from itertools import cycle

import numpy as np
import pytest
from cases import (
    EMBEDDING_ARCHITECTURE,
    assert_close,
    check_against_reference,
    compute_embedding_loss,
    make_problem,
)
from reference import ReferenceNetwork
from scipy.sparse import csr_array
from sklearn.metrics import mean_tweedie_deviance

import glassnet
from glassnet import SGD, Adam, DivergenceError, Network, Population, grid_search, schedules
from glassnet.engine import get_engine
from glassnet.engine.interface import EpochRange, TrainingState
from glassnet.nn.activations import ACTIVATIONS
from glassnet.nn.architecture import Architecture
from glassnet.nn.layers import LayerOptions
from glassnet.nn.losses import LossConfig
from glassnet.training.config import assign_rows, create_training_config
from glassnet.training.objective import Objective

pytestmark = pytest.mark.usefixtures("device")

OUTPUTS_AND_LOSSES = [
    ("softmax", "multiclass_log_loss"),
    ("sigmoid", "binary_log_loss"),
    ("exp", "poisson"),
    ("identity", "absolute_error"),
    ("identity", "quantile"),
    ("silu", "huber"),
    ("tanh", "squared_error"),
    ("identity", "squared_error"),
]
OPTIMIZERS = [
    SGD(0.05),
    SGD(0.05, momentum=0.8),
    SGD(0.05, momentum=0.8, nesterov=True, weight_decay=0.1),
    Adam(0.01, weight_decay=0.1),
]
every_design = pytest.mark.parametrize(
    ("device", "design"),
    [("cpu", None), ("cuda", "on_chip"), ("cuda", "layered"), ("cuda", "blocks")],
    indirect=True,
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("activation", "output_and_loss"), list(zip(ACTIVATIONS, cycle(OUTPUTS_AND_LOSSES)))
)
def test_activations_and_losses_match_the_reference(device, activation, output_and_loss, dtype):
    output, loss = output_and_loss
    network, x, y = make_problem(
        [3, 5, 2], 9, activation, output, loss=loss, l2=0.1, dtype=dtype, device=device
    )
    check_against_reference(network, x, y, row_weights=np.linspace(0, 2, 9))


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.2), ("gamma", 2)])
def test_deviances_match_scikit_learn(device, loss, power):
    options = {"loss_parameter": power} if loss == "tweedie" else {}
    network, x, y = make_problem([3, 2], 9, output="exp", loss=loss, device=device, **options)
    y[0, 0] = 1e-30  # 1 + y rounds to 1
    expected = mean_tweedie_deviance(y.ravel(), network(x).ravel(), power=power)
    assert network.loss(x, y) == pytest.approx(expected, rel=1e-10)  # two halves


@every_design
def test_each_output_has_its_own_loss_parameter(device, design):
    levels = np.array([0.1, 0.5, 0.8])
    network = Network.of_sizes(
        [2, 3], loss="quantile", loss_parameter=levels, seed=0, device=device
    )
    x = np.random.default_rng(0).normal(size=(9, 2))
    y = np.cos(np.arange(27.0)).reshape(9, 3)
    residuals = y - network(x)
    expected = np.maximum(levels * residuals, (levels - 1) * residuals).sum(axis=1).mean()
    assert network.loss(x, y) == pytest.approx(expected, rel=1e-5)
    bias_gradient = ((residuals < 0) - levels).mean(axis=0)
    assert_close(network.gradient(x, y)[0][:, 0], bias_gradient, "float32")


@every_design
@pytest.mark.parametrize("sizes", [[17, 33, 5, 18], [2, 3]])
def test_partial_tiles_and_blocks_match_the_reference(device, design, sizes):
    network, x, y = make_problem(sizes, 41, device=device)
    check_against_reference(network, x, y)


@every_design
def test_layer_norm_and_residual_match_the_reference(device, design):
    network, x, y = make_problem([3, 5, 5, 2], 19, device=device, layer_norm=True, residual=True)
    check_against_reference(network, x, y, row_weights=np.linspace(0, 2, 19))


def test_layer_norm_and_softmax_over_several_tiles_match_the_reference(device):
    check_against_reference(*make_problem([2, 130, 131], 19, device=device, layer_norm=True))


@pytest.mark.parametrize(("device", "design"), [("cuda", "blocks")], indirect=True)
def test_trace_has_every_tensor_of_the_cpu(device, design):
    network, x, y = make_problem([3, 4, 4, 2], 19, layer_norm=True, residual=True)
    objective = network.objective
    arguments = objective.architecture, objective.loss, network.weights
    dataset = objective.prepare_dataset(x, y)
    actual = get_engine(device).trace_tensors(*arguments, dataset)
    for tensor, expected in get_engine("cpu").trace_tensors(*arguments, dataset).items():
        assert_close(actual[tensor], expected, tolerance_factor=10)


def test_trace_with_soft_targets_matches_the_reference(device):
    network, x, _ = make_problem([4, 9, 5, 3], 21, "silu", device=device)
    y = np.random.default_rng(0).dirichlet([1, 1, 1], 21)
    reference = ReferenceNetwork(network)
    pre_activations, activations = reference.forward(x)
    deltas = reference.compute_deltas(x, y, np.ones(21))
    expected_traces = zip(pre_activations, activations[1:], deltas, strict=True)
    for trace, expected_trace in zip(network.trace(x, y), expected_traces, strict=True):
        for actual, expected in zip(trace, expected_trace, strict=True):
            assert_close(actual, expected)
    assert network.trace(x)[0].errors is None
    assert network(x[:0]).shape == (0, 3)


def test_row_of_weight_zero_is_excluded_even_if_its_loss_overflows(device):
    network = Network.of_sizes([1, 1], output="exp", weights=[0, 1], device=device)
    assert network.loss([0, 1000], [1, 1], row_weights=[1, 0]) == 0
    assert not network.gradient([0, 1000], [1, 1], row_weights=[1, 0])[0].any()


def test_losses_are_accurate_for_extreme_logits(device):
    weights = [0, 1, 0, 0, 0, -1]
    multiclass = Network.of_sizes([1, 3], output="softmax", weights=weights, device=device)
    assert multiclass.loss([1e30], [2]) == pytest.approx(2e30)
    binary = Network.of_sizes([1, 1], output="sigmoid", weights=[0, 1], device=device)
    assert binary.loss([50], [1]) == pytest.approx(np.exp(-50), rel=1e-5, abs=0)


@pytest.mark.parametrize(("row_count", "input_count"), [(5, 3), (1, 3), (5, 1), (1, 1)])
def test_arrays_with_negative_strides_match_the_reference(device, row_count, input_count):
    """NumPy flags an array as contiguous whatever the stride of an axis of length 1."""
    network, x, y = make_problem([input_count, 2], row_count, output="identity", device=device)
    row_weights = np.linspace(1, 2, row_count)
    check_against_reference(network, x[::-1], y[::-1], row_weights[::-1])
    check_against_reference(network, x[:, ::-1], y[:, ::-1])


@pytest.mark.parametrize("column_count", [20, 150])
def test_sparse_gradient_matches_the_reference(device, column_count):
    """Column indices are unsorted and may repeat, and the first row is empty."""
    network, _, y = make_problem([column_count, 4, 3], 19, device=device)
    rng = np.random.default_rng(0)
    entries = rng.normal(size=108), rng.integers(column_count, size=108), [0, *range(0, 109, 6)]
    x = csr_array(entries, shape=(19, column_count))
    expected = ReferenceNetwork(network).gradient(x.toarray(), y)
    assert_close(network.gradient(x, y)[0], expected[0])


@every_design
def test_embedding_gradient_matches_finite_differences(device, design):
    weight_count = 89
    rng = np.random.default_rng(0)
    x = rng.normal(size=(37, 3))
    y = rng.normal(size=(37, 2))
    weights = rng.normal(0, 0.7, weight_count)
    x[:, 1] = rng.integers(-1, 3, 37)
    objective = Objective(
        EMBEDDING_ARCHITECTURE, np.dtype(float), LossConfig("squared_error"), device=device
    )
    dataset = objective.prepare_dataset(x, y)
    costs, gradients = objective.compute_costs_and_gradients(weights[None], dataset)
    assert_close(costs[0], compute_embedding_loss(weights, x, y))

    step_size = 1e-6
    differences = [
        compute_embedding_loss(weights + step, x, y) - compute_embedding_loss(weights - step, x, y)
        for step in step_size * np.eye(weight_count)
    ]
    assert_close(gradients[0], np.array(differences) / (2 * step_size), "float32", 1e-3)


@pytest.mark.parametrize(
    ("optimizer", "reduction"), list(zip(OPTIMIZERS, ["sum", "mean"] * 2, strict=True))
)
def test_optimizers_match_the_reference(device, optimizer, reduction):
    network, x, y = make_problem([3, 4, 2], 11, l2=0.1, reduction=reduction, device=device)
    reference = ReferenceNetwork(network)
    row_weights = np.linspace(0.2, 2, 11)
    schedule = schedules.Exponential(0.5)
    layer_rates = [0.5, 2]
    network.train(
        x,
        y,
        epochs=2,
        batch_size=6,
        optimizer=optimizer,
        shuffle=False,
        row_weights=row_weights,
        schedule=schedule,
        layer_rates=layer_rates,
    )
    reference.train(x, y, 2, 6, optimizer, row_weights, schedule, layer_rates)
    assert_close(network.weights, reference.weights, tolerance_factor=100)


@every_design
def test_members_match_single_networks_on_the_cpu(device, design):
    """Each member has its own rows, batch size, optimizer and shuffle seed."""
    network, x, y = make_problem([3, 4, 2], 50, l1=0.01, device=device)
    member_rows = [range(50), range(7, 30)]
    batch_sizes = [40, 12]
    optimizers = OPTIMIZERS[2:]
    population = Population(network, [5, 2**63 + 6], snapshot_bytes=1 << 20)
    single_networks = list(population)
    history = population.train(
        x, y, epochs=2, rows=member_rows, batch_size=batch_sizes, optimizer=optimizers
    )
    for index, single_network in enumerate(single_networks):
        rows = member_rows[index]
        single_network.device = "cpu"
        single_network.train(
            x[rows], y[rows], epochs=2, batch_size=batch_sizes[index], optimizer=optimizers[index]
        )
        assert_close(
            history.snapshots[:, index], single_network.history.snapshots, tolerance_factor=100
        )
        assert_close(history.loss[:, index], single_network.history.loss, tolerance_factor=100)
        assert_close(population.weights[index], single_network.weights, tolerance_factor=100)


@every_design
def test_regularized_training_matches_the_cpu(device, design):
    """With embeddings, layer norm, a residual connection, dropout and a rate per layer."""
    options = LayerOptions(layer_norm=True), LayerOptions(residual=True), LayerOptions()
    embeddings = EMBEDDING_ARCHITECTURE.embeddings
    architecture = Architecture((9, 5, 5, 2), ("silu", "tanh", "identity"), embeddings, options)
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(36, 3)) + rng.normal(0, 0.1, (36, 3))
    y = rng.normal(size=(36, 2))
    initial_weights = rng.normal(0, 0.5, (1, architecture.weight_count))

    def train(device):
        loss = LossConfig("squared_error")
        objective = Objective(architecture, np.dtype(float), loss, l2=0.1, device=device)
        dataset = objective.prepare_dataset(x, y)
        config = create_training_config(
            objective, np.array([7]), OPTIMIZERS[3], dropout=0.3, layer_rates=[1, 2, 3, 4]
        )
        state = TrainingState.from_weights(initial_weights.copy())
        trainer = objective.engine.Trainer(architecture, state, assign_rows(config, dataset, 20), 1)
        costs, _ = trainer.train_epochs(dataset, EpochRange(np.arange(1), 0, 1))
        return costs, state.weights, state.moments

    for actual, expected in zip(train(device), train("cpu"), strict=True):
        assert_close(actual, expected, tolerance_factor=1000)


@every_design
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reported_precision_is_the_one_that_training_used(device, design, dtype):
    weights = {}
    for precision in ("float32", "bfloat16"):
        network, x, y = make_problem([32, 32], 32, dtype=dtype, device=device, precision=precision)
        initial_weights = network.weights.copy()
        network.train(x, y, epochs=2, optimizer=SGD(2))
        weights[precision] = network.weights - initial_weights
    assert_close(weights["bfloat16"], weights["float32"], "float32", tolerance_factor=2000)
    is_rounded = not np.allclose(weights["bfloat16"], weights["float32"], rtol=0, atol=1e-6)
    assert network.training_precision == ("bfloat16" if is_rounded else dtype)
    assert is_rounded or device == "cpu"


def test_batch_of_many_tiles_matches_the_reference(device):
    """On the GPU, several programs then share the rows of each weight gradient."""
    network, x, y = make_problem([3, 2], 530, device=device)
    reference = ReferenceNetwork(network)
    network.train(x, y, epochs=1, batch_size=None, optimizer=OPTIMIZERS[0])
    reference.train(x, y, 1, 530, OPTIMIZERS[0], np.ones(530), lambda time: 1, [1])
    assert_close(network.weights, reference.weights, tolerance_factor=100)


@every_design
def test_interrupted_epoch_resumes_with_identical_results(device, design, monkeypatch):
    if device == "cpu":
        pytest.skip("the training loop's tests interrupt the CPU engine with real signals")
    monkeypatch.setattr("glassnet.engine.gpu.training._POLL_INTERVAL_SECONDS", 0)
    network, x, y = make_problem([2, 2], 8, device=device)
    objective = network.objective
    dataset = objective.prepare_dataset(x, y)
    epoch_range = EpochRange(
        member_indices=np.arange(2), first_epoch=0, epoch_count=1, records_weight_history=True
    )

    def create_trainer():
        population = Population(network, [0, 1])
        config = create_training_config(objective, population.seeds, Adam())
        config = assign_rows(config, dataset, [2, 4])
        return get_engine(device).Trainer(
            objective.architecture, population.run.state, config, None
        )

    interrupted_trainer = create_trainer()
    allowed_polls = iter([0])  # the second poll raises StopIteration
    with pytest.raises(StopIteration):
        interrupted_trainer.train_epochs(dataset, epoch_range, lambda: next(allowed_polls))
    assert interrupted_trainer.state.progress["step"].tolist() == [2, 2]

    resumed_results = interrupted_trainer.train_epochs(dataset, epoch_range)
    expected_results = create_trainer().train_epochs(dataset, epoch_range)
    for resumed, expected in zip(resumed_results, expected_results, strict=True):
        np.testing.assert_array_equal(resumed, expected)


def test_dropout_preserves_the_expected_output(device):
    """At a learning rate of 1, one step sets each output weight to its neuron's mean output."""
    layers = [
        glassnet.Layer(1, 16, weights=np.ones((1, 16))),
        glassnet.Layer(16, 1, weights=np.zeros((16, 1))),
    ]
    network = Network(layers, seed=0, device=device)
    network.train(
        np.ones(100), np.ones(100), epochs=1, batch_size=None, optimizer=SGD(1), dropout=0.2
    )
    mean_outputs = network.layers[1].weights
    assert mean_outputs.mean() == pytest.approx(1, abs=0.04)
    assert 0.02 < mean_outputs.std() < 0.1


@every_design
def test_divergence_leaves_finite_weights(device, design):
    network, x, y = make_problem([2, 1], 4, output="identity", dtype="float32", device=device)
    with pytest.raises(DivergenceError):
        network.train(x, y, epochs=4, optimizer=SGD(1e15))
    assert np.isfinite(network.weights).all()


def test_grid_search_and_loss_landscape_run_on_the_device(device):
    network = Network.of_sizes([1, 1], device=device, weights=[0, 1])
    assert grid_search(network, [0, 1, 2], [1, 3, 5], [0, 1, 2]).weights.tolist() == [1, 2]

    cpu_network = copy.deepcopy(network)
    cpu_network.device = "cpu"
    context = glassnet.inspect(cpu_network, [[0], [1]], [1, 3], device=device)._charts.context
    costs = context.compute_costs_around(
        network.weights, np.eye(2), np.eye(2), context.get_dataset()
    )
    assert context.objective.device == device
    assert costs.tolist() == [0.25, 0.5]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_mlp_classifier_moves_between_devices(device, solver):
    _, x, y = make_problem([3, 3], 20)
    options = {"solver": solver, "max_iter": 2, "batch_size": 10, "random_state": 0}
    classifier = glassnet.MLPClassifier(4, device=device, **options).fit(x, y)
    expected = glassnet.MLPClassifier(4, device="cpu", **options).fit(x, y).predict_proba(x)
    assert_close(classifier.predict_proba(x), expected, tolerance_factor=1e3)
    unpickled = pickle.loads(pickle.dumps(classifier)).set_params(device="cpu")
    assert_close(unpickled.predict_proba(x), expected, tolerance_factor=1e3)


def test_table_model_moves_between_devices(device, run_cli):
    train_command = "train penguins.csv --target species --hidden 4 --epochs 1 --no-report"
    assert not run_cli(f"{train_command} --out cpu_model").error
    assert not run_cli(f"{train_command} --out device_model --device {device}").error
    expected_precision = "bfloat16" if device == "cuda" else "float32"
    assert glassnet.load("device_model").training_precision == expected_precision
    expected = run_cli("predict cpu_model penguins.csv").table["p_Adelie"].to_numpy()
    for predict_command in (
        "predict device_model penguins.csv",
        f"predict cpu_model penguins.csv --device {device}",
    ):
        # bfloat16 has 8 significant bits.
        assert_close(run_cli(predict_command).table["p_Adelie"], expected, "float32", 1000)
