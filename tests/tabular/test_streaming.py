"""Tables in several files, and tables that are never in memory as a whole."""

import itertools
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from tasks import make_rings, write_partitions

from glassnet import load
from glassnet.io.files import find_files
from glassnet.io.source import ReadOptions
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.tabular import model, shuffle_file, source, streaming
from glassnet.tabular.checkpoints import CheckpointStore
from glassnet.tabular.config import ExecutionConfig

TRAIN_OPTIONS = "--target kind --stream --no-report --hidden 16 --epochs 3"


@pytest.fixture
def small_buffers(monkeypatch):
    """So that 20,000 rows make many runs and blocks, and most are outside the sample."""
    monkeypatch.setattr(source, "_SAMPLE_ROW_RANGE", (1000, 1000))
    monkeypatch.setattr(model, "_SLICE_CELLS", 5000)
    monkeypatch.setattr(shuffle_file, "_RUN_BYTES", 50_000)
    monkeypatch.setattr(shuffle_file, "_BLOCK_BYTES", 20_000)


@pytest.mark.usefixtures("small_buffers")
def test_weights_exposures_and_several_targets_reach_every_block(run_cli):
    rng = np.random.default_rng(0)  # the sample must not be selected by the same numbers
    x, years = rng.uniform(0.2, 1, (2, 12_000))
    is_heavy = rng.random(12_000) < 0.5
    rates = np.where(is_heavy, 10 * x, 50)  # the light rows raise the mean by 0.01%
    table = pl.DataFrame({"x": x, "years": years, "w": np.where(is_heavy, 1e5, 1.0)})
    table = table.with_columns(a=rng.poisson(rates * years), b=rng.poisson(100 * rates * years))
    table.write_csv("counts.csv")
    command = "train counts.csv --target a --target b --weight w --exposure years --loss poisson"
    command += " --stream --no-report --hidden 8 --activation tanh --epochs 10"
    assert not run_cli(command).error
    predictions = load("counts.glassnet").predict({"x": [0.4, 0.8], "years": [1, 2]})
    np.testing.assert_allclose(predictions, [[4, 400], [16, 1600]], rtol=0.08)
    totals = table["w"].to_numpy() @ load("counts.glassnet").predict(table)
    np.testing.assert_allclose(totals, table["w"].to_numpy() @ table["a", "b"].to_numpy(), 1e-4)
    table[11_000, "a"] = -1
    table.write_csv("counts.csv")
    assert "a is -1 in line 11002" in run_cli(command).error


def evaluate_log_loss(run_cli, model_path):
    make_rings(5000, seed=1).write_csv("test.csv")
    return float(
        re.search(r"log loss +(\S+)", run_cli(f"evaluate {model_path} test.csv").stdout)[1]
    )


@pytest.fixture
def training_inputs(monkeypatch):
    """The encoded rows of each training run."""
    runs, create_blocks = [], streaming.StreamedStrategy._create_blocks

    def create_and_record(*arguments):
        dataset = create_blocks(*arguments)
        runs.append(np.concatenate([block.x for block in dataset.blocks]))
        return dataset

    monkeypatch.setattr(streaming.StreamedStrategy, "_create_blocks", create_and_record)
    return runs


def test_file_list_directory_and_glob_give_the_same_table(run_cli):
    table = pl.read_csv("penguins.csv", infer_schema=False)
    write_partitions(table, "parts", 12, "csv")
    shuffled = pl.read_csv("parts/part-3.csv", infer_schema=False).select(table.columns[::-1])
    shuffled.rename(str.upper).write_csv("parts/part-3.csv")
    Path("parts/_SUCCESS").touch()
    assert not run_cli("train parts --target species --hidden 4 --no-report").error
    run_cli("train penguins.csv --target species --hidden 4 --no-report")
    expected = run_cli("predict penguins.glassnet penguins.csv").table
    for files in ("parts", "parts/*.csv", " ".join(f"parts/part-{n}.csv" for n in range(12))):
        assert run_cli(f"predict parts.glassnet {files}").table.equals(expected)
    assert (load("parts.glassnet").predict("parts") == expected["prediction"].to_numpy()).all()
    assert "is an input" in run_cli("predict parts.glassnet parts --out parts/part-5.csv").error


