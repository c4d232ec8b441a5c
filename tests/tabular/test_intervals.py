"""Prediction intervals cover subgroups, new groups and rows outside the training range."""

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from model_files import create_onnx_session, reload_model

from glassnet import TableRegressor, load

pytestmark = [
    pytest.mark.usefixtures("short_ensemble_training"),
    pytest.mark.filterwarnings("ignore:These columns have shifted"),  # as intended
]

SINGLE_NETWORK = {"hidden": (16,), "epochs": 30}


def compute_coverage(model, x, y):
    lower, upper = model.predict_interval(x, 0.9).T
    return np.mean((lower <= y) & (y <= upper))


def make_heteroscedastic_table(row_count, seed):
    """The noise depends on `site` and on `b`, and the mean on neither."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, (2, row_count))
    is_noisy = rng.random(row_count) < 0.25
    noise = np.where(is_noisy, 1.0, 0.2) * np.exp(0.7 * b) * rng.normal(size=row_count)
    site = np.where(is_noisy, "noisy", "quiet")
    return pl.DataFrame({"a": a, "b": b, "site": site, "y": 2 * a + noise})


def assert_subgroups_are_covered(model):
    table = make_heteroscedastic_table(8000, seed=1)
    for rows in table.with_columns(high=pl.col("b") > 0).partition_by("site", "high"):
        assert 0.85 < compute_coverage(model, rows, rows["y"].to_numpy()) < 0.95


@pytest.mark.filterwarnings("ignore:The time ran out")
@pytest.mark.parametrize("options", [{}, {"distill": True}, {"tune_seconds": 0}], ids=str)
def test_each_subgroup_is_covered(options):
    table = make_heteroscedastic_table(4000, seed=0)
    assert_subgroups_are_covered(TableRegressor(**options).fit(table.drop("y"), table["y"]))


def test_each_subgroup_is_covered_by_a_streamed_model(run_cli):
    make_heteroscedastic_table(16_000, seed=0).write_parquet("table.parquet")
    run_cli("train table.parquet --target y --stream --no-report --hidden 16 --epochs 10")
    assert_subgroups_are_covered(load("table.glassnet"))


@pytest.mark.filterwarnings("ignore:shop.*not seen")
@pytest.mark.parametrize("has_groups", [True, False])
def test_new_groups_are_covered(has_groups):
    """With `groups`, attributes identify a shop; without, a category does."""
    rng = np.random.default_rng(0)
    shops = np.repeat(np.arange(600), 10)
    y = rng.normal(size=600)[shops] + 0.1 * rng.normal(size=len(shops))
    x = pl.DataFrame({"shop": [f"s{shop}" for shop in shops], "noise": rng.random(len(shops))})
    if has_groups:
        x = x.hstack(pl.DataFrame(rng.normal(size=(600, 8))[shops]))
    groups = x["shop"][:1500] if has_groups else None
    model = TableRegressor().fit(x[:1500], y[:1500], groups=groups)
    assert ("shop" in model.left_out_) == has_groups
    assert 0.84 < compute_coverage(model, x[1500:], y[1500:]) < 0.96


@pytest.mark.parametrize("is_date", [False, True])
def test_intervals_widen_outside_the_range_of_a_column_that_matters(is_date):
    rng = np.random.default_rng(0)
    days = np.concatenate([rng.integers(300, size=1000), np.arange(300, 360)])
    y = (days / 100) ** 2 + 0.1 * rng.normal(size=len(days)) - 5
    x = pl.DataFrame({"day": days, "unused": rng.random(len(days))})
    x = x.cast({"day": pl.Date if is_date else pl.Float64})
    model = TableRegressor().fit(x[:1000], y[:1000])
    assert compute_coverage(model, x[1000:], y[1000:]) > 0.85
    inside, outside, unused_outside = (
        np.ptp(model.predict_interval(rows), axis=1)
        for rows in (x[:1000], x[1000:], x[:1000].with_columns(unused=1.2))
    )
    assert outside[-1] > outside[30] > 2 * inside.mean()
    assert unused_outside.mean() < 1.5 * inside.mean()


@pytest.mark.parametrize("offset", [0, -0.001])
def test_only_a_nonnegative_target_is_clipped_at_zero(offset, tmp_path):
    rng = np.random.default_rng(0)
    x = pl.DataFrame({"a": rng.normal(size=300)})
    y = np.maximum(x["a"].to_numpy() + 0.3 * rng.normal(size=300), 0) + offset
    estimator = TableRegressor(hidden=(), epochs=50).fit(x, y)
    model = reload_model(estimator, tmp_path)
    predictions = model.predict(x)
    assert (
        np.sign([predictions.min(), model.predict_interval(x).min()]).tolist()
        == [np.sign(offset)] * 2
    )
    (exported,) = create_onnx_session(estimator, tmp_path).run(None, {"a": x["a"].to_numpy()})
    np.testing.assert_allclose(exported, predictions, atol=1e-5)


def test_saved_intervals_are_equal_and_independent_of_other_rows(run_cli, tmp_path):
    table = make_heteroscedastic_table(300, seed=0)
    estimator = TableRegressor(**SINGLE_NETWORK).fit(table.drop("y"), table["y"])
    estimator.save(tmp_path / "model")
    rows = table[:5].with_columns(a=pl.Series([0.5, 1.5, None, -2, 0]))
    rows.write_csv("rows.csv")
    with pytest.warns(UserWarning, match="missing"):
        expected = estimator.predict_interval(rows)
        alone = [estimator.predict_interval(row)[0] for row in rows.to_dicts()]
    np.testing.assert_allclose(alone, expected, atol=1e-5)
    output = run_cli(f"predict {tmp_path / 'model'} rows.csv --interval 0.9").table
    np.testing.assert_allclose(output.select("lower", "upper"), expected, rtol=1e-12)
    # The only tensor with an entry per row is a sorted vector, which pairs nothing with anything.
    tensors = safetensors.numpy.load_file(tmp_path / "model").values()
    (scores,) = (tensor for tensor in tensors if tensor.shape[:1] == (75,))
    assert scores.shape[1] == 1 and (np.diff(scores, axis=0) >= 0).all()


@pytest.mark.filterwarnings("ignore:.*missing cell")
@pytest.mark.parametrize("name", ["region", "is_member", "day"])
def test_interval_covers_rows_with_an_imputed_cell_of_any_type(name, run_cli):
    rng = np.random.default_rng(0)
    region, is_member, day = rng.integers([4, 2, 700], size=(1500, 3)).T
    frame = pl.DataFrame(
        {
            "region": np.array([*"nesw"])[region],
            "is_member": is_member > 0,
            "day": pl.Series(19_000 + day).cast(pl.Date),
        }
    )
    y = 5 * region + 10 * is_member + 8 * np.sin(2 * np.pi * day / 365.25) + rng.normal(size=1500)
    model = TableRegressor().fit(frame[:1000], y[:1000])
    complete = frame[1000:]
    blanked = complete.with_columns(pl.lit(None, frame[name].dtype).alias(name))
    assert compute_coverage(model, blanked, y[1000:]) > 0.8  # the errors are far from normal
    assert np.diff(model.predict_interval(complete)).mean() < 5

    model.save("model.glassnet")
    blanked.write_csv("new.csv")
    run_cli("predict model.glassnet new.csv --interval 0.9 --out bounds.csv")
    bounds = pl.read_csv("bounds.csv")["lower", "upper"]
    np.testing.assert_allclose(bounds, model.predict_interval(blanked), atol=1e-4)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_interval_of_a_high_risk_includes_zero_claims(loss, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2))
    counts = rng.poisson(0.2 * np.exp(0.6 * x[:, 0]))
    y = counts if loss == "poisson" else counts * rng.gamma(2, 500, 6000)
    model = reload_model(TableRegressor(loss=loss).fit(x[:3000], y[:3000]), tmp_path)
    is_high_risk = (np.arange(6000) >= 3000) & (x[:, 0] > 1.3)
    assert compute_coverage(model, x[is_high_risk], y[is_high_risk]) > 0.85


def test_interval_covers_a_category_that_was_missing_in_only_a_few_rows():
    rng = np.random.default_rng(0)
    x, kinds = rng.random(800), rng.integers(3, size=800)
    y = x + 2 * kinds + rng.normal(0, 0.05, 800)
    labels = pl.Series(np.array([*"uvw"])[kinds]).scatter([*range(8), *range(401, 800)], None)
    frame = pl.DataFrame({"x": x, "kind": labels})
    model = TableRegressor().fit(frame[:400], y[:400])
    assert compute_coverage(model, frame[400:], y[400:]) > 0.8


def test_small_tables_are_covered_on_average():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(12):
        x = rng.normal(size=(1050, 6))
        y = x[:, 0] + rng.normal(size=1050)
        lower, upper = TableRegressor().fit(x[:50], y[:50]).predict_interval(x[50:], 0.8).T
        coverages.append(np.mean((lower <= y[50:]) & (y[50:] <= upper)))
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.04)


def test_past_level_shift_widens_forecasts_by_no_more_than_its_size():
    """The noise alone needs a margin of 1.6 on each side, and the shift is 10."""
    rng = np.random.default_rng(0)
    days = np.append(rng.integers(0, 1000, 4000), rng.integers(1000, 1090, 1000))
    x, noise = rng.normal(size=(2, len(days)))
    features = pl.DataFrame({"date": np.datetime64("2022-01-01") + days, "x": x})
    y = 50 + 2 * x + 10 * (days > 800) + noise
    model = TableRegressor(time_column="date").fit(features[:4000], y[:4000])
    assert compute_coverage(model, features[4000:], y[4000:]) > 0.85
    assert np.diff(model.predict_interval(features[4000:], 0.9)).mean() < 2 * 10


@pytest.mark.parametrize("error", [1e-16, 1e-9, 1e-4])
def test_rounding_errors_in_a_grid_do_not_change_the_widths(error):
    rng = np.random.default_rng(0)
    doses = rng.choice([0.1, 0.2, 0.3, 0.4], 600)
    y = 10 * doses + rng.normal(size=600)
    widths = []
    for cells in (doses, doses + error * rng.integers(3, size=600)):
        model = TableRegressor(**SINGLE_NETWORK).fit(pl.DataFrame({"dose": cells}), y)
        widths.append(np.diff(model.predict_interval(pl.DataFrame({"dose": [0.2, 0.25]}))))
    np.testing.assert_allclose(*widths, rtol=0.1)
