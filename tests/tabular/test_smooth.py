"""Second-order training of table models, and their derivatives."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases import assert_close
from model_files import predict_table_with_onnx, reload_model
from numpy.testing import assert_array_equal

from glassnet import InputError, TableClassifier, TableRegressor
from glassnet.io.frames import wrap_frame
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_table_with_labels
from glassnet.tabular import config, in_memory, smooth
from glassnet.tabular.source import TableSource


@pytest.fixture(autouse=True)
def small_smooth_networks(monkeypatch, short_ensemble_training):
    monkeypatch.setattr(in_memory, "try_smooth_model", smooth.try_smooth_model)
    monkeypatch.setattr(smooth, "_NETWORK", smooth._NETWORK._replace(hidden=(7, 7), epochs=60))


def make_runs(row_count, seed):
    """Return inputs in very different units, and two smooth targets (rows, 2)."""
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, row_count))
    is_steel = rng.random(row_count) < 0.5
    frame = pd.DataFrame(
        {"length": 1e6 + a, "gap": 1e-5 * b, "material": np.where(is_steel, "steel", "brass")}
    )
    return frame, np.column_stack([1e3 * np.sin(2 * a + b) + 300 * is_steel, 1e-3 * a * np.exp(b)])


def compute_relative_errors(model, frame, y):
    return np.sqrt(((model.predict(frame) - y) ** 2).mean(axis=0)) / y.std(axis=0)


def test_weighted_noise_free_targets_are_fitted_precisely_and_stay_so(tmp_path):
    frame, y = make_runs(400, seed=0)
    sample_weight = np.where(np.arange(400) < 20, 1e-12, 1.0)
    y[:20] = y[20:40]  # wrong, but without weight
    with pytest.warns(match="distill has no effect"):
        model = TableRegressor(distill=True).fit(frame, y, sample_weight=sample_weight)
    new_frame, new_y = make_runs(500, seed=1)
    assert (compute_relative_errors(model, new_frame, new_y) < 1e-3).all()
    assert model.training_precision_ == "float64"

    lower, upper = np.moveaxis(model.predict_interval(new_frame, 0.9), -1, 0)
    assert np.mean((lower <= new_y) & (new_y <= upper)) > 0.85
    assert (np.median(upper - lower, axis=0) < 5e-3 * new_y.std(axis=0)).all()
    predictions = model.predict(new_frame)
    assert_array_equal(reload_model(model, tmp_path).predict(new_frame), predictions)
    exported = predict_table_with_onnx(model, tmp_path, new_frame)
    assert (abs(exported - predictions) < 2e-5 * new_y.std(axis=0)).all()

    step = 1e-13  # 1e-8 of the column's span, as in SciPy's optimizers
    for rows in (new_frame[:1], new_frame[:5]):
        differences = model.predict(rows.assign(gap=rows["gap"] + step)) - model.predict(rows)
        np.testing.assert_allclose(differences / step, model.jacobian(rows)[:, :, 1], rtol=1e-3)


@pytest.mark.parametrize(("noise", "loss"), [(0.3, "squared_error"), (0, "absolute_error")])
def test_noise_or_another_loss_costs_no_attempt(noise, loss, monkeypatch):
    monkeypatch.delattr(smooth, "fit_encoding")
    frame, y = make_runs(400, seed=0)
    noisy_y = y[:, 0] + noise * y[:, 0].std() * np.random.default_rng(0).normal(size=400)
    assert TableRegressor(loss=loss).fit(frame, noisy_y).training_precision_ == "float32"


def test_a_worse_candidate_leaves_the_ensemble_unchanged(monkeypatch):
    frame, y = make_runs(400, seed=0)
    monkeypatch.setattr(smooth, "_NETWORK", smooth._NETWORK._replace(hidden=()))
    monkeypatch.setattr(smooth, "_ERROR_LIMIT_RANGE", (1, 1))
    attempted = TableRegressor().fit(frame, y[:, 0])
    monkeypatch.setattr(smooth, "_ERROR_LIMIT_RANGE", (0, 0))
    assert_array_equal(
        attempted.predict(frame), TableRegressor().fit(frame, y[:, 0]).predict(frame)
    )


@pytest.mark.parametrize("optimizer", ["lm", "lbfgs"])
def test_the_command_trains_with_a_second_order_optimizer(optimizer, run_cli):
    frame, y = make_runs(200, seed=0)
    frame.assign(force=y[:, 0]).to_csv("runs.csv", index=False)
    epochs = 40 if optimizer == "lm" else 300
    command = f"train runs.csv --target force --no-report --optimizer {optimizer}"
    assert "float64" in run_cli(f"{command} --hidden 8 --epochs {epochs}").stderr
    predictions = run_cli("predict runs.glassnet runs.csv").table["prediction"].to_numpy()
    assert np.std(predictions - y[:, 0]) < 0.02 * y[:, 0].std()
    assert "does not use dropout" in run_cli(f"{command} --dropout 0.1").error
    assert "needs the table in memory" in run_cli(f"{command} --stream").error


@pytest.mark.filterwarnings("ignore:The time ran out")
def test_tuning_warns_that_it_does_not_try_levenberg_marquardt(monkeypatch):
    monkeypatch.setattr(smooth, "_ERROR_LIMIT_RANGE", (9, 9))  # whatever the trials achieve
    frame, y = make_runs(400, seed=0)
    with pytest.warns(UserWarning, match="tuning does not try Levenberg-Marquardt"):
        TableRegressor(tune_seconds=0.1).fit(frame, y[:, 0])


def test_levenberg_marquardt_refuses_classes():
    frame, y = make_runs(100, seed=0)
    with pytest.raises(InputError, match="squared_error; got binary_log_loss"):
        TableClassifier(optimizer="lm").fit(frame, y[:, 0] > 900)


def differentiate(predict, frame, name, step):
    """Return central differences per unit of a column, or per day."""
    high, low = (predict(frame.assign(**{name: frame[name] + h})) for h in (step, -step))
    length = step / pd.Timedelta(days=1) if isinstance(step, pd.Timedelta) else step
    return (high - low).reshape(len(frame), -1) / (2 * length)


@pytest.mark.filterwarnings("ignore:.*missing cell")
@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": "poisson", "exposure_column": "years"},
        {"loss": "quantile", "quantile": [0.1, 0.9], "activation": "tanh"},
    ],
)
def test_jacobian_is_in_the_units_of_the_columns(arguments, monkeypatch):
    # A difference across a kink of the ensemble's ReLU networks would not be the derivative.
    configs = [item._replace(activation="silu") for item in config._DEFAULT_CONFIGS["regression"]]
    monkeypatch.setitem(config._DEFAULT_CONFIGS, "regression", configs)
    frame, y = make_runs(200, seed=0)
    rng = np.random.default_rng(0)
    frame["constant"] = 1.0
    frame["years"] = rng.uniform(1, 2, 200)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.uniform(0, 900, 200), "D")
    frame.loc[::10, "gap"] = np.nan
    model = TableRegressor(**arguments).fit(frame, y[:, 0] * rng.uniform(0.5, 1.5, 200))
    frame = frame[frame["day"].between("2020-02-01", "2022-01-01")][:40]
    jacobians = dict(zip(frame, np.moveaxis(model.jacobian(frame), -1, 0), strict=True))

    assert np.isnan(jacobians["material"]).all()
    assert not jacobians["constant"].any()
    is_missing = frame["gap"].isna().to_numpy()
    assert_array_equal(np.isnan(jacobians["gap"][:, 0]), is_missing)
    steps = {"length": 1e-3, "gap": 1e-8, "years": 1e-3, "day": pd.Timedelta(seconds=20)}
    for name, step in steps.items():
        expected = differentiate(model.predict, frame, name, step)[~is_missing]
        assert_close(jacobians[name][~is_missing], expected, "float32", tolerance_factor=200)
    assert_close(model.jacobian(frame[1:2])[0, :, 0], jacobians["length"][1], "float32")


def test_a_classifier_model_has_the_jacobian_of_its_probabilities():
    frame, y = make_runs(200, seed=0)
    model = TableClassifier(activation="tanh", epochs=5).fit(frame, y[:, 0] > 900).model_
    expected = differentiate(model.predict_proba, frame, "length", 1e-3)
    assert_close(model.jacobian(frame)[:, :, 0], expected, "float32", tolerance_factor=100)


def simulate_cube(x):
    return np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 1]


@pytest.mark.filterwarnings("ignore:.*(missing cell|training range)")
def test_smooth_model_is_robust_to_missing_cells_and_far_values():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.random((600, 3)), rng.uniform(20, 20.1, 600)])  # the last is unused
    y = simulate_cube(x)
    x[:3, 0] = np.nan
    model = TableRegressor().fit(x[:300], y[:300])
    x, y = x[300:], y[300:]
    assert np.std(model.predict(x) - y) < 1e-3
    assert np.std(model.predict(x + np.array([0, 0, 0, 5])) - y) < 1e-3
    lower, upper = model.predict_interval(x * [np.nan, 1, 1, 1]).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.85


@pytest.mark.parametrize(("noise", "max_error"), [(0, 0.005), (0.06, 0.08)])
def test_model_and_intervals_hold_between_the_levels_of_a_grid(noise, max_error):
    rng = np.random.default_rng(1)
    grid = np.array(list(itertools.product(np.linspace(0, 1, 5), repeat=3)))
    x = np.tile(grid, (3 if noise else 1, 1))
    model = TableRegressor().fit(x, rng.normal(simulate_cube(x), noise))
    x = rng.random((500, 3))
    assert np.std(model.predict(x) - simulate_cube(x)) < max_error
    y = rng.normal(simulate_cube(x), noise)
    lower, upper = model.predict_interval(x).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.85


def test_jacobian_has_the_columns_of_its_argument(tmp_path):
    x = np.random.default_rng(0).random((60, 2))
    frame = pd.DataFrame({"id": range(60), "a": x[:, 0], "b": x[:, 1]})
    model = TableRegressor(hidden=(), optimizer="lm").fit(frame, x @ [2, -5]).model_
    point = {"b": 0.5, "note": "x", "a": 0.5}
    pd.DataFrame([point]).to_csv(tmp_path / "point.csv", index=False)
    for table in (point, pd.DataFrame([point]), tmp_path / "point.csv"):
        np.testing.assert_allclose(model.jacobian(table), [[[-5, 0, 2]]], rtol=1e-3)
    np.testing.assert_allclose(model.jacobian(np.full((1, 3), 0.5)), [[[0, 2, -5]]], rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*missing cell")
def test_rows_whose_blank_has_a_meaning_are_not_left_out():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"price": rng.uniform(50, 100, 500), "discount": rng.uniform(10, 40, 500)})
    frame.loc[::25, "discount"] = np.nan
    y = frame["price"] - frame["discount"].fillna(0)
    model = TableRegressor().fit(frame, y)
    assert model.training_precision_ == "float64"
    assert np.abs(model.predict(frame[::25]) - y[::25]).max() < 0.5


def test_a_few_missing_categories_do_not_cost_the_precision():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(400), "kind": rng.choice(["u", "v"], 400)})
    y = np.sin(3 * frame["x"]) + (frame["kind"] == "u")
    frame.loc[:3, "kind"] = None
    assert np.std(TableRegressor().fit(frame, y).predict(frame[4:]) - y[4:]) < 1e-3


def test_every_network_learns_a_material_of_the_latest_period():
    frame, y = make_runs(400, seed=0)
    frame["day"] = np.where(frame["material"] == "steel", 399, np.arange(400) % 300)
    is_kept = (frame["material"] == "brass") | (np.arange(400) < 16)
    frame, y = frame[is_kept], y[is_kept, 0]
    table = read_table_with_labels(
        wrap_frame(frame), ColumnRoles(target="y", time_column="day"), y, []
    )
    strategy = in_memory.InMemoryStrategy(TableSource(table), config.FitConfig())
    strategy._is_holdout_model_smooth = True
    errors = strategy.fit_final_model().predict(frame) - y
    assert abs(errors[frame["material"] == "steel"].mean()) < 15
