"""A model learns the cycles that its dates cover, in local time."""

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from model_files import reload_model

from glassnet import TableRegressor


def compute_sales(dates):
    return np.asarray(100 + 30 * np.sin(2 * np.pi * dates.day_of_year / 365))


def compute_load(times):
    return np.asarray(20 + 80.0 * ((times.hour >= 8) & (times.hour < 17)))


def fit_with_noise(frame, y):
    return TableRegressor().fit(frame, y + np.random.default_rng(0).normal(size=len(y)))


@pytest.mark.parametrize(("year", "frequency"), [(2023, "D"), (2023, "B"), (2020, "D")])
def test_one_calendar_year_gives_the_season(year, frequency):
    dates = pd.date_range(f"{year}-01-01", f"{year}-12-31", freq=frequency)
    model = fit_with_noise(pd.DataFrame({"day": dates}), compute_sales(dates))
    later = pd.DatetimeIndex([f"{year + 1}-{month}-01" for month in ("04", "07", "10")])
    predictions = model.predict(pd.DataFrame({"day": later}))
    np.testing.assert_allclose(predictions, compute_sales(later), atol=6)


@pytest.mark.usefixtures("keep_ensemble")
@pytest.mark.parametrize("time_zone", ["Europe/Berlin", "America/St_Johns"])
@pytest.mark.parametrize(("start", "is_text"), [("2024-01-01", False), ("2023-10-15", True)])
def test_daily_pattern_follows_daylight_saving_time(time_zone, start, is_text, tmp_path):
    times = pd.date_range(start, "2024-03-05", freq="h", tz=time_zone)
    frame = pd.DataFrame({"time": times.astype(str) if is_text else times})
    model = reload_model(fit_with_noise(frame, compute_load(times)), tmp_path)

    summer = pd.DatetimeIndex([f"2024-04-02 {hour}:00" for hour in (7, 8, 16, 17)], tz=time_zone)
    predictions = model.predict(pd.DataFrame({"time": summer}))
    np.testing.assert_allclose(predictions, compute_load(summer), atol=10)
    texts = [summer.strftime(format) for format in ("%Y%m%dT%H%M%S%z", "%d %b %Y %I:%M%p%z")]
    texts += [summer.astype(str), summer.astype(str).astype("category")]
    for cells in (summer.tz_convert("UTC"), summer.tz_convert("Asia/Tokyo"), *texts):
        for other in (pd.DataFrame({"time": cells}), pl.DataFrame({"time": pl.Series(cells)})):
            np.testing.assert_allclose(model.predict(other), predictions, rtol=1e-5)
    with pytest.warns(UserWarning, match="without a zone.*local time"):
        local = model.predict(pd.DataFrame({"time": summer.tz_localize(None)}))
    np.testing.assert_allclose(local, predictions, rtol=1e-5)


@pytest.mark.parametrize(("day_count", "change_day"), [(365, 180), (500, 400), (1000, 800)])
def test_lasting_change_persists_after_the_training_period(day_count, change_day):
    rng = np.random.default_rng(1)
    days = np.sort(rng.integers(day_count, size=2500))
    prices = rng.normal(size=2500)
    start = pd.Timestamp("2023-01-01")
    frame = pd.DataFrame({"day": start + pd.to_timedelta(days, "D"), "price": prices})
    model = fit_with_noise(frame, 100 + 2 * prices + 10.0 * (days > change_day))
    later = pd.DataFrame({"day": start + pd.to_timedelta(day_count + np.arange(300), "D")})
    assert np.abs(model.predict(later.assign(price=0.0)) - 110).mean() < 1.5


@pytest.mark.usefixtures("short_ensemble_training")
@pytest.mark.parametrize("dtype", [int, float, str])
@pytest.mark.parametrize("format", ["%Y%m", "%Y%m%d"])
def test_integers_that_spell_dates_give_the_same_model_as_dates(format, dtype):
    dates = pd.date_range("2020-01-01", "2024-12-01", freq="MS").repeat(3)
    frames = [
        pd.DataFrame({"day": cells}) for cells in (dates, dates.strftime(format).astype(dtype))
    ]
    expected, actual = (fit_with_noise(item, compute_sales(dates)).predict(item) for item in frames)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "is_time_column"), [("week_id", False), ("OrderDateID", False), ("run_id", True)]
)
def test_ordered_id_stays_a_number(name, is_time_column):
    frame = pd.DataFrame({name: np.arange(400) // 10, "a": np.arange(400) % 7})
    model = TableRegressor(time_column=name if is_time_column else None)
    model.fit(frame, frame[name] + 3 * frame["a"] + np.random.default_rng(0).normal(size=400))
    assert model.predict(pd.DataFrame({name: [40], "a": 0}))[0] == pytest.approx(40, abs=6)


def test_onnx_input_names_its_time_zone(tmp_path):
    times = pd.date_range("2024-01-01", "2024-01-10", freq="h", tz="Europe/Berlin")
    fit_with_noise(pd.DataFrame({"time": times}), compute_load(times)).to_onnx(tmp_path / "m.onnx")
    assert "Europe/Berlin" in onnx.load(tmp_path / "m.onnx").graph.input[0].doc_string
