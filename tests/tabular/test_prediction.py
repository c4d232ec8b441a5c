"""A table gives the same predictions, warnings and errors in every container and at every size."""

import datetime as dt
import pickle
import threading
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from glassnet import InputError, TableRegressor
from glassnet.engine.cpu import host
from glassnet.engine.cpu.threads import map_on_cores

# Cells of every type, of which each column must read or report each one in one way.
CELLS = [
    *(None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.inf, -1e300, 10**40, 2**63 - 1, 9e6),
    *(0, 1, 2, -999, 1.0, 0.1, 1.234, np.float32(0.1), np.int64(3), np.uint8(1), Decimal("1.5")),
    *(True, False, np.True_, "yes", "NO", " no", "Ja", "true", "1", "0.5", "1,234", "12%"),
    *("red", " red", "RED", "\0red", "pink", "shop 7", "", "NA", "n/a", "-999", np.str_("blue")),
    *("2021-03-04", "03/04/2021", dt.date(2021, 3, 4), dt.datetime(2021, 3, 4, 5, 6)),
]


def make_columns(row_count, seed=0):
    rng = np.random.default_rng(seed)

    def add_missing(values):
        return [None if rng.random() < 0.1 else value for value in values.tolist()]

    return {
        "amount": add_missing(rng.normal(size=row_count)),
        "count": rng.integers(50, size=row_count).tolist(),
        "flag": (rng.random(row_count) < 0.5).tolist(),
        "answer": rng.choice(["yes", "no"], row_count).tolist(),
        "color": add_missing(rng.choice(["red", "green", "blue"], row_count)),
        "code": rng.integers(4, size=row_count).tolist(),
        "shop": [f"shop {index}" for index in rng.integers(40, size=row_count)],
        "day": [
            dt.date(2020, 1, 1) + dt.timedelta(int(day))
            for day in rng.integers(800, size=row_count)
        ],
    }


@pytest.fixture(scope="module", params=[None, ["-999"]], ids=["default", "markers"])
def model(request):
    frame = pl.DataFrame(make_columns(300))
    estimator = TableRegressor(
        columns={"code": "category"}, missing=request.param, hidden=(4,), epochs=1
    )
    return estimator.fit(frame, frame["count"] + np.arange(300) % 17)


