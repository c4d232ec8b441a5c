"""Every front end gives the same scores, and says truthfully which rows the model has seen."""

import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import ROOT
from lab.driver import LabTab
from sklearn.metrics import r2_score

from glassnet import MLPRegressor, TableClassifier, inspect, load
from glassnet.lab.downloads import export_model, export_report
from glassnet.utils.formatting import format_number


def create_sales_table(row_count, changed_from):
    """Return daily sales, whose rule changes at the row `changed_from`."""
    rng = np.random.default_rng(0)
    days = np.arange(row_count)
    price = rng.uniform(1, 2, row_count).round(2)
    sales = 100 - 30 * price + 20 * (days % 7 > 4) + rng.normal(0, 2, row_count)
    sales[changed_from:] += 25
    dates = np.datetime64("1990-01-01") + days
    return pl.DataFrame({"day": dates, "price": price, "sales": sales.round(2)})


def read_score_tables(page):
    """Return the text of each score table in the HTML `page`."""
    sections = re.findall(r'<section class="panel score-table">(.*?)</section>', page, re.DOTALL)
    return [" ".join(html.unescape(re.sub("<.*?>", " ", text)).split()) for text in sections]


def assert_front_ends_agree(run_cli, model_path, table_path):
    """Compare `evaluate`, `report` and `inspect`; return the inspection and the score tables."""
    inspection = inspect(model_path, table_path)
    result = run_cli(f"evaluate {model_path} {table_path}")
    run_cli(f"report {model_path} {table_path}")
    page_path = Path(f"{Path(model_path).stem}-on-{Path(table_path).stem}.html")
    tables = read_score_tables(page_path.read_text("utf-8"))
    for name, score, baseline in inspection.scores():
        expected = f"{name} {format_number(score)} {format_number(baseline)}"
        assert expected in " ".join(result.stdout.split())
        assert expected in tables[0]
    assert str(inspection.provenance) in tables[0]
    assert f"{model_path}, on {table_path}" in tables[0]
    assert inspection.provenance.format_seen() in result.stderr
    return inspection, tables


def test_grown_table_gets_its_own_scores_and_its_own_page(run_cli):
    table = create_sales_table(1460, changed_from=1095)
    table.head(1095).write_csv("sales.csv")
    table.write_csv("grown.csv")
    run_cli("train sales.csv --target sales --hidden 8")
    training_report = Path("sales.html").read_text("utf-8")
    assert "the holdout model, on the held-out rows" in read_score_tables(training_report)[0]

    inspection, tables = assert_front_ends_agree(run_cli, "sales.glassnet", "grown.csv")
    model = load("sales.glassnet")
    predictions = model.predict(table)
    assert inspection.scores()[2].model == pytest.approx(
        r2_score(table["sales"], predictions), abs=1e-4
    )
    assert (inspection.provenance.seen, inspection.provenance.seen_fraction) == ("some", 0.75)
    new_r2 = float(re.search(r"R² (\S+)", tables[1])[1])
    assert new_r2 == pytest.approx(r2_score(table["sales"][1095:], predictions[1095:]), rel=0.05)
    assert Path("sales.html").read_text("utf-8") == training_report

    selections = {"all": table[:1095].sample(300, seed=0), "none": table[1095:]}
    for expected, rows in selections.items():
        assert inspect(model, rows).provenance.seen == expected


