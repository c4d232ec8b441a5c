"""`explain` and `predict --explain`, against Shapley's formula applied to `predict` on raw rows."""

import sys
import tracemalloc
from itertools import product
from math import factorial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from cases import ROOT
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPRegressor as SklearnMLPRegressor

from glassnet import (
    InputError,
    MLPClassifier,
    MLPRegressor,
    TableClassifier,
    TableRegressor,
    inspect,
    load,
)
from glassnet.tabular.background import synthesize_background
from glassnet.tabular.shapley import ShapleyExplainer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FORMAT_1_DIRECTORY = ROOT / "tests/tabular/format1"
MLP_OPTIONS = {"hidden_layer_sizes": 16, "max_iter": 20, "learning_rate_init": 0.03}
X = np.random.default_rng(0).normal(size=(200, 11))
VALUES = X[:, 0] * X[:, 1] * X[:, 2] + X[:, 3]


def compute_reference_values(predict, frame, row_index, background):
    """Return Shapley's formula (columns, outputs) over all coalitions of a pandas `frame`."""
    column_count = frame.shape[1]
    masks = np.array(list(product([False, True], repeat=column_count)))
    pool = pd.concat([background, frame.iloc[[row_index]]])
    sources = np.where(masks[:, None], len(background), np.arange(len(background))[:, None])
    sources = sources.reshape(-1, column_count)
    mixed = {name: pool[name].to_numpy()[sources[:, index]] for index, name in enumerate(frame)}
    outputs = predict(pd.DataFrame(mixed)).reshape(len(masks), len(background), -1)
    means = dict(zip(map(tuple, masks), outputs.mean(axis=1), strict=True))
    values = np.zeros((column_count, outputs.shape[-1]))
    for mask, column in product(means, range(column_count)):
        if not mask[column]:
            weight = factorial(sum(mask)) * factorial(column_count - sum(mask) - 1)
            values[column] += weight * (
                means[*mask[:column], True, *mask[column + 1 :]] - means[mask]
            )
    return values / factorial(column_count)


def get_prediction_method(model):
    return getattr(model, "predict_proba", model.predict)


@pytest.fixture(scope="module")
def penguins():
    """The penguins, with a date, missing values and an identifier that the model excludes."""
    frame = pd.read_csv(ROOT / "examples/data/penguins.csv").dropna(subset="body_mass_g")
    frame = frame.sample(frac=1, random_state=0, ignore_index=True).drop(columns="year")
    frame["day"] = pd.date_range("2020", periods=len(frame), freq="2D")
    frame.loc[::9, "bill_depth_mm"] = np.nan
    return frame.assign(tag=[f"bird {index}" for index in range(len(frame))])


@pytest.fixture(scope="module")
def classifier(penguins):
    x = penguins.drop(columns="species")
    return TableClassifier(hidden=[16], epochs=10).fit(x, penguins["species"]), x


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (MLPRegressor(**MLP_OPTIONS), VALUES),
        (MLPRegressor(**MLP_OPTIONS, layer_norm=True), np.column_stack([VALUES, X[:, 0]])),
        (MLPRegressor(max_iter=1, loss="quantile", quantile=[0.4, 0.5, 0.6]), VALUES),
        (MLPClassifier(**MLP_OPTIONS), VALUES > 0),
        (MLPClassifier(**MLP_OPTIONS), np.digitize(VALUES, [-1, 1])),
        (MLPClassifier(**MLP_OPTIONS), X[:, :3] > 0),
    ],
)
def test_mlp_values_are_exact_for_few_columns(estimator, y):
    frame = pd.DataFrame(X[:, :5], columns=list("abcde")).assign(e=lambda rows: rows.e.round())
    predict = get_prediction_method(estimator.fit(frame, y))
    explanation = estimator.explain(frame[:3], frame[10:17])
    expected = compute_reference_values(predict, frame, 2, frame[10:17])
    np.testing.assert_allclose(explanation.values[2], expected.squeeze(), atol=1e-12)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, predict(frame[:3]), atol=1e-12)
    assert list(explanation.feature_names) == list("abcde")
    np.testing.assert_array_equal(explanation.data, frame[:3])


