"""What the page states about a run is true: its test rows, its scores and its advice."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import ROOT
from lab.driver import PENGUINS_PATH, LabTab
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from glassnet.lab.downloads import export_model


def get_rows(context):
    """Identify rows by their values, independently of the lab's own indices."""
    return {str(row) for row in np.column_stack([v.values for v in context.variables]).tolist()}


@pytest.mark.parametrize("data", ["circle", "bumps", "drawn", "table"])
def test_row_that_was_trained_on_is_never_a_test_row(data):
    lab = LabTab(data="circle" if data == "table" else data)
    if data == "table":
        lab.open_files(PENGUINS_PATH)
        lab.run_command("update_settings", target="body_mass_g")
    rng = np.random.default_rng(0)
    trained_rows = set()
    continuation_count = 0
    for split in (0.9, 0.7, 0.7, 0.8, 1, 0.5, 0.6, 0.3):
        points = np.column_stack([rng.uniform(-2, 2, (7, 2)), rng.integers(2, size=7)])
        changes = (
            {"split": split, "noise": rng.uniform(0, 0.5)} if data == "bumps" else {"split": split}
        )
        lab.send_commands(["add_points", {"points": points.tolist()}], ["update_settings", changes])
        run = lab.session.run
        if run.current.epoch == 0:
            trained_rows = set()
        continuation_count += run.current.epoch > 0
        if run.dataset.test:
            assert trained_rows.isdisjoint(get_rows(run.dataset.test))
        lab.train_epochs(1)
        trained_rows |= get_rows(run.dataset.train)
    assert continuation_count >= 3


