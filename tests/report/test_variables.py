"""Views in the user's terms: dates, categories, pipelines and labels."""

import html

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import ROOT
from report.models import train_network
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from glassnet import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor, inspect
from glassnet.report.labels import escape_labels
from glassnet.report.style import format_weight_name

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def create_load_table():
    """Return timestamps over three years, and a load with known trend and cycles."""
    hours = np.sort(np.random.default_rng(0).choice(3 * 8760, 3000, replace=False))
    times = pd.Timestamp("2021") + pd.to_timedelta(hours, "h")
    season = 2 * np.sin(2 * np.pi * times.day_of_year / 365)
    day_cycle = np.cos(2 * np.pi * (times.hour - 15) / 24)
    load = hours / 8760 + season + 3 * (times.day_of_week >= 5) + day_cycle
    return pd.DataFrame({"time": times}), np.asarray(load)


def expand_times(frame):
    times = frame["time"].dt
    angles = 2 * np.pi * np.column_stack([times.day_of_year / 365, times.hour / 24])
    years = (frame["time"] - pd.Timestamp("2022-07")).dt.days / 365
    return np.column_stack([years, times.day_of_week >= 5, np.sin(angles), np.cos(angles)])


def create_time_pipeline():
    regressor = MLPRegressor(hidden_layer_sizes=4, activation="identity", solver="lbfgs")
    return make_pipeline(FunctionTransformer(expand_times), regressor)


@pytest.mark.parametrize("create_model", [TableRegressor, create_time_pipeline])
@pytest.mark.usefixtures("keep_ensemble")
def test_date_is_shown_as_trend_season_weekday_and_hour(create_model):
    frame, load = create_load_table()
    inspection = inspect(create_model().fit(frame, load), frame, load)
    figure = inspection.effects("time")
    expected_curves = {
        "time": lambda years: years,
        "time: season": lambda fractions: 2 * np.sin(2 * np.pi * fractions),
        "time: weekday": lambda days: 3.0 * (days >= 5),
        "time: hour": lambda hours: np.cos(2 * np.pi * (hours - 15) / 24),
    }
    assert list(figure.numbers) == list(expected_curves)
    for key, compute_expected in expected_curves.items():
        dependence = figure.numbers[key]
        errors = dependence.predictions[:, 0] - compute_expected(dependence.values)
        assert errors.std() < 0.12, key
    assert figure.layout.xaxis.type == "date"
    assert figure.data[0].x[0].startswith("2021-01")
    assert figure.layout.yaxis3.ticktext[5:] == ("Saturday", "Sunday")

    # The weekend's effect is the same along the whole trend, with no stripes.
    surface = inspection.boundary(["time", "time: weekday"]).numbers.grid[-1, ..., 0]
    np.testing.assert_allclose(surface[5] - surface[2], 3, atol=0.7)
    assert np.abs(np.diff(surface[2], 2)).max() < 1.2


def test_effects_show_the_categories_that_matter_and_count_the_others():
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(29, size=1500), np.full(25, 29))  # the last is the rarest
    frame = pd.DataFrame({"branch": [f"branch {code}" for code in codes]})
    y = 5.0 * (codes == 29) + rng.normal(0, 0.1, len(codes))
    figure = inspect(TableRegressor().fit(frame, y), frame, y).effects()
    predictions = figure.numbers["branch"].predictions[:, 0]
    assert figure.layout.yaxis.ticktext[predictions.argmax()] == "branch 29"
    assert predictions.max() > 4
    assert "18 omitted" in figure.caption


def test_effects_show_the_classes_that_vary_and_count_the_others():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2000, 1))
    y = np.where(x[:, 0] > 0.97, 19, rng.integers(19, size=2000))  # the last is the rarest
    figure = inspect(*train_network([1, 8, 20], y, output="softmax", x=4 * x - 2)).effects()
    assert "19" in [trace.name for trace in figure.data]
    assert "Of 20 classes, the 8" in figure.caption