@pytest.mark.filterwarnings("ignore:.*(shifted|missing)")  # the reference repeats a few rows
@pytest.mark.usefixtures("short_ensemble_training")
@pytest.mark.parametrize(
    ("estimator_class", "target"), [(TableClassifier, "species"), (TableRegressor, "body_mass_g")]
)
def test_table_values_are_exact_per_raw_column(estimator_class, target, penguins, tmp_path):
    x = penguins.drop(columns=target)
    estimator = estimator_class().fit(x, penguins[target])
    explanation = estimator.explain(x[:2], x[14:20])
    expected = compute_reference_values(get_prediction_method(estimator), x, 0, x[14:20])
    np.testing.assert_allclose(explanation.values[0], expected.squeeze(), rtol=1e-6, atol=1e-9)
    assert list(explanation.feature_names) == list(x)
    assert not explanation.values[:, list(x).index("tag")].any()
    cells = dict(zip(x, explanation.data[1], strict=True))
    assert (cells["island"], cells["day"]) == (x["island"][1], "2020-01-03")

    estimator.save(tmp_path / "model.glassnet")
    loaded = load(tmp_path / "model.glassnet").explain(x[:2], x[14:20])
    np.testing.assert_array_equal(loaded.values, explanation.values)


@pytest.mark.filterwarnings("ignore:.*shifted")
def test_a_text_with_several_scores_is_one_column():
    labels = np.digitize(VALUES, [-1, 1])
    words = np.array(["late and broken", "as it was described", "fast and friendly"])[labels]
    reviews = [f"order {index} was {text}" for index, text in enumerate(words)]
    frame = pd.DataFrame({"review": reviews, "a": X[:, 3], "b": X[:, 4]})
    estimator = TableClassifier(hidden=[8], epochs=5, columns={"review": "text"}).fit(frame, labels)
    expected = compute_reference_values(estimator.predict_proba, frame, 0, frame[1:7])
    np.testing.assert_allclose(estimator.explain(frame[:1], frame[1:7]).values[0], expected)
    estimate = estimator.explain(frame[:1], frame[1:7], permutation_count=2000)
    np.testing.assert_allclose(estimate.values[0], expected, atol=0.005)
    numbers = inspect(estimator, frame, labels).explanation(0).numbers
    assert numbers.names == list(frame)
    assert numbers.base_value + numbers.values.sum() == pytest.approx(numbers.prediction)


@pytest.mark.filterwarnings("ignore:.*shifted")
@pytest.mark.parametrize(
    "options",
    [{"loss": "poisson", "exposure_column": "years"}, {"loss": "quantile", "quantile": [0.1, 0.5]}],
)
def test_exposures_and_quantiles_are_explained_as_predicted(options, run_cli):
    frame = pd.DataFrame({"years": np.exp(X[:, 5] / 3), "a": X[:, 3], "b": X[:, 4]})
    estimator = TableRegressor(hidden=[8], epochs=5, **options).fit(frame, np.abs(VALUES))
    expected = compute_reference_values(estimator.predict, frame, 0, frame[1:7])
    values = estimator.explain(frame[:1], frame[1:7]).values
    np.testing.assert_allclose(values[0], expected.squeeze())
    estimator.save("model.glassnet")
    frame[:1].to_csv("new.csv", index=False)
    table = run_cli("predict model.glassnet new.csv --explain 3").table
    total = table.select("^(base_value|contribution_.*)$").sum_horizontal()[0]
    assert total == pytest.approx(estimator.predict(frame[:1]).ravel()[-1])


def test_estimates_converge_add_up_and_give_an_unused_column_zero():
    frame = pd.DataFrame(X).add_prefix("c").assign(c5=lambda rows: rows.c5 > 0).astype(float)
    estimator = MLPRegressor(**MLP_OPTIONS).fit(frame, VALUES)
    estimator.coefs_[0][7] = 0
    expected = compute_reference_values(estimator.predict, frame, 0, frame[10:20])[:, 0]
    for permutation_count, max_error in ((None, 0.05), (20_000, 0.005)):
        result = estimator.explain(frame[:1], frame[10:20], permutation_count=permutation_count)
        assert np.linalg.norm(result.values[0] - expected) < max_error * np.linalg.norm(expected)
        assert result.values.sum() == pytest.approx(expected.sum())
        assert result.values[0, 7] == 0


