"""The losses, exposures, quantiles and several targets of table regressions."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_files import predict_table_with_onnx, reload_model
from scipy import stats
from sklearn import metrics

from glassnet import Network, TableRegressor, inspect, load
from glassnet.errors import InputError

SMALL = {"hidden": (16,), "activation": "tanh", "epochs": 30}
TRAIN_OPTIONS = "--hidden 16 --activation tanh --epochs 30"


def make_policies(row_count, seed=0):
    """Return a frame of policies with their claim counts and costs, and the true claim rates."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(-1, 1, row_count),
            "zone": rng.choice(["city", "country"], row_count),
            "years": rng.uniform(0.1, 2, row_count),
        }
    )
    rates = np.exp(frame["age"] + (frame["zone"] == "city") - 1).to_numpy()
    frame["claims"] = rng.poisson(rates * frame["years"])
    frame["cost"] = rng.gamma(4 * frame["claims"], 250)
    frame["severity"] = rng.gamma(4, 250 * rates)
    return frame, rates


def check_saved_and_exported(model, frame, tmp_path):
    expected = model.predict(frame)
    loaded = reload_model(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(frame), expected)
    np.testing.assert_array_equal(loaded.predict_interval(frame), model.predict_interval(frame))
    np.testing.assert_allclose(loaded.predict(frame.iloc[0].to_dict()), expected[:1])
    exported = predict_table_with_onnx(model, tmp_path, frame)
    spreads = expected.std(axis=0)
    np.testing.assert_allclose(exported / spreads, expected / spreads, atol=1e-4)


@pytest.mark.parametrize(
    ("loss", "target", "unit", "power"),
    [
        ("poisson", "claims", 1, 1),
        ("tweedie", "cost", 1000, 1.5),
        ("squared_error", "claims", 1, 0),
    ],
)
def test_predictions_are_proportional_to_the_exposure(loss, target, unit, power, tmp_path):
    frame, rates = make_policies(4000)
    x = frame[["years", "age", "zone"]]
    y = frame[target]
    model = TableRegressor(loss=loss, exposure_column="years", **SMALL).fit(x, y)
    predicted_rates = model.predict(x.assign(years=1))
    assert np.abs(predicted_rates / unit - rates).mean() < 0.05
    np.testing.assert_array_equal(model.predict(x), predicted_rates * x["years"])
    np.testing.assert_array_equal(model.predict_interval(x.assign(years=0)), 0)
    check_saved_and_exported(model, x, tmp_path)

    inspection = inspect(model, x, y)
    _, actual, baseline = inspection.scores()[0]
    constant = y.sum() / x["years"].sum() * x["years"]
    expected = [
        metrics.mean_tweedie_deviance(y, p, power=power) for p in (model.predict(x), constant)
    ]
    assert [actual, baseline] == pytest.approx(expected if power else np.sqrt(expected))
    assert not inspection.diagnosis()
    with pytest.raises(InputError, match=r"years is missing .* at index 1"):
        model.predict(x[:2].assign(years=[1, None]))


def test_exposure_in_another_unit_is_reported_and_a_constant_one_changes_nothing():
    frame, _ = make_policies(500)
    x = frame[["age", "years"]]
    model = TableRegressor(loss="poisson", exposure_column="years", **SMALL).fit(x, frame["claims"])
    with pytest.warns(UserWarning, match=r"shifted from training: years \(100%"):
        model.predict(x.assign(years=x["years"] / 1000))
    model.predict(x.assign(years=2.5))  # a scenario
    options = SMALL | {"loss": "huber", "delta": 50}
    expected = TableRegressor(**options).fit(x, frame["severity"]).predict(x)
    x = x.assign(days=365)
    actual = TableRegressor(exposure_column="days", **options).fit(x, frame["severity"]).predict(x)
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_text_is_weighted_by_exposure():
    rng = np.random.default_rng(1)
    words = rng.choice(["red", "old", "van", "city", "night", "new", "blue", "fast"], (2000, 5))
    is_risky = rng.random(2000) < 0.5
    notes = [
        " ".join([*row, "motorcycle" * risky])
        for row, risky in zip(words, is_risky.tolist(), strict=True)
    ]
    x = pd.DataFrame({"note": notes, "years": np.where(rng.random(2000) < 0.3, 0.003, 1)})
    claims = rng.poisson(np.where(is_risky, 0.9, 0.3) * x["years"])
    claims[x["years"].argmin()] = 2
    options = {"columns": {"note": "text"}, "loss": "poisson", "exposure_column": "years"}
    rates = TableRegressor(**options, **SMALL).fit(x, claims).predict(x) / x["years"]
    assert [rates[is_risky].mean(), rates[~is_risky].mean()] == pytest.approx([0.9, 0.3], abs=0.08)


