"""End-to-end tests of the train, predict and evaluate commands."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from glassnet import TableRegressor, inspect, load

TRAIN_SPECIES = "train penguins.csv --target species --no-report"


def read_penguins():
    return pl.read_csv("penguins.csv", null_values="NA")


def parse_score(result, name):
    """Return the (model, baseline) scores that a command printed for the metric `name`."""
    match = re.search(rf"  {name} +(\S+) +(\S+)", result.stdout)
    return [float(text.replace(",", "")) for text in match.groups()]


def test_classification_is_accurate_and_reproducible(run_cli):
    result = run_cli(TRAIN_SPECIES)
    accuracy, baseline_accuracy = parse_score(result, "accuracy")
    assert accuracy > 0.95
    assert baseline_accuracy < 0.5
    assert re.search(r"sex +category +2 categories: male, female; 11 missing", result.stdout)
    model_bytes = Path("penguins.glassnet").read_bytes()
    assert len(model_bytes) < 1.25e6
    assert 8 <= len(inspect("penguins.glassnet", "penguins.csv").plane().numbers.epochs) <= 13
    assert run_cli(TRAIN_SPECIES).stdout == result.stdout
    assert Path("penguins.glassnet").read_bytes() == model_bytes
    predictions = run_cli("predict penguins.glassnet penguins.csv").table
    assert predictions.columns == ["prediction", "p_Adelie", "p_Chinstrap", "p_Gentoo"]
    assert (predictions["prediction"] == read_penguins()["species"]).mean() > 0.97
    assert "optimistic" in run_cli("evaluate penguins.glassnet penguins.csv").stderr


def test_regression_predictions_match_the_evaluated_rmse(run_cli):
    result = run_cli("train penguins.csv --target body_mass_g --out mass")
    assert "Excluded 2 rows with no body_mass_g: lines 5, 273." in result.stderr
    predictions = run_cli("predict mass penguins.csv --interval 0.8 --keep Island").table
    assert predictions.columns == ["Island", "prediction", "lower", "upper"]
    residuals = (predictions["prediction"] - read_penguins()["body_mass_g"]).drop_nulls()
    rmse, _ = parse_score(run_cli("evaluate mass penguins.csv"), "RMSE")
    assert rmse == pytest.approx((residuals**2).mean() ** 0.5, rel=1e-3)
    assert residuals.abs().mean() < 300


@pytest.mark.usefixtures("short_ensemble_training")
def test_printed_scores_match_the_holdout_file(run_cli):
    result = run_cli("train penguins.csv --target sex --held-out holdout.csv")
    holdout = pl.read_csv("holdout.csv")
    expected_truth = read_penguins()["sex"].gather(holdout["row"] - 1)
    assert holdout["truth"].equals(expected_truth, check_names=False)
    assert f"{len(holdout)} rows" in result.stdout
    assert f"rows {holdout['row'][0]}, " in result.stdout
    accuracy, _ = parse_score(result, "accuracy")
    assert accuracy == pytest.approx((holdout["truth"] == holdout["prediction"]).mean(), abs=1e-4)


@pytest.mark.usefixtures("short_ensemble_training")
def test_standard_input_gives_the_same_model_as_the_file(run_cli, monkeypatch):
    stdin = io.TextIOWrapper(io.BytesIO(Path("penguins.csv").read_bytes()))
    monkeypatch.setattr(sys, "stdin", stdin)
    assert run_cli("train - --target species --no-report").stdout == run_cli(TRAIN_SPECIES).stdout
    assert Path("model.glassnet").read_bytes() == Path("penguins.glassnet").read_bytes()


@pytest.mark.parametrize(
    ("scaling", "scaled_minimum"), [("standard", -2.17), ("minmax", 0), ("none", 32.1)]
)
def test_single_network_follows_the_options(run_cli, scaling, scaled_minimum):
    run_cli(f"{TRAIN_SPECIES} --hidden 8,4 --activation tanh --epochs 30 --scaling {scaling}")
    model = load("penguins.glassnet")
    (ensemble,) = model.ensembles
    assert ensemble.architecture.sizes[1:] == (8, 4, 3)
    assert ensemble.architecture.activations[0] == "tanh"
    assert not ensemble.architecture.embeddings
    assert len(ensemble.weights) == 1
    assert len(ensemble.curves.loss) == 30
    (bill_length,) = (
        transform for transform in model.encoder.transforms if transform.label == "bill_length_mm"
    )
    scaled = bill_length.apply(lambda _: np.array([32.1]), np)
    assert scaled[0] == pytest.approx(scaled_minimum, abs=0.01)


@pytest.mark.usefixtures("short_ensemble_training")
def test_prediction_ignores_column_order_letter_case_and_number_format(run_cli):
    run_cli(TRAIN_SPECIES)
    table = read_penguins().drop("species")
    table = table.select(pl.lit("x").alias("extra"), *reversed(table.columns)).rename(str.upper)
    table = table.with_columns(pl.col("SEX").str.to_titlecase())
    table.write_csv("other.csv", separator=";", decimal_comma=True)
    expected = run_cli("predict penguins.glassnet penguins.csv")
    assert run_cli("predict penguins.glassnet other.csv") == expected


def test_prediction_is_independent_of_block_and_slice_size(run_cli, monkeypatch):
    run_cli(TRAIN_SPECIES)
    expected = run_cli("predict penguins.glassnet penguins.csv")
    monkeypatch.setattr("glassnet.io.delimited._BLOCK_SIZE", 1000)
    monkeypatch.setattr("glassnet.tabular.model._SLICE_CELLS", 100)
    assert run_cli("predict penguins.glassnet penguins.csv") == expected


def test_header_only_input_gives_header_only_output(run_cli):
    run_cli(TRAIN_SPECIES)
    read_penguins().clear().write_csv("empty.csv")
    result = run_cli("predict penguins.glassnet empty.csv")
    assert result.stdout == "prediction,p_Adelie,p_Chinstrap,p_Gentoo\n"


@pytest.mark.usefixtures("short_ensemble_training")
def test_csv_output_escapes_spreadsheet_formulas(run_cli):
    labels = {"Adelie": "=1+1", "Gentoo": "a;@SUM(1)", "Chinstrap": "-5"}
    table = read_penguins().with_columns(pl.col("species").replace(labels))
    table.rename({"island": "+cmd"}).write_csv("table.csv")
    run_cli("train table.csv --target species")
    predictions = run_cli("predict table.glassnet table.csv --keep +cmd").table
    assert set(predictions["prediction"]) == {"'=1+1", "a;'@SUM(1)", "-5"}
    assert predictions.columns == ["'+cmd", "prediction", "p_-5", "p_=1+1", "p_a;'@SUM(1)"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --target species", "missing.csv: No such file"),
        ("train *.xyz --target species --out m", "no CSV or Parquet file"),
        ("train penguins.csv --target kind", "no column 'kind'; the columns are species, island"),
        (f"{TRAIN_SPECIES} --ignore wing", "no column 'wing'"),
        (f"{TRAIN_SPECIES} --out penguins.csv", "is an input"),
        (f"{TRAIN_SPECIES} --out m --held-out ./m", "two outputs"),
        (f"{TRAIN_SPECIES} --out no/such/directory", "cannot write no/such/directory"),
        (f"{TRAIN_SPECIES} --hidden 8,x", "--hidden takes sizes"),
        (f"{TRAIN_SPECIES} --activation unknown", "must be one of"),
        (f"{TRAIN_SPECIES} --task regression", "regression needs numbers"),
        (f"{TRAIN_SPECIES} --time-column island", "at least 2 distinct dates or numbers"),
        (f"{TRAIN_SPECIES} --group island", "at least 5 groups; got 3"),
        (f"{TRAIN_SPECIES} --number island", "no value of island"),
        (f"{TRAIN_SPECIES} --number sex --ignore sex", "only one of"),
        ("predict missing penguins.csv --out o.xlsx", "written as CSV"),
        ("predict missing penguins.csv", "missing: No such file"),
        ("predict penguins.csv penguins.csv", "not a glassnet model"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_no_file(run_cli, command, message):
    result = run_cli(command)
    assert message in result.error
    assert "\n" not in result.error
    assert "Scores" not in result.stdout
    assert [path.name for path in Path().iterdir()] == ["penguins.csv"]


def test_failed_prediction_preserves_the_existing_output_file(run_cli):
    run_cli(TRAIN_SPECIES)
    Path("out.csv").write_text("previous")
    read_penguins().drop("sex", "year").write_csv("incomplete.csv")
    result = run_cli("predict penguins.glassnet incomplete.csv --out out.csv")
    assert "no column 'sex', 'year'" in result.error
    assert Path("out.csv").read_text() == "previous"


def test_options_without_effect_are_reported(run_cli):
    assert "--report and --no-report" in run_cli(f"{TRAIN_SPECIES} --report page.html").error
    frame = pl.DataFrame({"x": np.arange(12) % 5 / 2, "y": np.arange(12) / 7})
    frame.write_csv("few.csv")
    result = run_cli("train few.csv --target y --epochs 1 --no-report --held-out held.csv")
    assert "--held-out did not write held.csv" in result.stderr
    with pytest.warns(UserWarning, match="checkpoint has no effect"):
        TableRegressor(epochs=1, checkpoint="directory").fit(frame[["x"]], frame["y"])