def test_one_pair_of_permutations_is_exact_for_pairwise_interactions():
    matrix = np.random.default_rng(1).normal(size=(11, 11))
    matrix += matrix.T
    explainer = ShapleyExplainer(lambda x: (x @ matrix * x).sum(1, keepdims=True), X[1:6], 1)
    expected = ((X[0] - X[1:6]) * ((X[0] + X[1:6]) @ matrix)).mean(axis=0)
    np.testing.assert_allclose(explainer.explain_row(X[0])[:, 0], expected)


@pytest.mark.parametrize("permutation_count", [None, 50])
def test_a_row_is_explained_identically_alone_and_among_others(classifier, permutation_count):
    estimator, x = classifier
    together = estimator.explain(x[:8], x, permutation_count=permutation_count)
    alone = estimator.model_.explain(x.iloc[5].to_dict(), x, permutation_count=permutation_count)
    np.testing.assert_array_equal(alone.values[0], together.values[5])
    assert not estimator.explain(x[5:6], x[5:6], permutation_count=permutation_count).values.any()


def test_sparse_rows_are_explained_like_dense_ones():
    x = scipy.sparse.random_array((60, 300), density=0.02, format="csr", rng=0)
    estimator = MLPRegressor(**MLP_OPTIONS).fit(x, VALUES[:60])
    sparse = estimator.explain(x[:2], x[2:8])
    dense = estimator.explain(x[:2].toarray(), x[2:8].toarray())
    np.testing.assert_array_equal(sparse.values, dense.values)
    totals = sparse.base_values + sparse.values.sum(axis=1)
    np.testing.assert_allclose(totals, estimator.predict(x[:2]))


def test_memory_does_not_grow_with_the_evaluations():
    explainer = ShapleyExplainer(lambda rows: rows[:, :1], X[:100])
    tracemalloc.start()
    explainer.explain_rows(X)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e6  # all mixed rows together would take 35 MB


def test_invalid_arguments_are_refused(classifier):
    with pytest.raises(NotFittedError):
        MLPRegressor().explain(X)
    estimator = MLPRegressor.from_sklearn(SklearnMLPRegressor(max_iter=1).fit(X, VALUES))
    with pytest.raises(InputError, match="background=X_train"):
        estimator.explain(X)
    with pytest.raises(ValueError, match="has 3 features"):
        estimator.explain(X, X[:, :3])
    with pytest.raises(InputError, match="permutation_count"):
        estimator.explain(X, X, permutation_count=0)
    wide = scipy.sparse.eye_array(5, 2001, format="csr")
    with pytest.raises(InputError, match="limited to 2,000 columns; the model has 2,001"):
        MLPRegressor(max_iter=1).fit(wide, X[:5, 0]).explain(wide)
    table_estimator, x = classifier
    with pytest.raises(InputError, match="at least 1 row"):
        table_estimator.model_.explain(x[1:2], x[:0])


def test_synthetic_background_has_the_distribution_but_none_of_the_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 6))
    x[:, 1] = np.exp(0.3 * x[:, 1] - x[:, 0])
    x[:, 2] = x[:, 2] > 0.67
    x[:200, 3] = np.nan
    background = synthesize_background(x)
    assert background.shape == (32, 6)
    np.testing.assert_allclose(np.nanmean(background, 0), np.nanmean(x, 0), atol=0.08)
    assert np.isnan(background[:, 3]).mean() == 0.25
    assert set(background[:, 2]) == {0, 1}
    assert np.corrcoef(background[:, 0], np.log(background[:, 1]))[0, 1] < -0.8
    continuous = [0, 1, 3, 4, 5]
    assert (background[:, None, continuous] == x[:, continuous]).sum(axis=2).max() <= 2
    assert len(synthesize_background(x[:12])) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_format_1_model_is_compared_with_a_typical_row():
    model = load(FORMAT_1_DIRECTORY / "ensemble_regression.glassnet")
    rows = FORMAT_1_DIRECTORY / "sales.csv"
    with pytest.warns(UserWarning) as record:  # also of the file's irregular cells
        explanation = model.explain(rows)
    assert "stores no background" in str(record[-1].message)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(rows))
    assert explanation.values.any()


