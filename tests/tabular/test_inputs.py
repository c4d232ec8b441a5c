"""Inputs that plain scaling and one-hot encoding would lose: crowded numbers, many categories."""

import numpy as np
import pandas as pd
import pytest
from model_files import predict_table_with_onnx, reload_model

from glassnet import TableClassifier, TableRegressor


def create_crowded_column(kind, row_count, rng):
    """Return values, and the position in [-1, 1] that each encodes."""
    positions = rng.uniform(-1, 1, row_count)
    if kind == "decades":
        return 10 ** (5 * positions), positions
    if kind == "clusters":
        return rng.choice([-74, -118, -122], row_count) + 0.05 * positions, positions
    is_missing = rng.random(row_count) < 0.3
    return np.where(is_missing, -9999, positions), np.where(is_missing, 0, positions)


@pytest.mark.usefixtures("keep_ensemble")
@pytest.mark.parametrize("kind", ["decades", "clusters", "sentinel"])
def test_crowded_numbers_are_told_apart(kind, tmp_path):
    rng = np.random.default_rng(0)
    values, positions = create_crowded_column(kind, 1300, rng)
    frame = pd.DataFrame({"value": values})
    model = TableRegressor().fit(frame[:1000], positions[:1000] + 0.1 * rng.normal(size=1000))
    predictions = model.predict(frame[1000:])
    assert np.sqrt(np.mean((predictions - positions[1000:]) ** 2)) < 0.12

    exported = predict_table_with_onnx(reload_model(model, tmp_path), tmp_path, frame[1000:])
    np.testing.assert_allclose(exported, predictions, atol=1e-3)
    rows = frame[1000:][frame[1000:]["value"] != -9999].head(9)
    steps = 1e-4 * (abs(rows) if kind == "decades" else rows * 0 + 1)
    differences = model.predict(rows + steps) - model.predict(rows - steps)
    changes = 2 * steps["value"] * model.jacobian(rows)[:, 0, 0]
    assert np.median(changes / differences) == pytest.approx(1, abs=0.05)


def test_category_of_many_levels_predicts_many_classes():
    rng = np.random.default_rng(0)
    merchants = rng.integers(150, size=2000)
    frame = pd.DataFrame({"merchant": [f"shop {index}" for index in merchants]})
    model = TableClassifier(hidden=[32]).fit(frame, merchants % 25)
    is_known = np.bincount(merchants)[merchants] >= 5
    assert model.score(frame[is_known], merchants[is_known] % 25) > 0.98


def create_panel(shop_count, rows_per_shop, rng):
    """Return rows whose target has an effect of the shop, but none of the shop's city."""
    shops = np.repeat(np.arange(shop_count), rows_per_shop)
    frame = pd.DataFrame({"city": [f"city {shop % 50}" for shop in shops]})
    frame["x"] = rng.normal(size=len(shops))
    return frame, rng.normal(size=shop_count)[shops] + frame["x"], shops


def test_category_of_few_groups_does_not_narrow_the_intervals_of_new_groups():
    rng = np.random.default_rng(0)
    frame, y, shops = create_panel(100, 30, rng)
    model = TableRegressor().fit(frame, y, groups=shops)
    new_frame, new_y, _ = create_panel(2000, 1, rng)
    lower, upper = model.predict_interval(new_frame, 0.9).T
    assert ((lower <= new_y) & (new_y <= upper)).mean() > 0.85


def test_irrelevant_category_gets_few_means():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"code": [f"c{index}" for index in rng.integers(100, size=2000)]})
    model = TableClassifier(hidden=[4], epochs=1).fit(frame, rng.integers(40, size=2000))
    assert sum("share of" in item.label for item in model.model_.encoder.transforms) == 8


def create_stores(row_count, slope_scale):
    """Return rows of 200 stores, each with its own level and slope, and their noise-free target."""
    rng = np.random.default_rng(0)
    levels, slopes = rng.normal(size=(2, 200))
    stores = rng.integers(200, size=row_count)
    prices = rng.normal(size=row_count) + levels[stores]
    frame = pd.DataFrame({"store": [f"s{index}" for index in stores], "price": prices})
    frame["area"] = 100 * levels[stores] + 0.1
    y = 2 * levels[stores] + (1 + slope_scale * slopes[stores]) * (prices - levels[stores])
    return frame, y


def test_slopes_of_many_categories_are_learned():
    frame, y = create_stores(10_000, slope_scale=3)
    model = TableRegressor().fit(
        frame[:8000], y[:8000] + np.random.default_rng(1).normal(size=8000)
    )
    assert np.std(model.predict(frame[8000:]) - y[8000:]) < 1


def test_equal_slopes_add_no_input():
    frame, y = create_stores(3000, slope_scale=0)
    frame.loc[::7, "price"] = np.nan
    model = TableRegressor().fit(frame, y + np.random.default_rng(1).standard_t(3, size=3000))
    assert not [item for item in model.model_.encoder.transforms if "slope" in item.label]