def test_rows_of_an_unknown_class_count_as_mistakes(run_cli):
    table = pl.DataFrame({"x": np.linspace(-1, 1, 200)})
    table = table.filter(pl.col("x").abs() > 0.2)
    table = table.with_columns(
        kind=pl.when(pl.col("x") > 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    table.write_csv("kinds.csv")
    pl.concat([table, table.head(40).with_columns(kind=pl.lit("c"))]).write_csv("more.csv")
    run_cli("train kinds.csv --target kind --hidden 4 --no-report")
    inspection, _ = assert_front_ends_agree(run_cli, "kinds.glassnet", "more.csv")
    assert inspection.scores()[0].model == 0.8
    assert inspection.mistakes().numbers.unknown_class.sum() == 40
    page = Path("kinds-on-more.html").read_text("utf-8")
    assert "Accuracy counts the 40 rows of a class that the model does not know" in page


def test_lab_shows_the_scores_that_the_commands_give_its_model(run_cli):
    lab = LabTab()
    lab.open_files(Path("penguins.csv"))
    lab.run_command("update_settings", target="species", split=1)
    lab.train_epochs(3)
    Path("lab.glassnet").write_bytes(export_model(lab.session.run))
    inspection, _ = assert_front_ends_agree(run_cli, "lab.glassnet", "penguins.csv")
    expected = {score.name: score.model for score in inspection.scores()}
    (column,) = lab.frame["scores"]["columns"]
    assert column["values"] == pytest.approx(expected, rel=1e-4)
    (table,) = read_score_tables(export_report(lab.session.run).decode())
    assert f"log loss {format_number(expected['log loss'])}" in table


@pytest.mark.parametrize("option", ["", "--stream"])
def test_table_above_the_sample_size_is_scored_on_every_row(run_cli, option):
    table = create_sales_table(12_000, changed_from=12_000)
    table.write_csv("large.csv")
    run_cli(f"train large.csv --target sales --hidden 4 --epochs 5 {option}")
    assert "a random sample of at most 10,000" in " ".join(
        Path("large.html").read_text("utf-8").split()
    )
    table.sample(fraction=1, shuffle=True, seed=0).write_csv("shuffled.csv")
    inspection, tables = assert_front_ends_agree(run_cli, "large.glassnet", "shuffled.csv")
    assert len(inspection.rows) == 10_000
    assert "Scores on 12,000 rows" in tables[0]
    assert inspection.provenance.seen == "all"
    errors = load("large.glassnet").predict(table) - table["sales"].to_numpy()
    assert inspection.scores()[0].model == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)


def test_streamed_model_recognizes_rows_outside_its_sample(run_cli, monkeypatch):
    monkeypatch.setattr("glassnet.tabular.source._SAMPLE_ROW_RANGE", (2000, 2000))
    values = np.random.default_rng(0).normal(size=(60_000, 4))
    table = pl.DataFrame(values, ["a", "b", "c", "y"], orient="row")
    table[:40_000].write_csv("large.csv")
    run_cli("train large.csv --target y --hidden 2 --epochs 1 --stream --no-report")
    model = load("large.glassnet")
    assert model.training_record["is_holdout_model"]
    provenance = inspect(model, table[20_000:]).provenance
    assert (provenance.seen, provenance.seen_fraction) == ("some", pytest.approx(0.5, abs=0.1))
    assert inspect(model, table[40_000:]).provenance.seen == "none"
    assert inspect(model, table[:20]).provenance.seen == "unknown"


def test_estimator_is_scored_on_every_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25_000, 2))
    y = x[:, 0] + rng.standard_t(3, len(x))
    model = MLPRegressor(hidden_layer_sizes=2, solver="lbfgs", tol=1e-2).fit(x[:200], y[:200])
    inspection = inspect(model, x, y)
    assert inspection.scores()[2].model == pytest.approx(model.score(x, y), abs=1e-4)
    assert inspection.provenance.seen == "unknown"


def test_table_estimator_recognizes_its_rows_whatever_their_targets():
    table = pl.read_csv(ROOT / "examples/data/penguins.csv", null_values="NA").drop_nulls()
    table = table.sample(fraction=1, shuffle=True, seed=0)
    x = table.drop("species")
    y = table["species"]
    model = TableClassifier().fit(x[:250], y[:250])
    assert inspect(model, x[:100], y[100:200]).provenance.seen == "all"
    inspection = inspect(model, x[250:], y[250:])
    assert inspection.provenance.seen == "none"
    assert inspection.importance().provenance == inspection.provenance
    assert inspection.diagram().provenance.model == "one network of the model"


def test_model_file_without_a_row_summary_gives_unknown():
    directory = ROOT / "tests/tabular/format1"
    inspection = inspect(directory / "plain_regression.glassnet", directory / "training.csv")
    assert inspection.provenance.seen == "unknown"