def test_tweedie_loss_of_a_zero_target_is_finite_for_any_small_prediction():
    network = Network.of_sizes([1, 1], output="exp", loss="tweedie", weights=[-500, 0])
    assert network.loss([[1.0]], [0.0]) == pytest.approx(0, abs=1e-30)


def test_quantiles_of_a_wide_positive_target_hold_among_the_small_values():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(6000, 1))
    y = rng.lognormal(7 + 1.2 * x[:, 0], 0.5)
    levels = [0.05, 0.5, 0.95]
    model = TableRegressor(loss="quantile", quantile=levels, **SMALL).fit(x[:3000], y[:3000])
    rows = 3000 + np.flatnonzero(x[3000:, 0] < -0.8)
    assert (y[rows, None] <= model.predict(x)[rows]).mean(axis=0) == pytest.approx(levels, abs=0.06)
    calibration = inspect(model, x[3000:], y[3000:], output=2).calibration().numbers
    assert np.median(calibration.observed / calibration.promised) == pytest.approx(1, abs=0.15)


def test_intervals_follow_the_exposure():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"size": rng.random(6000), "days": rng.choice([1, 25], 6000)})
    y = rng.normal(x["days"] * (10 + x["size"]), np.sqrt(x["days"]))
    model = TableRegressor(exposure_column="days", **SMALL).fit(x[:3000], y[:3000])
    lower, upper = model.predict_interval(x[3000:]).T
    coverage = pd.Series((lower <= y[3000:]) & (y[3000:] <= upper)).groupby(x["days"][3000:].values)
    assert coverage.mean().between(0.85, 0.95).all()


def test_default_ensemble_fits_gamma_means_within_a_few_percent():
    frame, rates = make_policies(2000)
    x = frame[["age", "zone"]]
    model = TableRegressor(loss="gamma").fit(x, frame["severity"])
    assert np.abs(np.log(model.predict(x) / (1000 * rates))).mean() < 0.05


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_huge_outliers(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1500, 1))
    y = 50 * x[:, 0] + rng.normal(size=1500) + 1e7 * (rng.random(1500) < 0.03)
    model = TableRegressor(loss=loss, **SMALL | {"epochs": 60}).fit(x, y)
    assert np.abs(model.predict(x) - 50 * x[:, 0]).mean() < 1


def test_quantiles_are_accurate_and_never_cross(tmp_path):
    frame, rates = make_policies(4000)
    x = frame[["age", "zone"]]
    levels = [0.05, 0.5, 0.501, 0.502, 0.95]
    model = TableRegressor(loss="quantile", quantile=levels, **SMALL).fit(x, frame["severity"])
    predictions = model.predict(x)
    expected = stats.gamma.ppf(levels, 4, scale=250 * rates[:, None])
    assert (np.abs(predictions / expected - 1).mean(axis=0) < 0.12).all()
    assert (np.diff(predictions) >= 0).all()
    check_saved_and_exported(model, x, tmp_path)
    scores = {name: value for name, value, _ in inspect(model, x, frame["severity"]).scores()}
    pinball_loss = metrics.mean_pinball_loss(frame["severity"], predictions[:, 4], alpha=0.95)
    assert scores["quantile 0.95: pinball loss"] == pytest.approx(pinball_loss)
    assert scores["quantile 0.05: fraction at or below"] == pytest.approx(0.05, abs=0.01)


def make_two_targets(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (row_count, 2)), columns=["a", "b"])
    frame["mass"] = 1e6 * (2 + frame["a"] + rng.normal(0, 0.2, row_count))
    frame["drift"] = 1e-3 * (frame["b"] + rng.normal(0, 0.02, row_count))
    return frame


@pytest.mark.parametrize("options", [{}, {"tune_seconds": 0.5}, {"distill": True}])
@pytest.mark.filterwarnings("ignore:The time ran out")
def test_several_targets_are_scaled_and_scored_on_their_own(options, tmp_path):
    frame = make_two_targets(2000)
    x = frame[["a", "b"]]
    y = frame[["mass", "drift"]]
    model = TableRegressor(**options).fit(x[:1000], y[:1000])
    x, y = x[1000:], y[1000:]
    errors = metrics.root_mean_squared_error(y, model.predict(x), multioutput="raw_values")
    assert (errors < [2.2e5, 3.5e-5]).all()
    scores = {name: value for name, value, _ in inspect(model, x, y[["drift", "mass"]]).scores()}
    assert [scores["mass: RMSE"], scores["drift: RMSE"]] == pytest.approx(errors)
    lower, upper = model.predict_interval(x).transpose(2, 0, 1)
    assert ((lower <= y) & (y <= upper)).mean().between(0.85, 0.96).all()
    check_saved_and_exported(model, x, tmp_path)


