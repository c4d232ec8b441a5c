"""`inspect` on networks with a user's own activation and loss."""

from dataclasses import replace

import numpy as np
import pytest
from report.models import NOISY_VALUES, VALUES, X
from scipy.special import xlogy
from scipy.stats import entropy

from glassnet import SGD, Adam, Network, inspect
from glassnet.analysis.arrays import create_array_context
from glassnet.analysis.diagnosis import find_unchecked_problems
from glassnet.analysis.diagnosis.evidence import Evidence
from glassnet.analysis.diagnosis.reference import OutputLoss, calibrate_scores
from glassnet.analysis.loss_floor import compute_loss_floors
from glassnet.nn.losses import resolve_loss

OFFSET = -50.0
COUNTS = np.random.default_rng(0).poisson(np.exp(3 + X[:, 0] / 2)).astype(float)


def snake(z, math):
    return z + math.sin(z) ** 2, 1 + math.sin(2 * z)


def offset_squared_error(prediction, y, math):
    return (prediction - y) ** 2 / 2 + OFFSET, prediction - y


def log_rate_poisson(prediction, y, math):
    return math.exp(prediction) - y * prediction, math.exp(prediction) - y


def log_odds_loss(prediction, y, math):
    return math.logaddexp(prediction, 0.0) - y * prediction, 1 / (1 + math.exp(-prediction)) - y


def cross_entropy(prediction, y, math):
    loss = -y * math.log(prediction) - (1 - y) * math.log(1 - prediction)
    return loss, (prediction - y) / (prediction * (1 - prediction))


def offset_absolute_error(prediction, y, math):
    return abs(prediction - y) + 7, math.where(prediction > y, 1.0, -1.0)


def hinge(prediction, y, math):
    return math.maximum(1 - y * prediction, 0.0), math.where(y * prediction < 1, -y, 0.0)


def negative_product(prediction, y, math):
    return -prediction * y, -y


def create_context(network, x, y):
    curves = network.history.get_curves()
    return create_array_context(network.objective, network.weights, curves, x, y)


@pytest.mark.parametrize(
    ("loss", "activation", "y", "expected"),
    [
        (offset_squared_error, "identity", 1e4 * VALUES, OFFSET),
        (offset_squared_error, "tanh", VALUES, OFFSET),
        (offset_absolute_error, "identity", VALUES, 7),
        (log_rate_poisson, "identity", COUNTS, COUNTS - xlogy(COUNTS, COUNTS)),
        (log_rate_poisson, "identity", np.zeros(1), 0),
        (log_odds_loss, "identity", np.array([0, 1, 0.5]), [0, 0, np.log(2)]),
        (cross_entropy, "sigmoid", np.array([0, 1, 0.5]), [0, 0, np.log(2)]),
        (negative_product, "tanh", np.array([-1.0, 1.0]), -1),
        (negative_product, "identity", np.array([-1.0, 1.0]), -np.inf),
    ],
)
def test_loss_of_a_perfect_fit_matches_its_closed_form(loss, activation, y, expected):
    losses = compute_loss_floors(resolve_loss(loss).custom_formula, activation, y)
    np.testing.assert_allclose(losses, np.broadcast_to(expected, y.shape), atol=1e-6)


@pytest.mark.parametrize(
    ("y", "row_count", "epochs", "optimizer", "expected"),
    [
        (VALUES, 200, 60, Adam(0.01), []),
        (VALUES, 20, 60, Adam(0.01), None),
        (VALUES, 200, 3, SGD(1e-4), ["underfitting"]),
        (NOISY_VALUES, 60, 400, Adam(0.02), ["overfitting"]),
        (VALUES, 200, 20, Adam(10), ["divergence"]),
    ],
)
def test_offset_of_the_loss_does_not_change_the_diagnosis(
    y, row_count, epochs, optimizer, expected
):
    troubles = []
    for loss in ("squared_error", offset_squared_error):
        network = Network.of_sizes([4, 24, 1], snake, loss=loss, seed=0, dtype=float)
        validation = (X[200:], y[200:])
        network.train(
            X[:row_count], y[:row_count], epochs=epochs, optimizer=optimizer, validation=validation
        )
        findings = [inspect(network, X[rows], y[rows]).diagnosis() for rows in np.s_[:20, 200:]]
        troubles.append([[finding.trouble for finding in items] for items in findings])
    assert troubles[0] == troubles[1]
    assert expected is None or troubles[1][1][: len(expected) or None] == expected
    if expected:
        assert findings[1][0].evidence.endswith("from that of a perfect fit, -50.00.")


def test_loss_whose_floor_depends_on_the_target_gives_no_false_finding():
    network = Network.of_sizes([4, 8, 1], "tanh", loss=log_rate_poisson, seed=0, dtype=float)
    assert inspect(network, X, COUNTS).diagnosis()[0].trouble in ("underfitting", "inconclusive")
    network.train(
        X[:200], COUNTS[:200], epochs=150, optimizer=Adam(0.01), validation=(X[200:], COUNTS[200:])
    )
    for rows in np.s_[:200, 200:]:
        assert inspect(network, X[rows], COUNTS[rows]).diagnosis() == []
    half_deviances = xlogy(COUNTS, COUNTS / COUNTS.mean())
    baseline_loss = Evidence(create_context(network, X, COUNTS)).baseline_loss
    assert baseline_loss == pytest.approx(half_deviances.mean())


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        (hinge, np.repeat([-1.0, 1.0], [100, 100]), 1),
        (hinge, np.repeat([-1.0, 1.0], [150, 50]), 0.5),
        (log_odds_loss, np.repeat([0.0, 1.0], [1, 199]), entropy([1, 199])),
    ],
)
def test_baseline_of_a_classification_loss_matches_its_closed_form(loss, y, expected):
    output_loss = OutputLoss("identity", resolve_loss(loss))
    losses = calibrate_scores(output_loss, np.zeros((200, 1)), y[:, None]).losses
    assert losses.mean() == pytest.approx(expected)
    assert calibrate_scores(output_loss, y[:, None], y[:, None]).losses.mean() < expected / 100


def test_loss_without_a_lower_bound_is_reported_as_unchecked():
    network = Network.of_sizes([4, 8, 1], "tanh", seed=0, dtype=float)
    context = create_context(network, X, VALUES)
    objective = replace(context.objective, loss=resolve_loss(negative_product))
    reasons = find_unchecked_problems(replace(context, objective=objective))
    assert "no lower bound" in reasons["underfitting"]


def test_charts_and_report_show_negative_costs(tmp_path):
    network = Network.of_sizes([4, 6, 1], snake, loss=offset_squared_error, seed=0, dtype=float)
    network.train(X, 5 * VALUES, epochs=30, optimizer=Adam(0.01))
    inspection = inspect(network, X, 5 * VALUES)
    assert network.history.loss[0] > 0 > network.history.loss[-1]
    assert inspection.loss_curves().layout.yaxis.type == "linear"
    for figure in (inspection.plane(), inspection.landscape(log=True)):
        assert np.min(figure.data[0].z) < -20
    rates = inspection.learning_rates(epochs=10)
    assert rates.layout.yaxis.range[0] < np.nanmin(rates.numbers.costs) < 0

    (hidden, _) = inspection.worked(row=0).numbers.layers
    for neuron in hidden.neurons:
        assert (neuron.output, neuron.slope) == pytest.approx(snake(neuron.sum, np))
    inspection.report(tmp_path / "page.html")
    assert "layer 1: snake" in (tmp_path / "page.html").read_text("utf-8")