def test_losses_and_scores_cover_all_rows_and_match_scikit_learn(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    rows = np.column_stack([x, x.sum(axis=1) + rng.normal(size=len(x)) > 0])
    np.savetxt(tmp_path / "rows.csv", rows, "%.4g", ",", header="a,b,y", comments="")
    lab = LabTab()
    lab.open_files(tmp_path / "rows.csv")
    lab.train_epochs(2)
    run = lab.session.run
    columns = lab.frame["scores"]["columns"]
    assert sum(column["row_count"] for column in columns) == len(rows)
    contexts = (run.dataset.train, run.dataset.test)
    for context, column, loss in zip(contexts, columns, lab.frame["losses"], strict=True):
        probabilities = run.current.network(context.x)[:, 0]
        scores = column["values"]
        assert loss == pytest.approx(log_loss(context.truth, probabilities), rel=1e-4)
        assert scores["log loss"] == pytest.approx(loss, rel=1e-4)
        assert scores["accuracy"] == accuracy_score(context.truth, probabilities > 0.5)
        assert scores["ROC AUC"] == pytest.approx(
            roc_auc_score(context.truth, probabilities), abs=1e-3
        )


def write_random_table(path, row_count):
    """Write `row_count` rows; those of a shorter table are a prefix. Return them as a frame."""
    x = np.random.default_rng(0).normal(size=(row_count, 4)).round(3)
    frame = pl.DataFrame(x[:, :3], ["a", "b", "c"], orient="row")
    frame = frame.with_columns(y=np.where(x.sum(axis=1) > 0, "up", "down"))
    frame.write_csv(path)
    return frame


def test_saved_model_is_tested_only_on_rows_that_it_was_not_trained_on(run_cli):
    trained_rows = {str(list(row[:3])) for row in write_random_table("old.csv", 300).rows()}
    assert not run_cli("train old.csv --target y --hidden 4 --epochs 3 --no-report").error
    lab = LabTab()
    lab.open_files("old.glassnet", "old.csv")
    assert lab.session.run.dataset.test is None
    assert get_rows(lab.session.run.dataset.train) == trained_rows

    grown = write_random_table("grown.csv", 500)
    grown.vstack(grown.tail(1).with_columns(y=pl.lit("sideways"))).write_csv("grown.csv")
    lab.open_files("grown.csv")
    test_rows = get_rows(lab.session.run.dataset.test)
    assert len(test_rows) == pytest.approx(0.3 * 200, abs=5)
    assert test_rows.isdisjoint(trained_rows)
    assert "'sideways', which the lab leaves out" in " ".join(lab.frame["scene"]["notes"])


def test_reading_setting_does_not_turn_training_rows_into_test_rows(run_cli):
    assert not run_cli(
        "train penguins.csv --target species --hidden 4 --epochs 3 --no-report"
    ).error
    lab = LabTab()
    lab.open_files("penguins.glassnet", "penguins.csv")
    for missing in ("190", "190,Gentoo"):  # the second also drops rows
        assert not lab.run_command("update_settings", missing=missing)
        assert lab.session.run.dataset.test is None


def test_model_without_a_record_of_its_rows_has_no_test_rows():
    directory = ROOT / "tests/tabular/format1"
    lab = LabTab()
    assert not lab.open_files(
        directory / "plain_classification.glassnet", directory / "training.csv"
    )
    assert [column["name"] for column in lab.frame["scores"]["columns"]] == ["training"]


def test_download_does_not_keep_the_intervals_of_the_opened_model(run_cli):
    command = "train penguins.csv --target body_mass_g --hidden 4 --epochs 3 --no-report"
    assert not run_cli(command).error
    directory = ROOT / "tests/tabular/format1"
    for paths in [
        ("penguins.glassnet", "penguins.csv"),
        (directory / "plain_regression.glassnet", directory / "training.csv"),
    ]:
        lab = LabTab()
        assert not lab.open_files(*paths)
        lab.run_command("update_settings", hidden=[3])  # which starts from random weights
        Path("lab.glassnet").write_bytes(export_model(lab.session.run))
        result = run_cli("predict lab.glassnet --interval 0.9", str(paths[1]))
        assert "validation rows, and the model has 0" in result.error


def test_downloaded_model_has_the_pages_scores_in_evaluate_and_knows_its_rows(run_cli):
    frame = write_random_table("rows.csv", 400)
    lab = LabTab()
    lab.open_files("rows.csv")
    lab.train_epochs(5)
    run = lab.session.run
    Path("lab.glassnet").write_bytes(export_model(run))
    frame[run.dataset.test_rows].write_csv("test.csv")
    output = run_cli("evaluate lab.glassnet test.csv").stdout
    for name, value in lab.frame["scores"]["columns"][1]["values"].items():
        printed = re.search(rf"^\W*{name}\W+([\d.]+)", output, re.MULTILINE)[1]
        assert float(printed) == pytest.approx(value, abs=1e-3)

    lab.open_files("lab.glassnet")
    assert get_rows(lab.session.run.dataset.test) <= get_rows(run.dataset.test)


def test_learning_rate_of_10_is_divergence_with_advice_for_the_pages_controls():
    lab = LabTab(rate=10)
    lab.train_epochs(100)
    (finding,) = lab.frame["diagnosis"]["findings"]
    assert finding["trouble"] == "divergence"
    assert finding["remedy"] == "Lower the learning rate tenfold, and press Reset."


def test_date_is_plotted_as_trend_and_weekday_with_calendar_ticks(tmp_path):
    days = np.arange("2024-01-01", "2024-07-01", dtype="datetime64[D]")
    sales = np.arange(len(days)) / 30 + 5 * ~np.is_busday(days)
    lines = [f"{day},{value:.2f}\n" for day, value in zip(days, sales, strict=True)]
    (tmp_path / "sales.csv").write_text("".join(["day,sales\n", *lines]))
    lab = LabTab()
    lab.open_files(tmp_path / "sales.csv")
    scene = lab.frame["scene"]
    trend, weekday = scene["axes"]
    assert [label for _, label in trend["tick_choices"][0]][:2] == ["2024-02", "2024-03"]
    assert weekday["categories"][5:] == ["Saturday", "Sunday"]
    for rows in (scene["train"], scene["test"]):
        years, weekdays = np.array(rows["coordinates"])
        expected_sales = (years - 2024) * 365.2425 / 30 + 5 * (weekdays > 4.5)
        np.testing.assert_allclose(rows["targets"], expected_sales, atol=0.03)


def test_xor_has_at_most_four_classes():
    lab = LabTab(classes=8)
    lab.run_command("update_settings", data="xor")
    assert lab.frame["settings"]["classes"] == len(lab.frame["scene"]["classes"]) == 4


def test_opened_model_learns_negative_targets_and_still_knows_its_missing_cells(run_cli):
    x = np.linspace(0, 1, 200)
    frame = pl.DataFrame({"x": pl.Series(x).scatter(range(0, 200, 5), None), "y": 1 + x})
    frame.write_csv("positive.csv")
    frame.with_columns(y=-1 - x).write_csv("negative.csv")
    assert not run_cli("train positive.csv --target y --no-report").error
    lab = LabTab()
    assert not lab.open_files("positive.glassnet", "negative.csv")
    lab.train_epochs(100)
    Path("lab.glassnet").write_bytes(export_model(lab.session.run))
    result = run_cli("predict lab.glassnet negative.csv")
    assert result.table["prediction"].max() < 0
    assert "counted as missing, as in training" in result.stderr