def test_commands_write_a_column_per_target_or_quantile(run_cli):
    make_two_targets(600).to_csv("runs.csv", index=False)
    command = f"train runs.csv {TRAIN_OPTIONS} --held-out held.csv --target mass"
    assert "drift: R²" in run_cli(f"{command} --target drift").stdout
    report = Path("runs.html").read_text("utf-8")
    assert "Predicting mass, drift" in report and "The charts show mass." in report
    assert list(pd.read_csv("held.csv"))[1:3] == ["truth_mass", "truth_drift"]
    table = run_cli("predict runs.glassnet runs.csv --interval 0.9").table
    assert table.columns[:4] == ["prediction_mass", "prediction_drift", "lower_mass", "upper_mass"]
    np.testing.assert_allclose(table[:, :2], load("runs.glassnet").predict("runs.csv"))
    assert not run_cli(f"{command} --quantile 0.1,0.9").error
    assert run_cli("predict runs.glassnet runs.csv").table.columns == [
        "quantile_0.1",
        "quantile_0.9",
    ]


@pytest.mark.parametrize(
    ("options", "cells", "message"),
    [
        ("--loss poisson", {"claims": -1}, "claims is -1 in line 12; the loss poisson needs"),
        ("--loss gamma", {}, "claims is 0 in line .*needs a target above 0"),
        ("--exposure years", {"years": -1}, "years is -1 in line 12"),
        ("--exposure years", {"years": np.nan}, "years is missing .* in line 12"),
        ("--exposure years", {"years": 0, "claims": 2}, "years is 0 in line 12; .* must be 0"),
        ("--target cost", {"cost": np.nan}, "cost is missing .* in line 12"),
        ("--exposure years --weight years", {}, "only one of"),
        ("--loss poisson --tweedie-power 1.2", {}, "is for the loss tweedie"),
        ("--loss tweedie --tweedie-power 2", {}, "strictly between 1 and 2"),
        ("--quantile 0.9,0.1", {}, "increasing"),
        ("--quantile 0.1,0.9 --target cost", {}, "not both"),
    ],
)
def test_invalid_rows_and_options_are_named(run_cli, options, cells, message):
    frame, _ = make_policies(50)
    frame.loc[10, list(cells)] = list(cells.values())
    frame.to_csv("policies.csv", index=False)
    error = run_cli(f"train policies.csv --target claims {options}").error
    assert re.search(message, error), error


def test_python_names_the_row_and_column_of_a_bad_target():
    frame = make_two_targets(20)
    frame.loc[7, "drift"] = np.nan
    with pytest.raises(InputError, match=r"drift is missing .* at index 7"):
        TableRegressor().fit(frame[["a", "b"]], frame[["mass", "drift"]])


def test_jacobian_by_the_exposure_is_the_rate_in_a_model_with_text():
    frame, _ = make_policies(200)
    x = frame[["years", "age", "zone"]]
    options = {"columns": {"zone": "text"}, "exposure_column": "years"}
    model = TableRegressor(**options, **SMALL).fit(x, frame[["claims", "cost"]])
    np.testing.assert_allclose(model.jacobian(x)[..., 0], model.predict(x.assign(years=1)))


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "tweedie"},
        {"loss": "poisson", "hidden": (4,), "epochs": 2},
        {"loss": "poisson", "tune_seconds": 0.1},
    ],
)
@pytest.mark.filterwarnings("ignore:The time ran out")
def test_log_link_predictions_add_up_to_the_training_totals(options):
    frame, _ = make_policies(300)
    x = frame[["years", "age", "zone"]]
    y = frame[["claims", "cost"]]
    weights = np.arange(300) % 3 + 1
    model = TableRegressor(exposure_column="years", **options).fit(x, y, sample_weight=weights)
    np.testing.assert_allclose(weights @ model.predict(x), weights @ y, rtol=1e-5)


def test_one_network_does_not_dominate_a_log_link_ensemble(tmp_path):
    frame, _ = make_policies(300)
    x = frame[["age", "zone"]]
    model = TableRegressor(loss="gamma").fit(x, frame["severity"])
    original = model.predict(x)
    ensemble = min(model.model_.ensembles, key=lambda item: item.blend_weight)
    ensemble.architecture.get_matrices(ensemble.weights)[-1][0, 0, 0] += np.log(1e6)  # the bias
    model = reload_model(model, tmp_path)
    factor = 1e6 ** (ensemble.blend_weight / len(ensemble.weights))
    np.testing.assert_allclose(model.predict(x), factor * original, rtol=1e-5)
    assert (model.predict_interval(x)[:, 1] < 50 * original).all()
    check_saved_and_exported(model, x, tmp_path)
