"""The lab reads a file as `glassnet train` does, and its messages name the page's controls."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter
from cases import ROOT
from lab.driver import LabTab

from glassnet import load
from glassnet.lab.reading import CONTROLS_BY_OPTION, replace_option_names

SOURCE_DIRECTORY = ROOT / "src/glassnet"


def test_every_option_in_the_readers_messages_has_a_control():
    paths = [*SOURCE_DIRECTORY.glob("io/*.py"), *SOURCE_DIRECTORY.glob("preprocessing/*.py")]
    source = "".join(path.read_text("utf-8") for path in paths)
    assert "--encoding" in source
    assert re.findall(r"--[a-z][a-z-]+", replace_option_names(source)) == []
    page = (SOURCE_DIRECTORY / "lab/static/index.html").read_text("utf-8")
    for control in CONTROLS_BY_OPTION.values():
        assert f"<label>{re.search('“(.*)”', control)[1]}<" in page


def test_options_of_the_command_and_of_the_page_read_as_train_does(run_cli, monkeypatch):
    statuses = ["Оплачено", "оплачено", "нет"]
    lines = [
        f"1,{100 + 7 * i}|0{1 + i % 9}/0{1 + i % 4}/2024|{statuses[i % 3]}|{i % 5}|{i % 2}"
        for i in range(40)
    ]
    Path("table.txt").write_text("\n".join(lines), "koi8-r")
    options = "--encoding koi8-r --separator | --no-header --decimal , --month-first "
    options += "--missing нет --match-case --ignore column_4"
    assert not run_cli(f"train table.txt --target column_5 --epochs 1 --no-report {options}").error
    expected = load("table.glassnet")

    calls = []
    monkeypatch.setattr(
        "glassnet.lab.server.run_server", lambda *arguments: calls.append(arguments)
    )
    run_cli(f"lab table.txt {options}")
    ((paths, reading, *_),) = calls
    lab = LabTab()
    assert lab.open_files(*paths, **reading) == ""
    model = lab.session.run.dataset.model
    assert model.encoder.columns == expected.encoder.columns
    assert model.excluded_columns == expected.excluded_columns
    assert model.target.classes == expected.target.classes
    assert list(map(set, model.encoder.categories)) == list(map(set, expected.encoder.categories))


def test_whole_file_is_parsed_before_it_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("glassnet.analysis.adapters.MAX_SAMPLE_ROWS", 50)
    sizes = [f"{row % 97}.5" if row % 1000 else "broken" for row in range(3000)]
    pl.DataFrame({"size": sizes, "y": np.arange(3000) % 2}).write_csv(tmp_path / "sizes.csv")
    lab = LabTab()
    assert lab.open_files(tmp_path / "sizes.csv") == ""
    notes = " ".join(lab.frame["scene"]["notes"])
    assert "a sample of 50 of 3,000 rows" in notes
    assert "size: 3 unreadable" in notes


def test_error_with_a_remedy_takes_precedence_over_an_unsuitable_target(tmp_path):
    days = [f"0{1 + row % 9}/0{1 + row % 4}/2024" for row in range(30)]
    pl.DataFrame({"y": np.arange(30) % 2, "day": days}).write_csv(tmp_path / "days.csv")
    lab = LabTab()
    assert "Specify “Date order”" in lab.open_files(tmp_path / "days.csv")
    assert lab.open_files(tmp_path / "days.csv", dates="day") == ""


def test_another_sheet_gets_another_target(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as workbook:
        for sheet, target, row_count in [("large", "sold", 40), ("small", "price", 30)]:
            rows = np.arange(row_count)
            pl.DataFrame({"size": rows % 7, target: rows % 2}).write_excel(workbook, sheet)
    lab = LabTab()
    lab.open_files(tmp_path / "book.xlsx")
    assert "choose one with “Sheet”" in " ".join(lab.frame["scene"]["notes"])
    assert "so the target is price" in lab.run_command("update_settings", sheet="small")
    assert "there is no sheet" in lab.run_command("update_settings", sheet="other")
    assert lab.frame["settings"]["sheet"] == "small"
