"""A linear regression replaces the default ensemble where it is clearly better."""

import warnings

import numpy as np
import pandas as pd
import pytest
from model_files import predict_table_with_onnx, reload_model
from sklearn.linear_model import LinearRegression

from glassnet import InputError, TableRegressor, inspect, load
from glassnet.tabular.shapley import ShapleyExplainer


def create_trips(row_count, seed, first_start=1.6e9):
    """Return start times in seconds, end times in minutes, and the minutes between them.

    The noise has a deviation of 1. In equal units, the ensemble would get the difference as input.
    """
    rng = np.random.default_rng(seed)
    start = first_start + rng.uniform(0, 3e7, row_count)
    frame = pd.DataFrame({"start": start, "end": start / 60 + rng.uniform(1, 60, row_count)})
    return frame, (frame["end"] - start / 60).to_numpy() + rng.normal(size=row_count)


def test_small_difference_of_two_columns_is_learned_and_extrapolated(tmp_path):
    frame, y = create_trips(300, seed=0)
    weights = np.random.default_rng(0).uniform(1, 5, 300)
    model = TableRegressor().fit(frame, y, sample_weight=weights)
    new_frame, new_y = create_trips(1000, seed=1)
    lower, upper = model.predict_interval(new_frame, 0.9).T
    assert ((lower <= new_y) & (new_y <= upper)).mean() == pytest.approx(0.9, abs=0.05)

    later_frame, _ = create_trips(5, seed=1, first_start=1.63e9)
    expected = LinearRegression(tol=0).fit(frame, y, weights).predict(later_frame)
    np.testing.assert_allclose(model.predict(later_frame), expected, atol=0.1)
    np.testing.assert_allclose(model.jacobian(frame[:1])[0, 0], [-1 / 60, 1], rtol=0.02)
    saved = reload_model(model, tmp_path)
    np.testing.assert_array_equal(saved.predict(frame), model.predict(frame))
    exported = predict_table_with_onnx(saved, tmp_path, frame)
    np.testing.assert_allclose(exported, model.predict(frame), atol=0.05)
    inspection = inspect(saved, frame, y)
    inspection.report(tmp_path / "report.html")
    assert not inspection.diagnosis()


def test_each_target_gets_its_own_penalty_if_inputs_are_many():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1150, 60))
    signal = x @ np.cos(np.arange(60))
    y = signal[:, None] + rng.normal(size=(1150, 2)) * [0.01, 1]
    predictions = TableRegressor().fit(x[:150], y[:150]).predict(x[150:])
    errors = np.sqrt(np.mean((predictions - signal[150:, None]) ** 2, axis=0))
    assert (errors < [0.012, 1.1]).all()


def test_command_says_that_the_model_is_linear(run_cli):
    frame, y = create_trips(200, seed=0)
    frame.assign(minutes=y).to_csv("trips.csv", index=False)
    result = run_cli("train trips.csv --target minutes")
    assert "The model is linear" in result.stderr
    scores = {name: score for name, score, _ in load("trips.glassnet").scores_}
    assert scores["RMSE"] == pytest.approx(1, abs=0.3)


def test_nonlinear_target_keeps_the_ensemble():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = x[:, 0] + abs(x[:, 1]) + rng.normal(size=300)
    assert len(TableRegressor().fit(x, y).model_.ensembles) == 4


def test_row_without_one_column_of_a_difference_gets_the_mean_and_a_wide_interval(tmp_path):
    frame, y = create_trips(300, seed=0)
    model = TableRegressor().fit(frame, y)
    rows = frame[:50].assign(start=np.nan)
    with pytest.warns(UserWarning, match="50 missing cells, counted as missing"):
        predictions, bounds = model.predict(rows), model.predict_interval(rows, 0.9)
    np.testing.assert_allclose(predictions, y.mean(), atol=0.01)
    exported = predict_table_with_onnx(reload_model(model, tmp_path), tmp_path, rows)
    np.testing.assert_allclose(exported, predictions, atol=0.01)
    assert ((bounds[:, 0] <= y[:50]) & (y[:50] <= bounds[:, 1])).mean() > 0.8


