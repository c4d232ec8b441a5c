"""The difference of two dates, or of two similar numbers, is a derived column."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from model_files import predict_table_with_onnx, reload_model

from glassnet import TableClassifier, TableRegressor, inspect
from glassnet.io.frames import wrap_frame
from glassnet.preprocessing.ages import find_origin_dates
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.differences import Difference, _compute_spread_ratios
from glassnet.preprocessing.reading import read_labeled_table
from glassnet.tabular.linear_network import is_linear_model


def create_stays(row_count, seed, first_day="2021-01-01"):
    """Return two dates and a number, the nights between the dates, and a target with noise of 1."""
    rng = np.random.default_rng(seed)
    admitted = pd.Timestamp(first_day) + pd.to_timedelta(rng.integers(0, 1000, row_count), "D")
    nights = rng.integers(1, 15, row_count)
    x, noise = rng.normal(size=(2, row_count))
    discharged = admitted + pd.to_timedelta(nights, "D")
    frame = pd.DataFrame({"admitted": admitted, "discharged": discharged, "x": x})
    return frame, nights, nights + 2 * x + noise


@pytest.mark.parametrize("options", [{}, {"hidden": (16,)}])
def test_duration_is_learned_and_holds_after_the_training_period(options, tmp_path):
    frame, _, y = create_stays(1000, seed=0)
    frame.loc[::50, "discharged"] = pd.NaT
    model = TableRegressor(**options).fit(frame, y)
    later_frame, _, later_y = create_stays(500, seed=1, first_day="2024-01-01")
    predictions = model.predict(later_frame)
    assert np.sqrt(np.mean((predictions - later_y) ** 2)) < 1.3
    slopes = np.median(model.jacobian(later_frame)[:, 0], axis=0)
    np.testing.assert_allclose(slopes, [-1, 1, 2], atol=0.25)

    saved = reload_model(model, tmp_path)
    np.testing.assert_array_equal(saved.predict(later_frame), predictions)
    dates = frame[["admitted", "discharged"]]
    days = frame.assign(**((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)))
    exported = predict_table_with_onnx(saved, tmp_path, days)
    np.testing.assert_allclose(exported, model.predict(frame), atol=1e-3)


def test_column_order_does_not_change_the_model():
    frame, _, y = create_stays(200, seed=0)
    predictions = [
        TableRegressor().fit(item, y).predict(frame) for item in (frame, frame.iloc[:, ::-1])
    ]
    np.testing.assert_array_equal(*predictions)


def test_duration_has_its_own_effect_and_leaves_the_trends_flat():
    frame, _, y = create_stays(1000, seed=0)
    model = TableRegressor().fit(frame, y)
    assert list(model.columns_) == list(frame)
    effects = inspect(model, frame, y).effects(["admitted", "discharged minus admitted"]).numbers
    duration = effects["discharged minus admitted"]
    slope, _ = np.polyfit(duration.values, duration.predictions[:, 0], 1)
    assert slope == pytest.approx(1, abs=0.1)
    assert np.ptp(effects["admitted"].predictions) < 1


@pytest.mark.parametrize("is_linear", [False, True])
def test_both_dates_get_half_of_the_shapley_value_of_their_duration(is_linear):
    frame, nights, y = create_stays(1000, seed=0)
    if is_linear:
        numbers = np.random.default_rng(1).normal(size=(1000, 100))
        frame = frame.join(pd.DataFrame(numbers).add_prefix("x"))
        y = nights + 3 * numbers.sum(axis=1)
    model = TableRegressor().fit(frame, y)
    assert is_linear_model(model.model_) == is_linear
    explanation = model.explain(frame[:30])
    expected = np.tile((nights[:30] - nights.mean()) / 2, (2, 1)).T
    np.testing.assert_allclose(explanation.values[:, :2], expected, atol=0.5)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(frame[:30]), atol=1e-3)


def test_longer_duration_than_in_training_gives_a_warning_and_a_wide_interval():
    frame, _, y = create_stays(1000, seed=0)
    model = TableRegressor().fit(frame, y)
    frame["discharged"] += pd.Timedelta(days=30)
    with pytest.warns(UserWarning, match="shifted from training: discharged minus admitted"):
        lower, upper = model.predict_interval(frame, 0.9).T
    assert ((lower < y + 30) & (y + 30 < upper)).mean() > 0.9


def test_duration_is_learned_beside_a_sentinel_date():
    frame, _, y = create_stays(1000, seed=0)
    frame["discharged"] = frame["discharged"].astype("datetime64[s]")
    frame.loc[::3, "discharged"] = np.datetime64("9999-12-31")
    errors = TableRegressor().fit(frame, y).predict(frame) - y
    assert np.delete(errors, np.s_[::3]).std() < 1.3


def test_duration_that_equals_the_target_gives_a_leak_warning(tmp_path):
    frame, nights, _ = create_stays(300, seed=0)
    with pytest.warns(UserWarning, match="^discharged minus admitted alone .* one of the two"):
        model = TableRegressor().fit(frame, nights)
    inspect(model, frame, nights).report(tmp_path / "report.html")
    assert "If one of the two is not known" in (tmp_path / "report.html").read_text("utf-8")


def test_classifier_learns_a_small_difference_of_two_numbers(tmp_path):
    rng = np.random.default_rng(0)
    budget, overrun = rng.uniform(1e4, 1e6, 3000), rng.normal(0, 500, 3000)
    frame = pd.DataFrame({"budget": budget, "actual": budget + overrun})
    frame.loc[::40, "budget"] = np.nan
    model = TableClassifier().fit(frame[:1000], overrun[:1000] > 200)
    assert model.score(frame[1000:], overrun[1000:] > 200) > 0.97
    exported = predict_table_with_onnx(reload_model(model, tmp_path), tmp_path, frame)
    assert (exported == model.predict(frame)).all()


def list_differences(frame):
    model = TableRegressor(hidden=(4,), epochs=1, scaling="robust")
    encoder = model.fit(frame, np.random.default_rng(9).normal(size=len(frame))).model_.encoder
    return [encoder.columns[index].name for index in encoder.differences_by_index]


def test_spread_ratios_equal_those_of_numpys_quantiles():
    rng = np.random.default_rng(0)
    sample = 1e9 + rng.normal(0, 1e6, 200) + rng.normal(size=(4, 200)) * [[1], [10], [1e3], [1e7]]
    sample[rng.random(sample.shape) < 0.2] = np.nan
    ratios = _compute_spread_ratios(sample)
    for end, start in permutations(range(4), 2):
        cells = [sample[end] - sample[start], sample[start]]
        low, high = np.nanquantile(cells, [0.1, 0.9], axis=1)
        expected = np.divide(*(high - low)) if np.nanmedian(cells[0]) > 0 else np.nan
        assert ratios[end, start] == pytest.approx(expected, rel=0.05, nan_ok=True)


@pytest.mark.parametrize(("row_count", "factor"), [(1, 10), (20, 1000), (200, 0)])
def test_typos_and_placeholders_do_not_hide_a_difference_of_numbers(row_count, factor):
    rng = np.random.default_rng(0)
    budget = rng.uniform(1e4, 1e5, 300)
    actual = budget + rng.normal(100, 300, 300)
    actual[:row_count] *= factor
    frame = pd.DataFrame({"budget": budget, "actual": actual})
    assert list_differences(frame) == ["actual minus budget"]


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01"])
def test_placeholder_in_most_rows_does_not_hide_a_duration(placeholder):
    frame = create_stays(300, seed=0)[0].astype({"discharged": str})
    frame.loc[:200, "discharged"] = placeholder
    assert list_differences(frame) == ["discharged minus admitted"]


def test_milliseconds_within_a_year_are_a_duration():
    rng = np.random.default_rng(0)
    request = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 365 * 86_400, 300), "s")
    response = request + pd.to_timedelta(rng.integers(5, 200, 300), "ms")
    frame = pd.DataFrame({"request": request, "response": response})
    assert list_differences(frame) == ["response minus request"]


def test_similar_sensors_do_not_take_all_differences():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 1)) + rng.normal(0, 0.001, (300, 8)))
    frame["budget"] = rng.uniform(1e4, 1e5, 300)
    frame["actual"] = frame["budget"] + rng.normal(100, 300, 300)
    assert "actual minus budget" in list_differences(frame.rename(columns=str))


def test_constant_offset_and_discrete_columns_give_no_difference():
    rng = np.random.default_rng(0)
    celsius, is_open = rng.normal(20, 5, 300), rng.integers(2, size=300)
    frame = pd.DataFrame({"celsius": celsius, "kelvin": celsius + 273.15, "is_open": is_open})
    assert not list_differences(frame.assign(was_open=is_open ^ (rng.random(300) < 0.05)))


def create_snapshots(days, ages):
    as_of = pd.Timestamp("2024") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"as_of": as_of, "last_purchase": as_of - pd.to_timedelta(ages, "D")})


@pytest.mark.parametrize("snapshot_count", [2, 12])
def test_age_holds_in_a_later_snapshot(snapshot_count):
    rng = np.random.default_rng(0)
    ages = rng.integers(365, size=1500)
    frame = create_snapshots(-30 * rng.integers(snapshot_count, size=1500), ages)
    model = TableRegressor().fit(frame, ages / 10 + rng.normal(size=1500))
    errors = model.predict(create_snapshots(np.full(1500, 120), ages)) - ages / 10
    assert abs(errors.mean()) < 1.5  # the calendar date alone would give 10


@pytest.mark.parametrize("days", [[0], [0, 1, 2], [0, 14]])
def test_too_few_snapshots_give_a_warning(days):
    rng = np.random.default_rng(0)
    ages = rng.integers(365, size=1500)
    frame = create_snapshots(rng.choice(days, 1500), ages)
    frame["valid_to"] = "2030-12-31"  # neither of these gives a warning
    frame["died"] = frame["as_of"].head(1)
    with pytest.warns(UserWarning, match="^as_of varies too little .* last_purchase matters"):
        TableClassifier(hidden=(4,), epochs=1).fit(frame, rng.uniform(0, 365, 1500) < ages)


@pytest.mark.parametrize("is_age", [False, True])
def test_blanks_do_not_decide_between_age_and_calendar(is_age):
    rng = np.random.default_rng(0)
    days, ages = rng.integers(90, size=1500), rng.integers(1000, size=1500)
    is_blank = rng.random(1500) < 0.25
    frame = create_snapshots(days, ages)
    frame["as_of"] = frame["as_of"].mask(is_blank)
    y = 5 * ((ages if is_age else ages - days) > 500) + 5 * is_blank + rng.normal(size=1500)
    table = read_labeled_table(wrap_frame(frame.assign(y=y)), ColumnRoles(target="y"))
    origins = find_origin_dates(table, np.arange(1500), [Difference(end=0, start=1)])
    assert origins == ({1} if is_age else set())


@pytest.mark.filterwarnings("ignore:These columns have shifted")
@pytest.mark.parametrize("filled_fraction", [0.02, 1])
def test_calendar_effect_persists_beside_a_later_date(filled_fraction):
    rng = np.random.default_rng(0)

    def create_orders(days):
        logins = days.max() + rng.integers(20, size=len(days))
        frame = create_snapshots(logins, logins - days)
        frame["as_of"] = frame["as_of"].where(rng.random(len(days)) < filled_fraction)
        return frame, 6 * (days > 800) + 3 * np.sin(days / 58.13) + rng.normal(0, 0.5, len(days))

    model = TableRegressor().fit(*create_orders(np.sort(rng.integers(1000, size=1500))))
    frame, y = create_orders(rng.integers(1000, 1200, 500))
    assert np.sqrt(np.mean((model.predict(frame) - y) ** 2)) < 1.2


def test_tickets_that_were_closed_in_one_week_have_a_duration():
    rng = np.random.default_rng(0)
    durations = np.append(rng.exponential(0.3, 296), [9, 10, 20, 30])
    frame = create_snapshots(rng.uniform(0, 5, 300), durations)
    assert list_differences(frame) == ["as_of minus last_purchase"]


def test_payment_has_a_difference_from_one_of_few_prices():
    rng = np.random.default_rng(0)
    prices = rng.choice([49, 199, 999, 4999], 300)
    frame = pd.DataFrame({"invoiced": prices, "paid": prices - rng.uniform(0, 20, 300)})
    assert list_differences(frame) == ["invoiced minus paid"]


def test_nearly_fixed_date_and_existing_column_give_no_difference():
    frame, nights, y = create_stays(300, seed=0)
    frame["discharged minus admitted"] = nights
    frame["launched"] = pd.Timestamp("2020") + pd.to_timedelta(nights[::-1], "D")
    assert not TableRegressor(hidden=(4,), epochs=1).fit(frame, y).model_.encoder.differences


def test_report_and_warning_name_only_the_columns_of_the_table(tmp_path):
    frame, _, y = create_stays(300, seed=0)
    model = TableRegressor(hidden=(4,), epochs=5).fit(frame, y)
    inspect(model, frame, y).report(tmp_path / "report.html")
    assert "from 3 columns and 1 derived column" in (tmp_path / "report.html").read_text("utf-8")
    frame.loc[0, "admitted"] = pd.NaT
    with pytest.warns(UserWarning, match="^admitted: 1 missing cell, counted as missing"):
        model.predict(frame[:2])
