"""Every row of a file is used, or reported by its line."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from table_files import QUICK, format_csv, get_values, read_content

from glassnet import InputError, load
from glassnet.io import delimited

ABALONE = "".join(
    f"{'AMF'[index % 3]},0.{455 + 7 * index},0.{365 + index % 9},{5 + index % 13}\n"
    for index in range(40)
)


@pytest.mark.parametrize("words", ["abc", ["Total", "Shell", "BP"], ["Good", "Average", "Poor"]])
def test_labels_of_plus_and_minus_one_lose_no_row(words):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        content = format_csv(x=rng.choice(list(words), 500), y=rng.choice([-1, 1], 500))
        assert len(read_content(content).y) == 500


def test_last_row_rated_average_is_data(run_cli):
    ratings = ["Good", "Poor"] * 15 + ["Average"]
    Path("table.csv").write_text(format_csv(rating=ratings, price=np.arange(31) ** 2))
    assert "all 31 rows" in run_cli(f"train table.csv --target y {QUICK}").stderr
    assert len(run_cli("predict table.glassnet table.csv").table) == 31


def test_row_of_a_known_category_is_always_predicted(run_cli):
    names = ["Average", "Total", "New York City", "Good"] * 5
    Path("table.csv").write_text(format_csv(name=names, x=np.arange(20) ** 2, z=[1, 2] * 10))
    run_cli(f"train table.csv --target y {QUICK}")
    Path("new.csv").write_text("name,x,z\n" + "Good,100,1\n" * 3 + "Total,300,3\nNew York City,,\n")
    assert len(run_cli("predict table.glassnet new.csv").table) == 5


def test_sorted_titles_that_start_like_a_total_lose_no_row():
    rng = np.random.default_rng(0)
    titles = [f"{word} {index}" for word in ("Alice", "All", "Mean", "Zoo") for index in range(100)]
    shares = {f"r{index}": rng.choice([0, 4.5, 4.5, 14.5, 24.5], 400) for index in range(10)}
    assert len(read_content(format_csv(title=titles, **shares)).y) == 400


def test_small_tables_of_ratings_lose_no_row():
    for seed in range(15):
        rng = np.random.default_rng(seed)
        words = rng.permutation(["Good", "Poor"] * 9 + ["Average"] * 3)
        assert (
            len(
                read_content(
                    format_csv(v=words, x=rng.integers(1, 6, 21), y=rng.integers(1, 6, 21))
                ).y
            )
            == 21
        )


@pytest.mark.parametrize(
    "total",
    ["Summe;2.586;1,5;9", "Nord Ergebnis;2.586;;", "All regions;2586;0,47;51,3", "Avg;646,5;2,5;"],
)
def test_total_is_recognized_by_one_exact_column(total):
    content = "name;x;z;y\na;197;1;3\nb;1.889;2;2\na;300;3;2\nb;200;4;3\n"
    assert get_values(read_content(content + total, decimal=","), "x") == [197, 1889, 300, 200]


def test_extra_field_is_an_error_in_any_line():
    with pytest.raises(InputError, match="line 152 does not have the header's 2 fields"):
        read_content(format_csv(x=range(150)) + "1,no,,,,,oops\n")


def make_report_rows():
    """Return data rows, and the same with nested subtotals and a grand total."""
    rows, lines = [], []
    for region in ("North", "South"):
        for city in ("Total Energies", "Shell"):
            group = [(region, city, 100 + 17 * (len(rows) + n), 3.5 * n + 1) for n in range(4)]
            rows += group
            lines += [*group, (region, "Subtotal", *np.sum([row[2:] for row in group], axis=0))]
        lines.append((f"{region} total", "", *np.sum([row[2:] for row in rows[-8:]], axis=0)))
    return rows, [*lines, ("Grand Total", "", *np.sum([row[2:] for row in rows], axis=0))]


@pytest.mark.parametrize("block_size", [60, 10**6])
def test_totals_are_dropped_by_every_command(run_cli, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", block_size)
    for name, rows in zip(("clean", "report"), make_report_rows(), strict=True):
        columns = zip(("region", "company", "x", "y"), zip(*rows, strict=True), strict=True)
        Path(f"{name}.csv").write_text(format_csv(**dict(columns)))
    note = "Excluded 7 rows of totals or averages: lines 6, 11, 12, 17, 22, 23, 24."
    for command in (f"train --target y --out model {QUICK}", "predict model", "evaluate model"):
        result = run_cli(f"{command} report.csv")
        assert note in result.stderr
        assert result.stdout == run_cli(f"{command} clean.csv").stdout


def test_row_is_a_total_only_if_it_is_labeled_and_adds_up():
    columns = {"name": [*"abab", ""], "x": [10, 20, 30, 45, 105]}
    assert len(read_content(format_csv(**columns)).y) == 5
    columns["name"][-1] = "Total"
    assert len(read_content(format_csv(**columns)).y) == 4
    columns["x"][-1] = 95
    table = read_content(format_csv(**columns))
    assert len(table.y) == 5
    assert table.warnings[0] == "Line 6 is labeled as a total, but does not add up: kept."


def test_excluded_rows_are_named_by_their_lines():
    content = (
        'Title\n\nx,z,y\n1,"two\nlines",a\n\n2,u,b\nx,z,y\n3,u,\n4,u,a\n5,v,b\nSource: our books\n'
    )
    table = read_content(content, column_types={"z": "category"})
    assert get_values(table, "x") == [1, 2, 4, 5]
    assert table.warnings[:4] == [
        "Excluded 2 rows above the header: lines 1, 2.",
        "Excluded 2 rows of blanks or column names: lines 6, 8.",
        "Excluded 1 row of notes below the table: line 12.",
        "Excluded 1 row with no y: line 9.",
    ]


def test_file_without_a_header_needs_the_option(run_cli):
    Path("table.csv").write_text(ABALONE)
    assert "(A, 0.455, 0.365, 5) looks like data. Specify --no-header" in (
        run_cli("train table.csv --target 5").error
    )
    result = run_cli(f"train table.csv --target column_1 --no-header {QUICK}")
    assert "all 40 rows" in result.stderr
    assert load("table.glassnet").column_names == ["column_2", "column_3", "column_4"]
    Path("features.csv").write_text("".join(line[2:] for line in ABALONE.splitlines(True)))
    expected = run_cli("predict table.glassnet table.csv --no-header").table
    assert len(expected) == 40
    assert run_cli("predict table.glassnet features.csv --no-header").table.equals(expected)


@pytest.mark.parametrize(
    "content",
    ["5.1,3.5,1.4,0.2,setosa\n" + "4.9,3,1.3,0.3,virginica\n" * 5, "p,x,s\ne,x,t\np,b,s\n"],
)
def test_first_row_that_resembles_the_others_is_data(content):
    with pytest.raises(InputError, match="--no-header"):
        read_content(content)


@pytest.mark.parametrize(
    "header", ["name,2019,2020,2022", "name,0,1,2", "name,a,10,20", "name,400,450,500"]
)
def test_numbers_may_be_names(header):
    assert len(read_content(f"{header}\n{ABALONE}", target="name").y) == 40


def test_header_option_accepts_any_names():
    assert len(read_content(f"name,10,5,20\n{ABALONE}", target="name", header=True).y) == 40


@pytest.mark.parametrize(
    ("template", "cities"),
    [
        ("{:>8} {:>10} {:>4}", ["Rome", "Oslo"]),
        ("{:<8}  {:<10}  {:<4}", ["New York", "Oslo"]),
        ("{} {} {}", ['"New York"', "Oslo"]),
    ],
)
def test_columns_aligned_with_spaces_are_read(template, cities):
    rows = [(70.5 + index, cities[index // 5], "ab"[index % 2]) for index in range(10)]
    table = read_content(
        "\n".join(template.format(*row) for row in [("weight", "city", "y"), *rows])
    )
    assert table.frame.rows() == [(weight, city.strip('"')) for weight, city, _ in rows]


def test_blank_in_aligned_columns_is_an_error():
    with pytest.raises(InputError, match="line 4 does not have the header's 3 fields"):
        read_content("a   b   y\n1   2   u\n3   4   v\n5       u\n6   7   v\n")


def test_separator_option():
    content = format_csv("~", x=[1, 2, 3, 4])
    assert get_values(read_content(content, separator="~"), "x") == [1, 2, 3, 4]
    with pytest.raises(InputError, match="separator must be one character"):
        read_content(content, separator="~~")


@pytest.mark.parametrize("block_size", [30, 10**6])
def test_valid_csv_is_read_whatever_its_cells_hold(monkeypatch, block_size):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", block_size)
    cells = ["one\ntwo", 'he said, "hi"', "a," * 50 + "b", "x" * 200_000, "a\nb, c", "plain"] * 2
    table = read_content(format_csv(x=cells), column_types={"x": "category"})
    assert get_values(table, "x") == cells


@pytest.mark.parametrize("separator", [",", "\t"])
def test_stray_quotes_are_text(separator):
    cells = ["plain", '"first', "plain", '"second', '5" disk', '6" disk', "plain", "plain"]
    lines = [f"{cell}{separator}{index % 2}\n" for index, cell in enumerate(cells)]
    table = read_content(f"x{separator}y\n" + "".join(lines), column_types={"x": "category"})
    assert get_values(table, "x") == cells


@pytest.mark.parametrize("content", ['a\t"one\t1\nb\ttwo"\t0\n', 'a,",1\nb,",0\n'])
def test_quotes_that_would_swallow_rows_are_an_error(content):
    header = "x,z,y\nc,d,0\n".replace(",", content[1])
    with pytest.raises(InputError, match="in line 3 joins the lines after it"):
        read_content(header + content)


def test_quoted_field_may_follow_a_space():
    table = read_content("x, z, y\n" + '1, "a, b", u\n2, "c" , v\n' * 3)
    assert get_values(table, "z") == ["a, b", "c"] * 3


def test_skipped_files_are_named(run_cli):
    Path("data").mkdir()
    for name in ("a.csv", "b.txt"):
        Path("data", name).write_text(format_csv(x=[1, 2, 3, 4]))
    assert "are skipped: data/b.txt" in run_cli(f"train data --target y {QUICK}").stderr


def test_hive_columns_are_kept_however_the_files_are_named(run_cli):
    for year in (2023, 2024):
        Path(f"hive/year={year}").mkdir(parents=True)
        Path(f"hive/year={year}/part.csv").write_text(format_csv(x=[1, 2, 3, 4]))
    run_cli(f"train hive --target y {QUICK}")
    expected = run_cli("predict hive.glassnet hive --keep year").table
    assert expected["year"].to_list() == [2023] * 4 + [2024] * 4
    for paths in (
        "hive/*/*.csv",
        "hive/year=2023/part.csv hive/year=2024/part.csv",
        "hive/year=2023 hive/year=2024",
    ):
        assert run_cli(f"predict hive.glassnet {paths} --keep year").table.equals(expected)


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_rows_of_several_files_are_named_with_their_file(run_cli, monkeypatch, stream):
    monkeypatch.setattr("glassnet.tabular.source._SAMPLE_ROW_RANGE", (50, 50))
    Path("data").mkdir()
    for name in "ab":
        y = pl.Series(np.linspace(0, 1, 200)).scatter(150, None)
        pl.DataFrame({"x": np.arange(200) % 7, "y": y}).write_csv(f"data/{name}.csv")
    stderr = run_cli(f"train data --target y {QUICK} {stream}").stderr
    assert "Excluded 2 rows with no y: lines 152 of data/a.csv, 152 of data/b" in stderr
    assert "398 rows" in stderr


@pytest.mark.parametrize(
    ("preamble", "first_name"),
    [
        ("# a x y\n", "a"),
        ("# two words\n# written by the solver on Monday\n# a x y\n", "a"),
        ("# written by me\na x y\n", "a"),
        ("# x y\n", "#"),
    ],
)
def test_comment_lines_above_space_separated_columns_are_not_data(preamble, first_name):
    rows = [(index + 0.5, index / 4) for index in range(20)]
    table = read_content(preamble + "".join(f"{a} {x} {a * x}\n" for a, x in rows))
    assert table.column_names == [first_name, "x"]
    assert table.frame.rows() == rows
