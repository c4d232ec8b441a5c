"""Every interface reads a table in the same way, and none replaces or exposes the user's data."""

import re
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import run_python
from table_files import QUICK, format_csv

from glassnet import InputError, MLPClassifier, TableClassifier, TableRegressor, inspect, load
from glassnet.tabular.checkpoints import lock_checkpoints
from glassnet.tabular.serialization import to_bytes

SMALL = {"hidden": (4,), "epochs": 3}
TRAIN = f"train penguins.csv --target species {QUICK}"


def test_labels_from_python_are_scored_alike_everywhere(run_cli):
    frame = pd.DataFrame({"x": np.repeat([0.5, 1.5, 2.5], 20)})
    y = pd.Series(np.repeat(["AA", "Aa", "aa"], 20), name="y")
    estimator = TableClassifier(hidden=(8,), epochs=100, learning_rate=0.1).fit(frame, y)
    estimator.save("model")
    frame.assign(y=y).to_csv("table.csv", index=False)
    assert estimator.score(frame, y) == 1
    assert re.search(r"  accuracy +1.000", run_cli("evaluate model table.csv").stdout)
    assert inspect(estimator, frame, y).scores()[0].model == 1


@pytest.mark.parametrize("options", [{}, SMALL], ids=["ensemble", "single"])
@pytest.mark.usefixtures("short_ensemble_training")
def test_column_order_does_not_change_the_model(run_cli, options):
    frame = pd.read_csv("penguins.csv")
    y = frame.pop("species")
    first, second = (
        TableClassifier(**options).fit(table, y).predict_proba(frame)
        for table in (frame, frame[frame.columns[::-1]])
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_column_names_are_literal(run_cli, suffix, stream):
    columns = {"^dose.*$": [1.5, 2, 4] * 10, "*": ["u", "v"] * 15, "line": [3, 1, 2] * 10}
    table = pl.DataFrame(columns | {"^y$": ["a", "b", "b"] * 10})
    getattr(table, f"write_{suffix}")(f"table.{suffix}")
    assert not run_cli(f"train table.{suffix} --target ^y$ --hidden 4 --epochs 3 {stream}").error
    assert load("table.glassnet").column_names == list(columns)
    result = run_cli(f"predict table.glassnet table.{suffix} --keep ^dose.*$ --keep *")
    assert result.stdout.startswith("^dose.*$,*,prediction,p_a,p_b\n1.5,u,")
    assert len(load("table.glassnet").predict(table)) == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target sex", "regression needs numbers, but species contains text"),
        ("--group island --group year", "--group takes one column"),
        ("--ignore species", "--ignore conflicts with the target species"),
        ("--number year --category YEAR", "can have only one type"),
    ],
)
def test_option_that_names_a_column_is_never_ignored(run_cli, options, message):
    assert message in run_cli(f"{TRAIN} {options}").error


def test_type_of_the_target_selects_the_task(run_cli):
    assert (
        "regression of year"
        in run_cli(f"train penguins.csv --target year --number year {QUICK}").stdout
    )


@pytest.mark.usefixtures("short_ensemble_training")
def test_rows_of_a_merged_dask_frame_stay_aligned_without_a_client():
    rng = np.random.default_rng(0)
    left = pd.DataFrame({"key": rng.permutation(2000), "x": rng.normal(size=2000)})
    right = pd.DataFrame({"key": left["key"], "y": left["x"] > 0}).sample(frac=1, random_state=0)
    merged = dd.from_pandas(left, 8).merge(dd.from_pandas(right, 8), on="key")
    x, y = merged[["x"]], merged["y"]
    estimator = MLPClassifier((4,), learning_rate_init=0.1, tol=0.01, random_state=0).fit(x, y)
    assert estimator.score(left[["x"]], left["x"] > 0) > 0.98
    assert estimator.score(x, y) > 0.98