def test_clipped_prediction_gives_a_warning_and_an_interval_that_covers_the_truth():
    frame, y = create_trips(300, seed=0)
    model = TableRegressor().fit(frame, y)
    rows = pd.DataFrame({"start": [1.61e9], "end": [1.61e9 / 60 + 150]})
    with pytest.warns(UserWarning, match="were clipped"):
        ((lower, upper),) = model.predict_interval(rows, 0.9)
    assert lower < 150 < upper < 200


def test_a_few_missing_training_cells_do_not_change_the_slopes():
    frame, y = create_trips(600, seed=0)
    frame.loc[[100, 400], "end"] = np.nan
    new_frame, new_y = create_trips(500, seed=1)
    residuals = TableRegressor().fit(frame, y).predict(new_frame) - new_y
    assert residuals.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("blank_fractions", [(0.03, 0, 0), (0.2, 0.1, 0.1), (0.03, 0, 0.9)])
def test_blanks_in_a_difference_cost_only_their_own_rows(blank_fractions):
    """The second target needs neither column of the difference."""
    frame, minutes = create_trips(4000, seed=0)
    rng = np.random.default_rng(1)
    frame["stops"] = rng.normal(size=4000)
    y = np.column_stack([minutes + 5 * frame["stops"], frame["stops"]])
    frame["stops_copy"] = frame["stops"] + rng.normal(0, 0.01, 4000)
    frame["unused"] = rng.normal(size=4000)
    for name, fraction in zip(["start", "end", "unused"], blank_fractions, strict=True):
        frame.loc[rng.random(4000) < fraction, name] = np.nan
    model = TableRegressor().fit(frame[:1000], y[:1000])
    errors = model.predict(frame) - y
    is_complete = frame[["start", "end"]].notna().all(axis=1).to_numpy()
    assert errors[is_complete, 0].std() == pytest.approx(1, abs=0.1)
    assert errors[~is_complete, 0].std() == pytest.approx(minutes.std(), rel=0.1)
    assert abs(errors[:, 1]).max() < 0.01
    lower, upper = model.predict_interval(frame, 0.9)[:, 0].T
    assert ((lower <= y[:, 0]) & (y[:, 0] <= upper))[~is_complete].mean() > 0.85


def test_rare_blank_that_means_zero_is_learned():
    frame, y = create_trips(600, seed=0)
    delays = np.random.default_rng(1).uniform(20, 40, 600) * (np.arange(600) % 30 > 0)
    frame["delay"] = np.where(delays > 0, delays, np.nan)
    residuals = TableRegressor().fit(frame, y + delays).predict(frame) - (y + delays)
    assert abs(residuals[delays == 0]).max() < 4


def test_quantity_in_two_units_gets_no_opposing_slopes():
    rng = np.random.default_rng(9)
    frame = pd.DataFrame(rng.normal(50, 10, (150, 12)).round(1)).add_prefix("x")
    frame["kg"] = rng.normal(70, 12, 150).round(1)
    y = frame.sum(axis=1) + rng.normal(0, 3, 150)
    frame["lb"] = (frame["kg"] * 2.20462).round(2)
    slopes = TableRegressor().fit(frame, y).jacobian(frame[:1])[0, 0]
    assert abs(slopes[-2:]).max() < 1
    assert slopes[-2:] @ [1, 2.20462] == pytest.approx(1, abs=0.1)


def test_missing_cells_of_a_redundant_column_use_its_copy():
    frame, y = create_trips(900, seed=0)
    frame["logged_end"] = frame["end"] + np.random.default_rng(1).normal(0, 0.1, 900)
    frame.loc[::30, "end"] = np.nan
    residuals = TableRegressor().fit(frame[:600], y[:600]).predict(frame[600:]) - y[600:]
    assert residuals.std() == pytest.approx(1, abs=0.15)


