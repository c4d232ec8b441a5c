"""Holdout rows and validation folds respect groups and times, alone and together."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.tree import DecisionTreeRegressor

from glassnet import InputError, TableClassifier, TableRegressor
from glassnet.io.frames import wrap_frame
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_labeled_table
from glassnet.preprocessing.splits import create_validation_folds, split_holdout
from glassnet.tabular import in_memory

RNG = np.random.default_rng(0)
SHOPS = RNG.integers(25, size=500)
DAYS = RNG.integers(50, size=500) + SHOPS
X = pl.DataFrame({"a": RNG.random(500), "shop": SHOPS, "day": DAYS})
Y = RNG.normal(size=500)
OPTIONS = {"hidden": (2,), "epochs": 1}


def read_table(frame=X, **roles):
    return read_labeled_table(wrap_frame(frame.with_columns(y=Y)), ColumnRoles(target="y", **roles))


def test_holdout_by_group_and_time_is_later_and_of_new_groups():
    split = split_holdout(read_table(group_column="shop", time_column="day"), 0)
    assert len(set(SHOPS[split.row_indices])) == 5
    assert set(SHOPS[split.row_indices]).isdisjoint(np.delete(SHOPS, split.withheld_rows))
    assert DAYS[split.row_indices].min() > np.delete(DAYS, split.withheld_rows).max()


def test_folds_are_consecutive_periods():
    folds = create_validation_folds(read_table(time_column="day"), np.arange(500), 4, 0)
    assert [len(fold) for fold in folds] == pytest.approx([125] * 4, abs=15)
    assert all(DAYS[later].min() > DAYS[earlier].max() for later, earlier in pairwise(folds))


def test_folds_ignore_fewer_times_than_folds():
    table = read_table(X.with_columns(day=DAYS // 60), time_column="day")
    assert [len(fold) for fold in create_validation_folds(table, np.arange(500), 4, 0)] == [125] * 4


@pytest.mark.parametrize("time_column", [None, "day"])
@pytest.mark.parametrize("groups", ["shop", SHOPS, [f"s{shop}" for shop in SHOPS]], ids=type)
def test_estimator_validates_on_whole_groups(groups, time_column, monkeypatch):
    folds = []

    def record_folds(*arguments):
        folds.extend(create_validation_folds(*arguments))
        return folds

    monkeypatch.setattr(in_memory, "create_validation_folds", record_folds)
    model = TableClassifier(time_column=time_column, **OPTIONS).fit(X, Y > 0, groups=groups)
    (fold,) = folds
    assert set(SHOPS[fold]).isdisjoint(np.delete(SHOPS, fold))
    assert ("shop" in model.left_out_) == (not isinstance(groups, list))
    if time_column:
        assert DAYS[fold].mean() > DAYS.mean() + 5


def test_groups_are_routed_by_cross_validation():
    with config_context(enable_metadata_routing=True):
        model = TableRegressor(**OPTIONS).set_fit_request(groups=True)
        results = cross_validate(
            model,
            X.to_pandas(),
            Y,
            cv=GroupKFold(2),
            params={"groups": SHOPS},
            return_estimator=True,
        )
    assert all("shop" in fitted.left_out_ for fitted in results["estimator"])


@pytest.mark.parametrize(
    ("groups", "time_column", "message"),
    [
        (SHOPS[1:], None, r"shape \(500,\); got \(499,\)"),
        (np.where(np.arange(500) == 7, np.nan, SHOPS), None, "missing value at index 7"),
        (["a", None] * 250, None, "missing value at index 1"),
        (np.zeros(500), None, "at least 2 distinct"),
        ("store", None, "store"),
        (None, "date", "date"),
        (None, DAYS, "must be a column name"),
    ],
    ids=range(7),
)
def test_invalid_groups_or_time_column_are_rejected(groups, time_column, message):
    with pytest.raises(InputError, match=message):
        TableRegressor(time_column=time_column, **OPTIONS).fit(X, Y, groups=groups)


def test_folds_leave_training_rows_if_most_rows_have_no_time():
    days = pl.Series(np.arange(500.0)).scatter(range(400), None)
    frame = X.with_columns(day=days, y=Y).drop("shop")
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y", time_column="day"))
    folds = create_validation_folds(table, np.arange(500), 4, seed=0)
    assert [len(fold) for fold in folds] == [125] * 4


def test_month_and_year_with_a_dot_is_a_time_and_not_a_number():
    months = [f"{1 + index % 12:02}.{2020 + index // 12 % 3}" for index in range(360)]
    frame = pl.DataFrame({"a": X["a"][:360], "month": months, "y": Y[:360]})
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y", time_column="month"))
    assert {months[row][3:] for row in split_holdout(table, 0).row_indices} == {"2022"}


@pytest.mark.parametrize("role", ["group_column", "time_column"])
def test_target_cannot_define_the_split(role):
    with pytest.raises(InputError, match="day cannot be both the target and the"):
        read_labeled_table(wrap_frame(X), ColumnRoles(target="day", **{role: "day"}))


def count_copies_across_holdout(frame):
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y"))
    rows = split_holdout(table, seed=0).row_indices
    return np.isin(table.row_hashes[rows], np.delete(table.row_hashes, rows)).sum(), len(rows)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Categorical])
def test_copies_of_rows_with_only_discrete_columns_stay_together(dtype):
    rng = np.random.default_rng(0)
    answers = pl.DataFrame(rng.integers(5, size=(400, 8))).cast(pl.String).cast(dtype)
    frame = answers.with_columns(y=rng.normal(size=400))
    assert count_copies_across_holdout(pl.concat([frame] * 3)) == (0, 240)


def test_copies_stay_together_although_some_rows_could_coincide():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"age": np.arange(300) % 60, "plan": np.arange(300) // 60})
    frame = frame.with_columns(y=rng.normal(size=300))
    assert count_copies_across_holdout(pl.concat([frame] * 2)) == (0, 120)


def test_copies_among_coincident_rows_are_recognized_by_a_continuous_target():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": rng.integers(9, size=300), "y": rng.normal(size=300)})
    table = read_labeled_table(wrap_frame(pl.concat([frame] * 2)), ColumnRoles(target="y"))
    rows = split_holdout(table, seed=0).row_indices
    assert len(rows) == 120
    assert not np.isin(table.y[rows], np.delete(table.y, rows)).any()


def test_a_few_coincident_rows_do_not_separate_the_copies_of_others():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4))
    x[:40] = 0
    frame = pl.DataFrame(x).with_columns(y=rng.normal(size=500))
    copy_count, row_count = count_copies_across_holdout(pl.concat([frame] * 2))
    assert 0 < copy_count < 0.2 * row_count


def create_discrete_table(row_count):
    """Return rows that often coincide by chance, and a class that is independent of them."""
    rng = np.random.default_rng(0)
    answers = pl.DataFrame(rng.integers(5, size=(row_count, 4)))
    return answers.with_columns(y=rng.random(row_count) < 0.15)


@pytest.mark.parametrize("resampling", ["oversampled", "doubled"])
def test_copies_among_coincident_rows_do_not_raise_the_score_of_noise(resampling):
    frame = create_discrete_table(1000)
    copies = frame
    if resampling == "oversampled":
        copies = frame.filter("y").sample(700, with_replacement=True, seed=0)
    frame = pl.concat([frame, copies]).sample(fraction=1, shuffle=True, seed=0)
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y"))
    rows = split_holdout(table, seed=0).row_indices
    x = frame.drop("y").to_numpy()
    tree = DecisionTreeRegressor(random_state=0).fit(
        np.delete(x, rows, 0), np.delete(table.y, rows)
    )
    assert roc_auc_score(table.y[rows], tree.predict(x[rows])) < 0.6


def test_rare_class_is_trained_on_although_its_features_recur_in_other_classes():
    frame = create_discrete_table(400)
    frame = pl.concat([frame, frame.filter("y").sample(600, with_replacement=True, seed=0)])
    frame = frame.with_columns(pl.col("y").cast(pl.String))
    frame = pl.concat([frame, frame.head(2).with_columns(y=pl.lit("rare"))])
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y"))
    assert all(split_holdout(table, seed).row_indices.max() < 1000 for seed in range(20))


@pytest.mark.parametrize("target_type", ["class", "noisy class", "count"])
def test_combinations_that_recur_by_chance_are_on_both_sides(target_type):
    rng = np.random.default_rng(0)
    products, regions = rng.integers(30, size=1500), rng.integers(10, size=1500)
    is_high = (rng.random((30, 10)) < 0.4)[products, regions]
    y = {
        "class": is_high,
        "noisy class": is_high ^ (rng.random(1500) < 0.1),
        "count": rng.poisson(1 + 9 * is_high),
    }[target_type]
    frame = pl.DataFrame({"product": products, "region": regions}).cast(pl.String)
    frame = frame.select(("id " + pl.all()).name.keep()).with_columns(y=y)
    seen_count, row_count = count_copies_across_holdout(frame)
    assert seen_count > 0.9 * row_count


def test_popular_class_is_validated_on_known_combinations_and_its_holdout_has_a_note():
    rng = np.random.default_rng(0)
    is_direct = rng.random(400) < 0.3
    routes = rng.choice(400, 2000, p=(1 + 3 * is_direct) / (1 + 3 * is_direct).sum())
    frame = pl.DataFrame({"origin": routes // 20, "end": routes % 20, "y": is_direct[routes]})
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y"))
    (fold,) = create_validation_folds(table, np.arange(2000), 1, seed=0)
    assert np.isin(routes[fold], np.delete(routes, fold)).mean() > 0.9
    assert "look like copies" in split_holdout(table, seed=0).description


def test_replicates_of_a_design_with_extra_controls_are_on_both_sides():
    cells = np.repeat([0, *range(120)], 4)
    y = np.random.default_rng(0).random(120)[cells] < 0.5
    frame = pl.DataFrame({"a": cells // 10, "b": cells % 10, "y": y})
    seen_count, row_count = count_copies_across_holdout(frame)
    assert seen_count > 0.9 * row_count


def test_frequent_combination_is_on_both_sides_of_an_oversampled_table():
    frame = create_discrete_table(400)
    copies = frame.filter("y").sample(600, with_replacement=True, seed=0)
    frequent = frame[np.arange(500) % 400].with_columns(pl.exclude("y") * 0)
    frame = pl.concat([frame, copies, frequent])
    table = read_labeled_table(wrap_frame(frame), ColumnRoles(target="y"))
    assert 80 < (split_holdout(table, seed=0).row_indices >= 1000).sum() < 120


@pytest.mark.parametrize("has_names", [False, True])
def test_rows_that_recur_in_new_data_are_on_both_sides(has_names):
    codes = np.random.default_rng(0).integers(64, size=2000)
    columns = {"a": codes // 16, "b": codes // 4 % 4, "c": codes % 4}
    if has_names:
        columns = {name: [f"{name} {code}" for code in codes] for name in ("city", "zone")}
    assert count_copies_across_holdout(pl.DataFrame(columns | {"y": np.sin(codes)})) == (400, 400)


def test_every_network_learns_a_product_of_the_latest_period():
    rng = np.random.default_rng(0)
    day = np.arange(1500)
    is_new = (day >= 1400) & (day % 2 == 0)
    x = pl.DataFrame({"day": day, "size": rng.normal(size=1500), "is_new": is_new})
    y = 10 * x["size"].to_numpy() + 30 * is_new + 2 * rng.normal(size=1500)
    model = TableRegressor(time_column="day", verbose=False).fit(x, y)
    assert np.mean((model.predict(x) - y)[is_new]) == pytest.approx(0, abs=2)
