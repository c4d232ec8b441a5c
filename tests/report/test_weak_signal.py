"""The diagnosis of claim models, whose best possible loss is about 98% of the baseline's."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

from glassnet import Network, TableRegressor, inspect
from glassnet.analysis.diagnosis.evidence import Evidence


@cache
def make_policies(seed, has_signal=True, row_count=20_000):
    """Return the columns, and by loss the claim counts and costs. About 93% of those are 0."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, row_count),
            "region": rng.choice(list("abcd"), row_count),
            "power": rng.integers(4, 12, row_count),
            "years": np.minimum(1, rng.uniform(0.02, 1.4, row_count)),
        }
    )
    relativities = frame["region"].map({"a": 0.7, "b": 1, "c": 1.1, "d": 1.3})
    relativities *= np.where(frame["age"] < 28, 1.6, 1)
    counts = rng.poisson(0.1 * frame["years"] * (relativities if has_signal else 1))
    return frame, {"poisson": counts, "tweedie": rng.gamma(2 * counts, 1000)}


def diagnose_model(loss, has_signal, **options):
    """Return the troubles on the training rows, and those on new rows."""
    tables = [make_policies(seed, has_signal) for seed in (0, 1)]
    frame, targets = tables[0]
    model = TableRegressor(loss=loss, exposure_column="years", random_state=0, **options)
    model.fit(frame, targets[loss])
    return [
        [finding.trouble for finding in inspect(model, frame, targets[loss]).diagnosis()]
        for frame, targets in tables
    ]


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(("has_signal", "expected"), [(True, []), (False, ["inconclusive"])])
def test_default_model_is_inconclusive_only_without_a_signal(loss, has_signal, expected):
    assert diagnose_model(loss, has_signal) == [expected, expected]


def test_noise_that_was_fitted_on_few_claims_is_inconclusive():
    options = {"hidden": [16], "epochs": 20, "learning_rate": 0.01}
    frame, targets = make_policies(0, False, 2000)
    model = TableRegressor(loss="poisson", exposure_column="years", random_state=0, **options)
    inspection = inspect(model.fit(frame, targets["poisson"]), frame, targets["poisson"])
    _, loss, baseline_loss = inspection.scores()[0]
    assert loss < 0.98 * baseline_loss
    assert [finding.trouble for finding in inspection.diagnosis()] == ["inconclusive"]


def test_constant_model_of_a_weak_signal_is_underfitted():
    options = {"hidden": [16], "epochs": 15, "learning_rate": 0.01, "weight_decay": 30}
    assert diagnose_model("poisson", True, **options) == [["underfitting"], ["underfitting"]]


@pytest.mark.parametrize(("is_needed", "expected"), [(False, []), (True, ["dead units"])])
def test_decayed_neurons_are_reported_only_if_the_fit_needs_them(is_needed, expected):
    x = np.random.default_rng(0).normal(size=(500, 2))
    y = x[:, 0] + is_needed * x[:, 1]
    network = Network.of_sizes([2, 8, 1], "relu", seed=0)
    network.weights = np.zeros_like(network.weights)
    network.layers[0].matrix[:2, 1] = 1, -1  # relu(x) - relu(-x) = x
    network.layers[1].matrix[0, 1:3] = 1, -1
    assert [finding.trouble for finding in inspect(network, x, y).diagnosis()] == expected


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_recorded_losses_are_converted_to_the_balanced_scale(loss):
    frame, targets = make_policies(0, row_count=3000)
    options = {"hidden": [16], "epochs": 1, "learning_rate": 1e-6, "random_state": 0}
    model = TableRegressor(loss=loss, exposure_column="years", **options).fit(frame, targets[loss])
    target = model.model_.target
    unbalanced, balanced = (
        Evidence(inspect(replace(model.model_, target=scaled), frame, targets[loss])._context)
        for scaled in (replace(target, scale=f * target.baseline_prediction) for f in (1, 1.2))
    )
    for name in ("training_curve", "validation_curve"):
        expected = getattr(unbalanced, name)[-1] / unbalanced.baseline_loss
        assert getattr(balanced, name)[-1] / balanced.baseline_loss == pytest.approx(expected)


def test_losses_are_weighted_by_exposure():
    frame, targets = make_policies(0, row_count=3000)
    y = targets["poisson"]
    model = TableRegressor(loss="poisson", exposure_column="years", hidden=[4], epochs=3)
    evidence = Evidence(inspect(model.fit(frame, y), frame, y)._context)
    baseline = y.sum() / frame["years"].sum() * frame["years"]
    expected = mean_poisson_deviance(y, model.predict(frame)) / mean_poisson_deviance(y, baseline)
    assert evidence.loss / evidence.baseline_loss == pytest.approx(expected, rel=1e-5)