def test_shap_plots_accept_the_result(classifier):
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    estimator, x = classifier
    explanation = estimator.explain(x[:20], x[20:30])[:, :, "Gentoo"]
    largest_name = x.columns[np.abs(explanation.values).mean(axis=0).argmax()]
    for plot in (shap.plots.bar, shap.plots.beeswarm):
        axes = plot(explanation, show=False)
        assert largest_name in [label.get_text() for label in axes.get_yticklabels()]
        pyplot.close("all")
    for name in ("island", "bill_length_mm"):
        assert shap.plots.scatter(explanation[:, name], show=False).get_xlabel() == name
    shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for axes in pyplot.gcf().axes for label in axes.get_yticklabels()]
    assert f"{x['island'][0]} = island" in labels
    pyplot.close("all")


def test_result_has_the_same_fields_without_shap(classifier, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    estimator, x = classifier
    explanation = estimator.explain(x[:2], x[2:5])
    assert type(explanation).__module__.startswith("glassnet")
    assert explanation.values.shape == (2, 8, 3)
    assert explanation.base_values.shape == (2, 3)
    assert explanation.output_names == ["Adelie", "Chinstrap", "Gentoo"]


def test_predict_adds_the_largest_contributions_to_the_predicted_class(classifier, run_cli):
    estimator, x = classifier
    estimator.save("model.glassnet")
    x[:300].to_csv("new.csv", index=False)  # more than one slice
    x[:3].to_csv("background.csv", index=False)
    command = "predict model.glassnet new.csv --keep tag --background background.csv --explain 3"
    table = run_cli(command).table
    assert table["tag"].to_list() == list(x["tag"][:300])
    assert table["explained_class"].equals(table["prediction"])
    explanation = estimator.explain(x.iloc[[7, 299]], x[:3])
    for row, values in zip(table[[7, 299]].iter_rows(named=True), explanation.values, strict=True):
        class_index = list(estimator.classes_).index(row["prediction"])
        expected = sorted(zip(x, values[:, class_index], strict=True), key=lambda item: -item[1])
        reasons = [(row[f"reason_{rank}"], row[f"contribution_{rank}"]) for rank in (1, 2, 3)]
        assert reasons == expected[:3]
        assert row["base_value"] == explanation.base_values[0, class_index]


def test_predict_keeps_reasons_as_text_and_omits_those_without_effect(run_cli):
    frame = pl.DataFrame({"=cmd()": X[:, 0], "reason_1": X[:, 1]})
    TableRegressor(hidden=[4], epochs=2).fit(frame, VALUES).save("model.glassnet")
    frame[:1].write_csv("background.csv")
    frame[:1].with_columns(pl.nth(0) + 1).write_csv("new.csv")
    frame[:0].write_csv("empty.csv")
    options = "--explain 5 --background background.csv --keep reason_1"
    (row,) = run_cli(f"predict model.glassnet new.csv {options}").table.iter_rows(named=True)
    assert row["input reason_1"] == X[0, 1]
    assert (row["reason_1"], row["reason_2"], row["contribution_2"]) == ("'=cmd()", None, None)
    assert "reason_3" not in row
    assert row["base_value"] + row["contribution_1"] == pytest.approx(row["prediction"])
    assert run_cli(f"predict model.glassnet empty.csv {options}").table.columns == list(row)
    assert "requires --explain" in run_cli("predict model.glassnet new.csv --background x").error
    assert run_cli(f"predict model.glassnet new.csv {options} --out background.csv").error


def test_values_follow_the_column_order_of_the_argument():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    estimator = TableRegressor(hidden=[8], epochs=5).fit(frame, VALUES)
    expected = estimator.explain(frame[:3])
    explanation = estimator.explain(frame[:3][["b", "a"]])
    assert explanation.feature_names == ["b", "a"]
    np.testing.assert_array_equal(explanation.values, expected.values[:, ::-1])
    np.testing.assert_array_equal(explanation.data, expected.data[:, ::-1])