def test_shapley_values_are_the_linear_terms_although_mixed_rows_exceed_the_bounds():
    frame, y = create_trips(300, seed=0)
    model = TableRegressor().fit(frame, y)
    explanation = model.explain(frame[:20], background=frame[20:60])
    slopes = LinearRegression(tol=0).fit(frame, y).coef_
    expected = (frame[:20] - frame[20:60].mean()).to_numpy() * slopes
    np.testing.assert_allclose(explanation.values, expected, rtol=0.01)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(frame[:20]), atol=0.05)

    with pytest.raises(InputError, match="permutation_count"):
        model.explain(frame[:1], permutation_count=0)

    shown = inspect(model, frame, y).explanation(0).numbers
    np.testing.assert_allclose(shown.values, model.explain(frame[:1]).values[0], rtol=1e-6)


@pytest.mark.parametrize("minutes", [150, -10, -100])
@pytest.mark.filterwarnings("ignore:Some (negative )?predictions")
def test_shapley_values_of_a_clipped_row_add_up_to_its_prediction(minutes):
    frame, y = create_trips(300, seed=0)
    model = TableRegressor().fit(frame, y.clip(0))
    row = pd.DataFrame({"start": [1.61e9], "end": [1.61e9 / 60 + minutes]})
    for background in (None, row, frame):
        explanation = model.explain(row, background)
        totals = explanation.base_values + explanation.values.sum(axis=1)
        np.testing.assert_allclose(totals, model.predict(row), atol=0.05)


@pytest.mark.parametrize("seed", [1, 2])
def test_base_value_is_the_mean_prediction_despite_skewed_columns_and_blanks(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(7, 1, (1000, 2)).round(), columns=["labor", "parts"])
    margins = rng.normal(30, 8, 1000)
    frame["invoice"] = frame.sum(axis=1) + margins
    model = TableRegressor().fit(frame, margins + rng.normal(0, 0.1, 1000))
    incomplete = frame[:100].assign(labor=frame["labor"][2:100])
    for background in (None, incomplete):
        with warnings.catch_warnings(action="ignore"):  # about the blanks
            explanation = model.explain(frame[:50], background)
        assert explanation.base_values[0] == pytest.approx(30, abs=2)
        slope, _ = np.polyfit(frame["labor"][:50], explanation.values[:, 0], 1)
        assert slope == pytest.approx(-1, abs=0.01)


def create_cancelled_trips(row_count, seed):
    """A trip without an end has a target of 0."""
    frame, minutes = create_trips(row_count, seed)
    frame["stops"] = np.random.default_rng(seed + 10).normal(size=row_count)
    frame.loc[::6, "end"] = np.nan
    return frame, (minutes + 10 * frame["stops"].to_numpy()) * frame["end"].notna().to_numpy()


def test_blank_with_its_own_rule_is_predicted_and_explained_by_that_blank():
    model = TableRegressor().fit(*create_cancelled_trips(600, seed=0))
    frame, y = create_cancelled_trips(600, seed=1)
    assert (model.predict(frame) - y).std() < 1.1
    assert abs(model.predict_interval(frame, 0.9)[::6]).max() < 1
    explanation = model.explain(frame[:2])
    expected = [0, -explanation.base_values[0], 0]
    np.testing.assert_allclose(explanation.values[0], expected, atol=0.1)


def test_blanks_among_many_correlated_columns_cost_less_than_the_targets_deviation():
    rng = np.random.default_rng(0)
    peaks = [(0.5, 0.05, 0.05), (0.4, 0.4, 3), (0.7, 0.5, 3), (0.2, 0.2, 2), (0.55, 0.2, 1)]
    centers, widths, heights = np.array(peaks).T[..., None]
    spectra = heights * np.exp(-(((np.linspace(0, 1, 150) - centers) / widths) ** 2))
    amounts = rng.normal(size=(1250, len(peaks)))
    x = amounts @ spectra + rng.normal(0, 0.001, (1250, 150))
    x[rng.random(x.shape) < 0.002] = np.nan
    y = 10 * amounts[:, 0] + rng.normal(0, 0.3, 1250)
    model = TableRegressor().fit(x[:250], y[:250])
    with warnings.catch_warnings(action="ignore"):  # about the blanks
        errors = model.predict(x[250:]) - y[250:]
    is_complete = ~np.isnan(x[250:]).any(axis=1)
    assert errors[is_complete].std() < 0.4
    assert errors[~is_complete].std() < y.std()