@pytest.mark.parametrize("stream_option", ["--stream", "--no-stream"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_marker_files_and_empty_partitions_are_skipped(run_cli, stream_option, suffix):
    write_partitions(table := make_rings(300), "parts", 3, suffix)
    getattr(table.clear(), f"write_{suffix}")(f"parts/a.{suffix}")
    Path(f"parts/b.{suffix}").touch()
    Path("parts/_SUCCESS").write_text('{"committer": "magic"}')
    result = run_cli(f"train parts/* --target kind --hidden 4 --no-report {stream_option}")
    assert not result.error
    assert load("parts.glassnet").training_record["rows"] == 300
    assert len(run_cli("predict parts.glassnet parts").table) == 300


def test_inconsistent_file_is_named_in_the_error(run_cli):
    write_partitions(table := make_rings(100), "parts", 2, "csv")
    table.drop("b").write_csv("parts/part-1.csv")
    assert re.search("part-1.csv: .* columns b", run_cli("train parts --target kind").error)
    table.write_csv("parts/part-1.csv", separator=";")
    assert re.search("part-1.csv: .*separator", run_cli(f"train parts {TRAIN_OPTIONS}").error)
    assert "no CSV or Parquet file" in run_cli("train parts/*.parquet --target kind").error


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_streaming_sorted_rows_matches_the_in_memory_log_loss(run_cli, small_buffers, suffix):
    table = make_rings(20_000)
    table.write_csv("shuffled.csv")
    write_partitions(table.sort("kind"), "sorted", 3, suffix)
    run_cli(f"train shuffled.csv {TRAIN_OPTIONS} --no-stream")
    result = run_cli(f"train sorted {TRAIN_OPTIONS}")
    assert "20,000 rows. The columns, in a sample of" in result.stdout
    assert (
        evaluate_log_loss(run_cli, "sorted.glassnet")
        < 1.03 * evaluate_log_loss(run_cli, "shuffled.glassnet")
        < 0.5
    )
    assert not list(Path().glob("*.training"))
    assert "optimistic" in run_cli("evaluate sorted.glassnet sorted").stderr


def test_hive_partitions_give_a_model_and_a_report(run_cli, small_buffers):
    make_rings(6000).write_parquet("hive", partition_by="kind")
    for path in Path("hive").rglob("*.parquet"):
        pl.read_parquet(path).drop("kind").write_parquet(path)
    assert "trained on all 6,000 rows" in run_cli("train hive --target kind --stream").stderr
    assert evaluate_log_loss(run_cli, "hive.glassnet") < 0.45
    assert "6,000 rows" in Path("hive.html").read_text()


def test_sample_includes_a_class_of_one_row(run_cli, small_buffers):
    table = make_rings(20_000)
    table[12_345, "kind"] = "rare"
    table.write_parquet("table.parquet")
    run_cli(f"train table.parquet {TRAIN_OPTIONS}")
    assert load("table.glassnet").classes.tolist() == ["inner", "middle", "outer", "rare"]


@pytest.mark.parametrize("split", ["", "--group tag", "--time-column tag"])
def test_holdout_rows_and_their_duplicates_are_not_trained_on(
    run_cli, small_buffers, training_inputs, split
):
    """Every row comes four times, and so does its tag; the input a tells them apart."""
    table = make_rings(2500).with_columns(a=pl.int_range(2500) + 0.5, tag=pl.int_range(2500))
    write_partitions(expected := pl.concat([table] * 4), "parts", 3, "parquet")
    result = run_cli(f"train parts {TRAIN_OPTIONS} --scaling none --held-out held.csv {split}")
    holdout = pl.read_csv("held.csv")
    rows = expected[holdout["row"] - 1]
    assert (rows["kind"] == holdout["truth"]).all() and len(rows) > 100
    labels = [transform.label for transform in load("parts.glassnet").encoder.transforms]
    final_a = training_inputs[1][:, labels.index("a")]
    np.testing.assert_array_equal(np.sort(final_a), expected["a"].sort())
    (validation_a,) = (values for values in training_inputs[0].T if (values % 1 == 0.5).all())
    assert not np.isin(validation_a, rows["a"]).any()
    # By time, a whole period is left out for validation, and not only its sampled rows.
    assert len(validation_a) > (5500 if "time" in split else 7000)
    assert "trained on all 10,000 rows" in result.stderr


def test_regression_has_intervals(run_cli, small_buffers):
    write_partitions(make_rings(20_000), "parts", 2, "parquet")
    run_cli("train parts --target a --stream --no-report --hidden 8 --epochs 2")
    lower, upper = (
        load("parts.glassnet").predict_interval(test_table := make_rings(3000, seed=1), 0.8).T
    )
    assert ((test_table["a"] >= lower) & (test_table["a"] <= upper)).mean() == pytest.approx(
        0.8, abs=0.08
    )


def test_insufficient_disk_space_raises_before_writing(run_cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9))
    assert "another disk" in run_cli("train penguins.csv --target sex --stream").error


def test_resuming_after_a_kill_gives_the_same_model(run_cli):
    write_partitions(make_rings(40_000), "parts", 2, "parquet")
    command = (
        "train parts --target kind --stream --no-report --hidden 64,64 --batch-size 4 --epochs 30"
    )
    program = [sys.executable, "-c", "from glassnet.cli import main; main()", *command.split()]
    with subprocess.Popen(program, stdout=subprocess.DEVNULL) as process:
        while len(list(Path().glob("*.training/*.checkpoint"))) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert "Resuming from a checkpoint" in run_cli(command).stderr
    run_cli(f"{command} --out uninterrupted.glassnet")
    assert Path("parts.glassnet").read_bytes() == Path("uninterrupted.glassnet").read_bytes()


@pytest.mark.parametrize("save_count", [2, 9, 25, 45])
def test_resuming_from_any_checkpoint_gives_the_same_model(
    run_cli, small_buffers, monkeypatch, save_count
):
    """The checkpoints fall within and between epochs, in the validation run and in the refit."""
    make_rings(6000).write_parquet("table.parquet")
    command = f"train table.parquet {TRAIN_OPTIONS} --epochs 6"
    run_cli(f"{command} --out uninterrupted.glassnet")
    save_arrays = CheckpointStore.save_arrays
    counter = itertools.count(1)

    def save_then_interrupt(*arguments):
        save_arrays(*arguments)
        if next(counter) == save_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(streaming, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(CheckpointStore, "save_arrays", save_then_interrupt)
    assert "Run the same command to resume" in run_cli(command).error
    assert "Resuming from a checkpoint" in run_cli(command).stderr
    assert Path("table.glassnet").read_bytes() == Path("uninterrupted.glassnet").read_bytes()


@pytest.mark.parametrize("row_count", [19, 60])
def test_table_smaller_than_one_batch_is_streamed_with_dropout(run_cli, row_count):
    x = np.linspace(-1, 1, row_count)
    pl.DataFrame({"x": x, "y": 3 * x + 0.5}).write_csv("table.csv")
    assert not run_cli("train table.csv --target y --stream --no-report").error
    np.testing.assert_allclose(load("table.glassnet").predict("table.csv"), 3 * x + 0.5, atol=0.6)
    assert not list(Path().glob("*.training"))


def test_holdout_by_group_and_time_withholds_both(run_cli, small_buffers, training_inputs):
    index = pl.int_range(6000)
    table = make_rings(6000).with_columns(a=index + 0.5, shop=index % 20, day=index // 20)
    write_partitions(table, "parts", 2, "parquet")
    split = "--group shop --time-column day"
    result = run_cli(f"train parts {TRAIN_OPTIONS} --scaling none --held-out held.csv {split}")
    scored = table[pl.read_csv("held.csv")["row"] - 1]
    (validation_a,) = (values for values in training_inputs[0].T if (values % 1 == 0.5).all())
    trained = table[validation_a.astype(int)]
    assert set(trained["shop"]).isdisjoint(scored["shop"]) and len(trained) > 2000
    assert trained["day"].max() < scored["day"].min()
    assert "trained on all 6,000 rows" in result.stderr


@pytest.mark.parametrize("stream_option", ["--stream", "--no-stream"])
def test_network_that_is_trained_again_is_unbiased(run_cli, stream_option):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"a": rng.normal(size=20_000), "y": rng.exponential(size=20_000) ** 3})
    table.write_csv("claims.csv")
    for seed in range(3):
        run_cli(f"train claims.csv --target y {stream_option} --hidden 8 --no-report --seed {seed}")
        predictions = load("claims.glassnet").predict(table)
        assert predictions.mean() == pytest.approx(table["y"].mean(), rel=0.02)


def test_streamed_model_learns_a_product_of_the_latest_period(run_cli):
    rng = np.random.default_rng(0)
    day = np.arange(4000)
    is_new = (day >= 3800) & (day % 2 == 0)
    table = pl.DataFrame({"day": day, "product": np.where(is_new, "new", "old")})
    table.with_columns(y=np.where(is_new, -20, 50) + rng.normal(size=4000)).write_csv("sales.csv")
    run_cli("train sales.csv --target y --time-column day --stream --no-report")
    np.testing.assert_allclose(load("sales.glassnet").predict(table[-2:]), [-20, 50], atol=5)


def read_directory(stream, **roles):
    roles = ColumnRoles(target="y", **roles)
    files = find_files([Path("parts")])
    return source.read_files(files, roles, ReadOptions(), ExecutionConfig(), stream).table


def write_parts(*frames, suffix="parquet"):
    Path("parts").mkdir()
    for index, frame in enumerate(frames):
        getattr(frame, f"write_{suffix}")(f"parts/{index}.{suffix}")


@pytest.mark.usefixtures("run_cli", "small_buffers")
def test_sample_of_a_regression_does_not_favor_rare_targets():
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.02) * rng.uniform(1, 2, 20_000)
    write_parts(pl.DataFrame({"a": rng.normal(size=20_000), "y": y}))
    table = read_directory(stream=True)
    assert len(table.y) == 1000
    assert np.array_equal(table.y, y[table.row_numbers - 1])
    assert (table.y > 0).mean() == pytest.approx(0.02, abs=0.012)