@pytest.mark.parametrize("library", [pd, pl])
def test_pipeline_is_shown_in_its_raw_columns(library):
    def convert_table(table):
        return library.DataFrame({name: column.tolist() for name, column in table.items()})

    table = pd.read_csv(ROOT / "examples/data/penguins.csv").dropna(subset="body_mass_g")
    y = table.pop("body_mass_g").to_numpy() / 1000
    table["sex"] = table["sex"].fillna("unknown")
    table.iloc[::9, 2] = np.nan
    frame = convert_table(table)
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["bill_length_mm", "flipper_length_mm"]),
        (OneHotEncoder(), ["species", "sex", "year"]),
    )
    model = make_pipeline(preprocessor, MLPRegressor(hidden_layer_sizes=8, solver="lbfgs"))
    inspection = inspect(model.fit(frame, y), frame, y)

    importance = inspection.importance().numbers
    assert sorted(importance.names) == sorted(table.columns)
    assert set(inspection.effects().numbers).isdisjoint(["island", "bill_depth_mm"])  # unused
    assert "species_Gentoo" in inspection.diagram().layout.yaxis.ticktext

    dependences = inspection.effects(["bill_length_mm", "year"]).numbers
    assert dependences["year"].values.tolist() == [2007, 2008, 2009]
    dependence = dependences["bill_length_mm"]
    assert 30 < dependence.values[0] < dependence.values[-1] < 60
    rows = table.iloc[inspection.rows[:500]]
    for value, prediction in zip(dependence.values[::6], dependence.predictions[::6], strict=True):
        expected = model.predict(convert_table(rows.assign(bill_length_mm=value))).mean()
        assert prediction[0] == pytest.approx(expected)
    assert inspection.boundary(["flipper_length_mm", "species"]).numbers.grid.shape[1] == 3


def test_pipeline_without_columns_says_so(tmp_path):
    texts = ["good film", "bad film", "good play", "bad play"] * 10
    y = [1, 0] * 20
    model = make_pipeline(TfidfVectorizer(), MLPClassifier(4, solver="lbfgs")).fit(texts, y)
    inspect(model, texts, y).report(tmp_path / "page.html")
    assert "show the transformed ones" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:account is left out")
@pytest.mark.parametrize("model_type", ["table", "pipeline"])
def test_report_holds_no_identifiers_or_free_text(model_type, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "account": 7_654_000 + np.arange(200),
            "person": [f"Secretson{index}" for index in range(200)],
            "note": [f"a secret remark about the order {index}" for index in range(200)],
            "size": rng.normal(size=200),
        }
    )
    y = frame["size"] > 0
    if model_type == "table":
        model = TableClassifier(columns={"person": "category"})
    else:
        steps = [
            (OneHotEncoder(), ["person"]),
            (TfidfVectorizer(), "note"),
            ("passthrough", ["size"]),
        ]
        model = make_pipeline(make_column_transformer(*steps), MLPClassifier(4, max_iter=5))
    model.fit(frame, y)
    if model_type == "table":
        frame.loc[0, "person"] = "Secret Stranger"  # which a warning would quote
    inspection = inspect(model, frame, y)
    inspection.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    content = page[: page.index("<script>")]  # without Plotly
    assert "secret" not in content.lower()
    assert "account" not in inspection.effects().numbers
    assert max(axis.max() for axis in inspection.boundary().numbers.axes) < 1000
    assert "no identifiers or free text" in content


def test_pipeline_shows_no_identifiers_or_words_of_a_few_rows():
    frame = pd.DataFrame(
        {
            "age": np.arange(12.0),
            "person": [f"Secretson{index}" for index in range(12)],
            "note": [f"agent{index}" for index in range(12)],
        }
    )
    steps = [(OneHotEncoder(), ["person"]), (TfidfVectorizer(), "note"), ("passthrough", ["age"])]
    model = make_pipeline(make_column_transformer(*steps), MLPClassifier(2, max_iter=2))
    y = frame["age"] > 5
    inspection = inspect(model.fit(frame, y), frame, y)
    for figure in (inspection.diagram(), inspection.effects(["person", "note"])):
        assert "Secret" not in figure.to_json() and "agent" not in figure.to_json()


