"""Rows of statistics are excluded, and rows that only have such a label are not."""

import itertools

import numpy as np
import pandas as pd
import pytest
from table_files import format_csv, get_values, read_content

RNG = np.random.default_rng(0)
SAMPLES = pd.DataFrame(
    RNG.normal(50, 9, (40, 3)).round(2), [f"s{n % 4}" for n in range(40)], ["a", "b", "y"]
)


@pytest.mark.parametrize(
    "statistics",
    [
        {"Average": "mean", "Std Dev": "std", "Min": "min", "Max": "max"},
        {"MIN": "min", "MAX": "max", "Mean": "mean"},
        {"Median": "median"},
        {"Mean": "mean", "STDEV": "std"},
        {"Average": "mean", "Highest": "max", "Skewness": "skew"},
        {"Total": "sum", "Count": "count", "SEM": "sem"},
    ],
    ids=", ".join,
)
def test_statistics_below_the_table_are_excluded(statistics):
    summary = SAMPLES.agg(list(statistics.values())).set_axis(list(statistics)).round(3)
    table = read_content(SAMPLES.to_csv(index_label="name") + "\n" + summary.to_csv(header=False))
    assert table.y.tolist() == SAMPLES["y"].tolist()
    assert any(f"{len(statistics)} row" in text and "statistics" in text for text in table.warnings)


def test_data_rows_near_the_statistics_are_kept():
    frame = SAMPLES.set_axis([*(f"s{n}" for n in range(35)), "SD", "TN", "TX", "UT", "Max"])
    summary = frame.agg(["mean", "std", "min", "max"])
    table = read_content(pd.concat([frame, summary, SAMPLES[:2]]).to_csv(index_label="name"))
    assert table.y.tolist() == [*SAMPLES["y"], *SAMPLES["y"][:2]]
    assert "The rows from line 46 follow statistics, but are kept." in table.warnings


@pytest.mark.parametrize("seed", range(5))
def test_averages_of_small_integers_are_excluded(seed):
    lines = ["item,year,y"]
    for group in np.random.default_rng(seed).integers(10, 60, (10, 3)):
        lines += [
            *(f"i{value % 3},2024,{value}" for value in group),
            f"Average,2024,{group.mean()}",
        ]
    assert len(read_content("\n".join(lines)).y) == 30


def test_output_of_describe_below_the_table_is_excluded():
    table = read_content(pd.concat([SAMPLES, SAMPLES.describe()]).to_csv(index_label="name"))
    assert table.y.tolist() == SAMPLES["y"].tolist()


@pytest.mark.parametrize("numbers", [[41, 1, 0], [1, 1, 1]])
def test_last_row_named_max_is_data(numbers):
    rows = [["Ann", 0, 0, 1], ["Bo", 50 * (numbers[0] > 1), 1, 0]] * 5 + [["Max", *numbers]]
    assert (
        len(read_content(format_csv(**dict(zip("nabc", zip(*rows, strict=True), strict=True)))).y)
        == 11
    )


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("has_numeric_target", [True, False])
@pytest.mark.parametrize(
    "methods",
    [
        ["mean", "median", "mode", "knn"],
        ["max", "sum", "mean"],
        ["max", "sum"],
        ["first", "last", "min", "max"],
        ["knn", "zero", "mean", "mode"],
    ],
    ids=str,
)
def test_grid_with_a_method_named_like_a_total_loses_no_row(methods, has_numeric_target, step):
    sizes = [[0.1, 0.2, 0.3], [16, 32, 64, 128]][::step]
    grid = itertools.product([0.001, 0.01, 0.1], sizes[0], sizes[1], methods)
    frame = pd.DataFrame(grid, columns=["rate", "fraction", "size", "method"])
    scores = np.random.default_rng(0).uniform(0.5, 1, len(frame)).round(4)
    frame["y"] = scores if has_numeric_target else np.where(scores > 0.75, "pass", "fail")
    assert len(read_content(frame.to_csv(index=False)).y) == len(frame)