DAYS = pl.Series(np.arange(19_000, 19_050)).cast(pl.Date)
BLANKS = pl.Series(np.full(50, np.nan))


@pytest.mark.usefixtures("run_cli")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (DAYS.cast(pl.Datetime), BLANKS, [19_000, None]),
        (BLANKS, DAYS, [None, 19_000]),
        (DAYS, DAYS.dt.strftime("%d %b %Y"), [19_000, 19_000]),
        (DAYS, DAYS.cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"), [19_000, 18_999.625]),
        (DAYS.diff().fill_null(strategy="max").cum_sum(), BLANKS, [24, None]),
        (pl.Series(["a", "b"] * 25, dtype=pl.Categorical), BLANKS, ["a", None]),
    ],
)
def test_column_may_have_another_type_in_each_file(first, second, expected, stream):
    y = np.random.default_rng(0).normal(size=50)
    write_parts(*(pl.DataFrame({"value": cells, "y": y}) for cells in (first, second)))
    assert read_directory(stream).frame[[0, 50], 0].to_list() == pytest.approx(expected)


@pytest.mark.usefixtures("run_cli")
def test_group_is_the_same_if_one_file_writes_it_as_a_float():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"id": np.arange(50), "a": rng.normal(size=50), "y": rng.normal(size=50)})
    write_parts(frame, frame.cast({"id": float}), suffix="csv")
    groups = read_directory(stream=False, group_column="id").groups
    assert groups[:50].tolist() == groups[50:].tolist()