def get_outcome(model, table):
    """Return the predictions and the warnings, or the error message."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        try:
            return model.predict(table).tolist(), [str(record.message) for record in records]
        except InputError as error:
            return str(error)


def test_cells_that_skip_the_parser_get_its_result(model, monkeypatch):
    cells = [-999, "-999", "NA", "red", None] if model.missing else CELLS
    columns = make_columns(1)
    del columns["day"]
    # The columns are parsed independently, so a row can hold the same cell in all of them.
    rows = [dict.fromkeys(columns, cell) | {"day": None} for cell in cells]
    tables = [*rows, *map(pd.DataFrame, zip(rows[::4])), rows[:3], rows[10:14] + rows[:1]]
    outcomes = [get_outcome(model, table) for table in tables]
    monkeypatch.setattr("glassnet.io.frames.MAX_PLAIN_ROW_COUNT", 0)
    for table, outcome in zip(tables, outcomes, strict=True):
        assert outcome == get_outcome(model, table), table


@pytest.mark.parametrize("row_count", [1, 7, 201])
def test_every_container_gives_the_outcome_of_a_frame(model, row_count):
    columns = make_columns(row_count, seed=1)
    columns["shop"][0] = "a new shop"
    columns["count"][0] = 10_000
    frame = pl.DataFrame(columns)
    pandas_frame = pd.DataFrame(columns)
    expected = get_outcome(model, frame)
    assert "far outside" in str(expected) and "a new shop" in str(expected)
    tables = [
        columns,
        dict(reversed(columns.items())) | {"unused": "a cell that is repeated"},
        frame.to_dict(),
        frame.to_dicts(),
        {name: np.array(cells) for name, cells in columns.items()},
        dict(pandas_frame),
        pandas_frame,
        pandas_frame.convert_dtypes(),
        pandas_frame.astype(dict.fromkeys(["answer", "color"], "string[python]")),
        pandas_frame.astype(dict.fromkeys(["color", "code", "shop"], "category")),
        pandas_frame.to_numpy(),
    ]
    for index, table in enumerate(tables):
        assert get_outcome(model, table) == expected, index
    assert get_outcome(model, frame.row(0, named=True)) == get_outcome(model, frame[:1])


@pytest.mark.parametrize("container", [dict, pl.DataFrame, pd.DataFrame])
def test_column_name_that_resembles_a_pattern_is_literal(container):
    table = container({"^a.*$": ["u", "v", None] * 70, "*": ["1,5", "2,25", "3"] * 70})
    y = np.arange(210) % 3
    estimator = TableRegressor(hidden=(), epochs=50, learning_rate=0.1, decimal=",")
    estimator.fit(pl.DataFrame(table) if container is dict else table, y)
    assert estimator.score(table, y) > 0.9


def test_invalid_dict_gets_a_clear_error(model):
    columns = make_columns(3)
    row = {name: cells[0] for name, cells in columns.items()}
    incomplete = {name: cell for name, cell in row.items() if name != "color"}
    assert get_outcome(model, incomplete) == get_outcome(model, pl.DataFrame([incomplete]))
    assert get_outcome(model, [row, incomplete]) == get_outcome(model, [row, row | {"color": None}])
    for table, message in [
        (incomplete, "there is no column 'color'"),
        ({}, "no columns"),
        ([row, [1, 2]], "row 1 must be a dict like row 0; got list"),
        (columns | {"count": [1, 2]}, "'amount' has 3, and 'count' has 2"),
        (pd.DataFrame(columns).to_dict(), "'amount' must be one cell, or a list of cells"),
        (row | {"count": np.zeros((1, 1))}, "'count' must be one cell, or a list of cells"),
        (row | {"count ": 1}, "2 columns are named 'count'"),
    ]:
        assert message in get_outcome(model, table)
    assert model.predict({name: [] for name in columns}).shape == (0,)


@pytest.mark.filterwarnings("ignore:.*counted as")
def test_row_has_one_prediction_in_any_block_or_chunk(model, monkeypatch):
    frame = pl.DataFrame(make_columns(500, seed=2))
    expected = get_outcome(model, frame)
    assert [model.predict(row)[0] for row in frame[:20].to_dicts()] == expected[0][:20]
    monkeypatch.setattr("glassnet.tabular.model._CHUNK_CELLS", 1500)
    monkeypatch.setattr("glassnet.tabular.model._BLOCK_ROWS", 70)
    monkeypatch.setattr("glassnet.preprocessing.encoder._BLOCK_CELLS", 1)
    assert get_outcome(model, frame) == expected


@pytest.mark.filterwarnings("ignore:.*counted as")
def test_pickle_omits_what_one_row_prepared_for_this_process(model):
    row = pl.DataFrame(make_columns(1)).row(0, named=True)
    expected = model.predict(row)
    assert b"SingleRowForward" not in (content := pickle.dumps(model))
    assert pickle.loads(content).predict(row) == expected


def test_warning_points_at_the_caller(model):
    with pytest.warns(UserWarning, match="counted as") as records:
        model.predict(make_columns(1) | {"color": None})
    assert {record.filename for record in records} == {__file__}


def test_grouped_transforms_equal_each_transform_alone(model):
    encoder = model.model_.encoder
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(len(categories) + 1, size=50) if categories else rng.normal(size=50) * 1e4
        for categories in encoder.categories
    ]
    columns[0][::7] = np.nan
    expected = [transform.apply(columns.__getitem__, np) for transform in encoder.transforms]
    np.testing.assert_array_equal(
        encoder.encode(np.array(columns)), np.array(expected, np.float32).T
    )


def test_error_on_another_core_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(host, "CORE_COUNT", 2)
    monkeypatch.setattr(host, "get_blas_thread_limit", lambda: None)
    barrier = threading.Barrier(2, timeout=60)

    def fail_in_background(item):
        barrier.wait()
        if threading.current_thread().name == "glassnet":
            raise MemoryError

    with pytest.raises(MemoryError):
        map_on_cores(fail_in_background, range(2))


def test_series_with_different_indexes_are_refused():
    table = pd.DataFrame({"a": np.arange(40) / 2, "b": np.arange(40) % 7})
    model = TableRegressor(epochs=1).fit(table, table["a"] + table["b"])
    np.testing.assert_array_equal(model.predict(dict(table.items())), model.predict(table))
    with pytest.raises(InputError, match="'a' and 'b' have different indexes"):
        model.predict({"a": table["a"], "b": table["b"].sort_values()})

    # A boolean among numbers is 1, as in a column of booleans.
    mixed = model.predict({"a": [0.0, 0.0], "b": [True, 3]})
    np.testing.assert_array_equal(mixed, model.predict({"a": [0.0, 0.0], "b": [1, 3]}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_categories_are_found_in_any_notation(dtype):
    table = pd.DataFrame({"rate": np.array([1e-5, 1e-7, 0.1, 0.7] * 20, dtype)})
    model = TableRegressor(epochs=3, columns={"rate": "category"}).fit(table, [0, 1, 2, 3] * 20)
    expected = model.predict(table[:4])
    assert len(set(expected)) == 4
    for cells in (table["rate"][:4].tolist(), ["1e-05", "0.0000001", "0.1", "7e-1"]):
        np.testing.assert_array_equal(model.predict({"rate": cells}), expected)