@pytest.mark.parametrize("month_counts", [[3, 5, 4, 6], [1, 1, 1, 1, 2]])
def test_subtotals_of_equal_values_are_excluded(month_counts):
    lines = ["tenant,rent,y"]
    for index, count in enumerate(month_counts * 3):
        rent = 700 + 35 * index
        lines += [f"T{index},{rent},{rent / 8}"] * count
        lines.append(f"T{index} Total,{rent * count},{rent * count / 8}")
    assert len(read_content("\n".join(lines)).y) == 3 * sum(month_counts)


def test_subtotal_of_one_row_is_excluded_with_the_others():
    content = "g,x,y\na,12.5,3.25\na,7.25,4.5\nTotal,19.75,7.75\nb,8.5,1.5\nTotal,8.5,1.5\n"
    content += "c,1.75,2.25\nc,3.5,6.5\nTotal,5.25,8.75\nd,2,3\nTotal,2,3\n"
    assert get_values(read_content(content), "x") == [12.5, 7.25, 8.5, 1.75, 3.5, 2]


@pytest.mark.parametrize("group_size", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_averages_of_a_few_ratings_are_excluded(group_size, seed):
    lines = ["name,y"]
    for group in np.random.default_rng(seed).integers(1, 6, (12, group_size)):
        lines += [f"person {index},{rating}" for index, rating in enumerate(group)]
        lines.append(f"Average,{group.mean():.1f}")
    assert len(read_content("\n".join(lines)).y) == 12 * group_size


@pytest.mark.parametrize("group_count", [2, 4])
@pytest.mark.parametrize("statistics", [["mean", "std"], ["min", "max", "count"]], ids=str)
def test_statistics_below_each_group_are_excluded(statistics, group_count):
    groups = [SAMPLES[index::group_count] for index in range(group_count)]
    parts = [part for group in groups for part in (group, group.agg(statistics).round(2))]
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].tolist()


def test_answers_named_like_averages_lose_no_row():
    ages = np.repeat([30, 50, 40, *range(21, 60)], 5)
    answers = np.resize(["Poor", "Below average", "Average", "Above average", "Great"], len(ages))
    labels = np.random.default_rng(0).choice(["yes", "no"], len(ages))
    assert len(read_content(format_csv(age=ages + 0.5, answer=answers, y=labels)).y) == len(ages)


def test_prices_in_long_format_lose_no_row():
    rng = np.random.default_rng(0)
    ends = rng.uniform(50, 60, (40, 2)).round(2)
    low, high = rng.integers(2, size=(2, 40))
    prices = np.column_stack([ends, ends.min(axis=1) - low, ends.max(axis=1) + high])
    content = format_csv(kind=["open", "close", "min", "max"] * 40, price=prices.ravel())
    assert len(read_content(content).y) == 160


@pytest.mark.parametrize(
    ("statistics", "label", "is_above", "footer"),
    [
        (["mean", "std"], "{statistic}", False, ["mean", "std", "count"]),
        (["mean", "std"], "{statistic}", False, ["sum"]),
        (["mean", "std"], "{statistic}", True, []),
        (["sum", "mean"], "{statistic}", False, []),
        (["mean", "std"], "Site {group} {statistic}", False, []),
        (["mean", "max"], "{statistic} (site {group})", False, []),
    ],
    ids=str,
)
def test_other_layouts_of_group_statistics_are_excluded(statistics, label, is_above, footer):
    groups = [SAMPLES[index::4] for index in range(4)]
    parts = []
    for index, group in enumerate(groups):
        summary = group.agg(statistics).round(2)
        summary.index = [label.format(statistic=name, group=index) for name in statistics]
        parts += [summary, group] if is_above else [group, summary]
    if footer:
        parts.append(SAMPLES.agg(footer).round(2))
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].tolist()


@pytest.mark.parametrize("names", [["Q1", "Q2", "Q3", "Q4"], ["N", "E", "S", "W"]], ids=str)
def test_group_statistics_beside_data_named_like_a_statistic_are_excluded(names):
    groups = [SAMPLES[start : start + 4].set_axis(names) for start in range(0, 20, 4)]
    parts = [part for group in groups for part in (group, group.agg(["mean", "std"]).round(2))]
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].tolist()


