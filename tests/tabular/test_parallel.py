"""Preprocessing on several threads gives the results and errors of a single thread."""

import threading

import numpy as np
import polars as pl
import pytest

from glassnet import TableRegressor
from glassnet.engine.cpu import host
from glassnet.preprocessing import parallel
from glassnet.preprocessing.parallel import map_columns

ROW_COUNT = 600


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(host, "CORE_COUNT", 4)
    monkeypatch.setattr(host, "get_blas_thread_limit", lambda: None)


def fit_and_predict(path):
    """Return the model file's content, the predictions and the warnings for a mixed table."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=ROW_COUNT)
    table = pl.DataFrame(
        {
            "number": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, numbers),
            "amount": rng.choice([*map(str, range(50)), "unreadable"], ROW_COUNT),
            "color": rng.choice(["red", "Red", "blue", "N/A"], ROW_COUNT),
            "shop": [f"shop {index}" for index in rng.integers(40, size=ROW_COUNT)],
            "day": np.datetime64("2024-01-01") + rng.integers(500, size=ROW_COUNT),
            "constant": np.ones(ROW_COUNT),
        }
    )
    with pytest.warns(UserWarning) as records:
        model = TableRegressor(epochs=1, verbose=False).fit(table, numbers + rng.random(ROW_COUNT))
        predictions = model.predict(table.with_columns(pl.col("number") * 100, shop=pl.lit("new")))
    model.save(path)
    return path.read_bytes(), predictions.tolist(), [str(record.message) for record in records]


def test_threads_and_blocks_do_not_change_the_model(four_cores, monkeypatch, tmp_path):
    expected = fit_and_predict(tmp_path / "serial.glassnet")
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_ROWS", 1)
    monkeypatch.setattr(parallel, "_BLOCK_ROWS", 70)
    monkeypatch.setattr("glassnet.preprocessing.encoder._BLOCK_CELLS", 1)
    assert fit_and_predict(tmp_path / "parallel.glassnet") == expected


def test_error_of_the_first_failing_item_is_raised(four_cores):
    barrier = threading.Barrier(4, timeout=60)

    def fail_unless_first(index):
        barrier.wait()
        if index:
            raise ValueError(f"item {index}")

    with pytest.raises(ValueError, match="item 1"):
        map_columns(fail_unless_first, range(4), parallel._MIN_PARALLEL_ROWS)


def test_threads_inherit_the_numpy_error_state(four_cores):
    barrier = threading.Barrier(4, timeout=60)

    def get_overflow_state(index):
        barrier.wait()
        return np.geterr()["over"]

    with np.errstate(over="ignore"):
        states = map_columns(get_overflow_state, range(4), parallel._MIN_PARALLEL_ROWS)
    assert states == ["ignore"] * 4


@pytest.mark.parametrize("row_count", [100, 10**8])
def test_short_and_very_long_columns_stay_on_the_calling_thread(four_cores, row_count):
    thread_ids = map_columns(lambda _: threading.get_ident(), range(100), row_count)
    assert set(thread_ids) == {threading.get_ident()}