def test_nested_pipeline_is_shown_in_its_raw_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(10, 3, (60, 3)), columns=list("abc"))
    inner = make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=3, max_iter=5))
    model = make_pipeline(FunctionTransformer(np.square), inner).fit(frame, frame["a"])
    effect = inspect(model, frame, frame["a"]).effects(["a"]).numbers["a"]
    expected = [model.predict(frame.assign(a=value)).mean() for value in effect.values]
    np.testing.assert_allclose(effect.predictions[:, 0], expected, atol=1e-4)


def test_error_names_the_index_of_a_missing_target():
    x = np.random.default_rng(0).normal(size=(100, 2))
    model = MLPRegressor(hidden_layer_sizes=2, max_iter=2).fit(x, x[:, 0])
    with pytest.raises(ValueError, match=r"y\[3\] is NaN"):
        inspect(model, x, np.where(np.arange(100) == 3, np.nan, x[:, 0]))


def test_worked_example_names_the_loss_that_it_prints():
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = 100 + 20 * x[:, 0]
    example = inspect(TableRegressor(hidden=[2], epochs=2).fit(x, y), x, y).worked()
    assert "(half the squared error, in standardized units)" in example.html
    error = (example.numbers.prediction[0] - example.numbers.truth) / y.std()
    assert example.numbers.loss == pytest.approx(error**2 / 2, rel=0.05)


def test_calibration_reaches_the_high_probabilities_of_a_rare_class():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 1))
    y = rng.random(5000) < 1 / (1 + np.exp(8.5 - 4 * x[:, 0]))
    assert y.mean() == pytest.approx(0.03, abs=0.01)
    model = MLPClassifier(2, solver="lbfgs", random_state=0).fit(x, y)
    calibration = inspect(model, x, y).calibration().numbers
    assert calibration.counts.sum() == 5000
    assert calibration.counts.min() >= 12
    assert (calibration.promised > 0.3).sum() >= 4
    assert np.average(calibration.observed, weights=calibration.counts) == pytest.approx(y.mean())


def test_default_worked_row_has_gradients_that_finite_differences_confirm():
    frame = pd.read_csv(ROOT / "examples/data/penguins.csv")
    y = frame.pop("species")
    example = inspect(TableClassifier().fit(frame, y), frame, y).worked().numbers
    for layer in example.layers:
        bias_update = layer.updates[0]
        assert abs(bias_update.gradient) > 1e-6
        assert bias_update.difference == pytest.approx(bias_update.gradient, rel=1e-3)


@pytest.mark.parametrize(
    "template",
    [
        "{}" + "x" * 90,
        "x" * 90 + "{}",
        "x" * 60 + "{}" + "y" * 60,
        "Очень длинное имя " * 4 + "{} <b>",
    ],
)
def test_long_labels_are_shortened_and_stay_distinct(template):
    labels = escape_labels([template.format(index) for index in range(120)])
    assert len(set(labels)) == 120
    assert max(len(html.unescape(label)) for label in labels) <= 44
    assert "<" not in "".join(labels)


def test_weights_of_one_network_have_one_notation():
    assert format_weight_name((2, 4, 0), [3, 40, 4]) == "w2_4,0"
    assert format_weight_name((2, 1, 0), [1, 2, 1]) == "w2_10"


def test_effect_of_many_integer_codes_uses_codes_that_exist():
    frame = pd.DataFrame({"code": 10_000 + 7 * (np.arange(1200) % 120)})
    y = (frame["code"] - 10_000) / 840
    regressor = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), regressor).fit(frame, y)
    dependence = inspect(pipeline, frame, y).effects("code").numbers["code"]
    expected = (dependence.values - 10_000) / 840
    np.testing.assert_allclose(dependence.predictions[:, 0], expected, atol=0.02)