def test_shapley_values_with_an_exposure_equal_those_of_the_product():
    frame, minutes = create_trips(400, seed=0)
    frame["days"] = np.random.default_rng(1).uniform(0.1, 5, 400)
    y = minutes * frame["days"]
    model = TableRegressor(exposure_column="days").fit(frame, y)
    assert model.explain(frame[:1]).base_values[0] == pytest.approx(y.mean(), rel=0.03)

    def predict(rows):
        return np.diff(rows[:, :2] / [60, 1]) * rows[:, 2:]

    expected = ShapleyExplainer(predict, frame[:1].to_numpy()).explain_rows(frame[1:9].to_numpy())
    explanation = model.explain(frame[1:9], background=frame[:1])
    np.testing.assert_allclose(explanation.values, expected[..., 0], rtol=0.02)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(frame[1:9]), atol=0.1)

    shown = inspect(model, frame, y).explanation(0).numbers  # of the rate
    assert shown.base_value + shown.values.sum() == pytest.approx(shown.prediction, abs=0.05)


def test_linear_model_is_selected_for_its_complete_rows_and_beside_a_date():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 10))).add_prefix("x")
    y = frame.sum(axis=1) + rng.normal(0, 0.1, 2000)
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(np.arange(2000), "D")
    frame.loc[::5, "x0"] = np.nan
    errors = TableRegressor().fit(frame[:1000], y[:1000]).predict(frame[1000:]) - y[1000:]
    assert errors[frame["x0"].notna()].std() < 0.11


def test_column_that_exists_only_in_the_latest_period():
    frame, y = create_trips(400, seed=0)
    frame["day"] = np.arange(400) // 10
    frame["late"] = np.where(frame["day"] >= 30, np.sin(np.arange(400)), np.nan)
    model = TableRegressor(time_column="day").fit(frame, y)
    assert (model.predict(frame) - y).std() < 1.1


def create_invoices(row_count):
    rng = np.random.default_rng(0)
    revenue = rng.lognormal(9, 0.8, row_count)
    frame = pd.DataFrame({"revenue": revenue, "cost": revenue * rng.uniform(0.6, 0.9, row_count)})
    return frame, revenue - frame["cost"] + rng.normal(size=row_count)


def test_every_category_gets_its_own_effect():
    frame, profit = create_invoices(2000)
    stores = np.arange(2000) % 80
    effects = np.random.default_rng(1).normal(0, 30, 80)
    frame["store"] = [f"store {index}" for index in stores]
    model = TableRegressor().fit(frame, profit + effects[stores])
    predictions = model.predict(frame[:80].assign(revenue=10_000, cost=8000))
    np.testing.assert_allclose(predictions, 2000 + effects, atol=1.5)


def test_negative_prediction_that_is_raised_to_zero_gives_a_warning():
    model = TableRegressor().fit(*create_invoices(500))
    with pytest.warns(UserWarning, match="negative predictions were raised to 0"):
        assert model.predict({"revenue": 10_000, "cost": 11_000}) == [0]


@pytest.mark.parametrize("seed", [1, 3])
def test_intervals_of_an_exact_formula_cover_its_rounding_errors(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(30, 90, (90, 2)), columns=["high", "mean"])
    y = 2 * frame["mean"] - frame["high"] + 100
    low, high = TableRegressor().fit(frame[:60], y[:60]).predict_interval(frame).T
    assert ((low <= y) & (y <= high)).mean() >= 0.9
    assert np.median(high - low) < 0.001


def test_description_beside_linear_columns_keeps_the_linear_model(tmp_path):
    frame, profit = create_invoices(600)
    words = np.random.default_rng(1).choice(["bolt", "nut", "for", "the", "steel", "red"], (600, 8))
    frame["description"] = [" ".join(row) for row in words]
    model = TableRegressor().fit(frame[:400], profit[:400])
    assert model.columns_["description"] == "text"
    predictions = reload_model(model, tmp_path).predict(frame[400:])
    assert np.sqrt(np.mean((predictions - profit[400:]) ** 2)) < 1.2
    explanation = model.explain(frame[400:])
    np.testing.assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), predictions, atol=0.05
    )
    assert abs(explanation.values[:, 2]).max() < 1