def test_region_named_like_a_statistic_is_kept_above_the_extremes():
    names = [*"ABCDEFGH", "SE"]
    groups = [SAMPLES[start : start + 9].set_axis(names) for start in (0, 9)]
    for group in groups:
        group.loc["SE"] = group.median()
    parts = [part for group in groups for part in (group, group.agg(["min", "max"]))]
    assert len(read_content(pd.concat(parts).to_csv(index_label="name")).y) == 18


@pytest.mark.parametrize("label", ["{}%", "{}% load"])
def test_series_of_percentages_loses_no_row(label):
    loads = np.tile([0, 25, 50, 75, 100], 8)
    content = format_csv(scenario=list(map(label.format, loads)), kw=5 * loads, y=1000 + 8 * loads)
    assert len(read_content(content).y) == len(loads)


@pytest.mark.parametrize("statistic", ["median", "max", "min", "std"])
@pytest.mark.parametrize("label", ["{statistic}", "Site {group} {statistic}"])
def test_single_statistic_below_each_group_is_excluded(statistic, label):
    groups = [SAMPLES[index::4] for index in range(4)]
    parts = []
    for index, group in enumerate(groups):
        name = label.format(statistic=statistic, group=index)
        parts += [group, group.agg([statistic]).round(2).set_axis([name])]
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].tolist()


def test_level_named_max_at_the_top_of_a_scale_loses_no_row():
    ratings = np.random.default_rng(0).integers(2, 6, (30, 4))
    ratings[:, 2:] = 5
    content = format_csv(effort=["none", "low", "high", "max"] * 30, y=ratings.ravel())
    assert len(read_content(content).y) == 120


@pytest.mark.parametrize("summary_digits", [1, 3])
@pytest.mark.parametrize("statistics", [["mean"], ["mean", "std"], ["sum", "var"]], ids=str)
def test_statistics_of_numbers_that_were_rounded_for_display_are_excluded(
    statistics, summary_digits
):
    groups = [SAMPLES[index::8] for index in range(8)]
    parts = []
    for group in groups:
        parts += [group.round(1), group.agg(statistics).round(summary_digits)]
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].round(1).tolist()


@pytest.mark.parametrize("group_count", [1, 4])
@pytest.mark.parametrize("statistics", [["sum"], ["mean", "std"]], ids=str)
def test_statistics_with_categorical_labels_in_parquet_are_excluded(statistics, group_count):
    groups = [SAMPLES[index::group_count] for index in range(group_count)]
    frame = pd.concat(part for group in groups for part in (group, group.agg(statistics)))
    frame = frame.reset_index(names="name").astype({"name": "category"})
    assert read_content(frame.to_parquet()).y.tolist() == pd.concat(groups)["y"].tolist()


def test_median_and_maximum_below_each_group_are_excluded():
    groups = [SAMPLES[index::4] for index in range(4)]
    parts = [part for group in groups for part in (group, group.agg(["median", "max"]).round(3))]
    table = read_content(pd.concat(parts).to_csv(index_label="name"))
    assert table.y.tolist() == pd.concat(groups)["y"].tolist()


@pytest.mark.parametrize("has_numeric_target", [True, False])
@pytest.mark.parametrize("levels", [["30 min", "1 h", "2 h"], ["none", "avg", "max"]], ids=str)
def test_factorial_design_with_a_level_named_like_an_extreme_loses_no_row(
    levels, has_numeric_target
):
    grid = itertools.product("ABCD", levels, [20, 40, 60], [2, 5], [3, 7])
    frame = pd.DataFrame(grid, columns=["catalyst", "level", "a", "b", "c"])
    scores = np.random.default_rng(0).uniform(0.5, 1, len(frame)).round(4)
    frame["y"] = scores if has_numeric_target else np.where(scores > 0.75, "pass", "fail")
    assert len(read_content(frame.to_csv(index=False)).y) == len(frame)


def test_model_named_max_at_the_price_of_another_loses_no_row():
    prices = np.arange(40)[:, None] * 7 + [400, 500, 700, 700]
    content = format_csv(model=["Mini", "Base", "Pro", "Pro Max"] * 40, y=prices.ravel())
    assert len(read_content(content).y) == 160
