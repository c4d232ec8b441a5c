"""A column that is mostly 0, or nearly so after rounding errors, keeps its other values apart."""

import numpy as np
import polars as pl
import pytest

from glassnet import TableRegressor


def test_feature_with_rounding_errors():
    rng = np.random.default_rng(0)
    owed = np.where(rng.random(1500) < 0.2, rng.uniform(5, 100, 1500), 0)
    errors = rng.choice([-1e-13, 0, 6e-14], 1500)
    y = 0.2 * owed + rng.normal(size=1500)
    model = TableRegressor().fit(pl.DataFrame({"owed": owed + errors}), y)
    assert model.predict(pl.DataFrame({"owed": [10, 50, 90]})) == pytest.approx([2, 10, 18], abs=1)


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "quantile"])
def test_target_with_rounding_errors(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 1))
    y = np.where(x[:, 0] > 0.7, 30 * x[:, 0] + rng.normal(size=1500), 0)
    model = TableRegressor(loss=loss).fit(x, y + rng.choice([0, 6e-14, 1e-13], 1500))
    assert model.predict([[0], [1], [2]]) == pytest.approx([0, 30, 60], abs=3)


def test_small_values_of_a_heavy_tailed_feature():
    rng = np.random.default_rng(0)
    spend = (rng.random(2000) < 0.2) * rng.lognormal(5, 2, 2000)
    y = 3 * (spend > 0) + rng.normal(0, 0.5, 2000)
    model = TableRegressor().fit(pl.DataFrame({"spend": spend}), y)
    assert model.predict(pl.DataFrame({"spend": [0, 10]})) == pytest.approx([0, 3], abs=0.4)