@pytest.mark.parametrize(
    "reorder_rows",
    [
        lambda frame: frame.merge(frame[["key"]], on="key"),
        lambda frame: frame.merge(
            frame[["key"]].repartition(npartitions=2), on="key", broadcast=True
        ),
        lambda frame: frame.groupby("key").mean(),
        lambda frame: frame.sort_values("key"),
    ],
    ids=["merge", "broadcast", "groupby", "sort"],
)
def test_lazy_predictions_need_a_fixed_row_order(reorder_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"key": rng.permutation(200), "x": rng.normal(size=200)})
    model = TableRegressor(**SMALL).fit(table[["x"]], table["x"] ** 2)
    frame = reorder_rows(dd.from_pandas(table, 4))
    with pytest.raises(InputError, match=r"call frame\.persist\(\) first"):
        model.predict(frame[["x"]])
    frame = frame.persist()
    expected = model.predict(frame.compute()[["x"]])
    np.testing.assert_allclose(model.predict(frame[["x"]]).compute(), expected, rtol=1e-5)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_child_gets_an_error_instead_of_hanging():
    path = Path(__file__).parent / "format1"
    program = f"""
import os, signal, glassnet
model = glassnet.load({str(path / "values.glassnet")!r})

def predict_in_child():
    if not os.fork():
        signal.alarm(60)
        try:
            model.predict({str(path / "rows.csv")!r})
        except RuntimeError as error:
            os._exit(3 if "forked" in str(error) else 1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1])

assert predict_in_child() == 0
model.predict({str(path / "rows.csv")!r})
assert predict_in_child() == 3
"""
    run_python("-W", "ignore", "-c", program)


@pytest.mark.filterwarnings("ignore:email")
@pytest.mark.parametrize("options", [{}, SMALL], ids=["ensemble", "single"])
def test_model_stores_no_rare_category(options):
    rng = np.random.default_rng(0)
    emails = [f"user{index}@example.org" for index in range(270)] + ["Office", "OFFICE"] * 15
    emails[:2] = [" User1@example.org", "USER1@EXAMPLE.ORG"]
    frame = pl.DataFrame({"email": emails, "age": rng.normal(40, 9, 300)})
    estimator = TableRegressor(**options).fit(frame, rng.normal(50_000, 9000, 300))
    assert b"example" not in to_bytes(estimator.model_).lower()
    assert estimator.model_.encoder.categories[0] == ["OFFICE"]
    same_age = frame.with_columns(age=40)[:270]
    assert len(set(estimator.predict(same_age))) == 1


def test_column_of_only_rare_categories_is_excluded():
    frame = pl.DataFrame(
        {"name": [f"person {n // 2}" for n in range(100)], "age": np.arange(100) / 3}
    )
    estimator = TableRegressor(**SMALL).fit(frame, np.arange(100))
    assert estimator.left_out_ == {"name": "all its categories are rare"}


@pytest.mark.parametrize(
    ("command", "path", "option"),
    [
        ("train penguins.csv --target species --hidden 4 --epochs 3", "penguins.html", "--report"),
        (TRAIN, "penguins.glassnet", "--out"),
        ("lesson --epochs 2", "lesson.html", "--out"),
    ],
)
def test_default_path_replaces_only_a_file_of_glassnet(run_cli, command, path, option):
    Path(path).write_text("<html>mine</html>")
    assert f"{path} exists and was not written by glassnet; move it, or specify {option}" in (
        run_cli(command).error
    )
    assert Path(path).read_text() == "<html>mine</html>"
    assert not run_cli(f"{command} {option} {path}").error
    assert not run_cli(command).error


def test_standard_input_is_never_replaced(run_cli, monkeypatch):
    run_cli(TRAIN)
    with Path("penguins.csv").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert "is an input" in run_cli("predict penguins.glassnet - --out penguins.csv").error


def test_second_fit_with_the_same_checkpoints_is_refused(run_cli):
    with lock_checkpoints(Path("penguins.glassnet.training")):
        assert (
            "another fit is using penguins.glassnet.training" in run_cli(f"{TRAIN} --stream").error
        )
        with pytest.raises(InputError, match="another fit"):
            estimator = TableRegressor(tune_seconds=1, checkpoint="penguins.glassnet.training")
            estimator.fit(np.eye(5), np.arange(5))
    assert not run_cli(f"{TRAIN} --stream").error
    assert sorted(path.name for path in Path().iterdir()) == ["penguins.csv", "penguins.glassnet"]


def test_predictions_in_the_input_directory_are_skipped(run_cli):
    Path("data").mkdir()
    Path("data/b.csv").write_text(format_csv(x=[1, 2, 3, 4]))
    run_cli(f"train data --target y {QUICK}")
    for _ in range(2):
        result = run_cli("predict data.glassnet data --keep x --out data/a.csv")
        assert not result.error
    assert "These files are predictions, and are skipped: data/a.csv." in result.stderr
    assert len(pl.read_csv("data/a.csv")) == 4
