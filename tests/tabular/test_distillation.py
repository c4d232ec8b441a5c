"""`distill` gives one network that predicts like the ensemble."""

import numpy as np
import polars as pl
import pytest
from tasks import make_rings

from glassnet import TableClassifier, TableRegressor, load
from glassnet.tabular import distillation


@pytest.fixture(autouse=True)
def shorten_distillation(monkeypatch):
    monkeypatch.setattr(distillation, "_SAMPLE_COUNT_RANGE", (8000, 8000))
    config = distillation._STUDENT_CONFIG._replace(min_steps=0)
    monkeypatch.setattr(distillation, "_STUDENT_CONFIG", config)


@pytest.mark.usefixtures("keep_ensemble")
def test_regressor_imitates_the_ensemble_on_new_rows_in_any_column_order():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": rng.normal(size=400), "b": rng.choice([*"uvw"], 400)})
    a, b = (series.to_numpy() for series in frame)
    y = 100 + 10 * np.sin(a) + 5 * (b == "u") + rng.normal(size=400)
    expected = TableRegressor().fit(frame[:200], y[:200]).predict(frame[200:])
    estimator = TableRegressor(distill=True).fit(frame[:200], y[:200])
    actual = estimator.predict(frame[200:])
    assert [len(ensemble.weights) for ensemble in estimator.model_.ensembles] == [1]
    assert np.sqrt(np.mean((actual - expected) ** 2)) < 0.1 * expected.std()
    lower, upper = estimator.predict_interval(frame[200:], 0.9).T
    assert 0.83 < np.mean((lower <= y[200:]) & (y[200:] <= upper)) < 0.99
    estimator.fit(frame[:200, ::-1], y[:200])
    np.testing.assert_array_equal(estimator.predict(frame[200:]), actual)


@pytest.mark.filterwarnings("ignore:.*counted as")
@pytest.mark.usefixtures("short_ensemble_training")
def test_command_scores_a_network_that_never_saw_the_holdout_rows(run_cli, monkeypatch):
    calls = []

    def record_call(model, table, rows, config):
        calls.append((rows, distillation.distill_model(model, table, rows, config)))
        return calls[-1][1]

    monkeypatch.setattr("glassnet.tabular.pipeline.distill_model", record_call)
    run_cli("train penguins.csv --target species --distill --held-out held.csv --no-report")
    (holdout_training_rows, scored_model), (all_rows, _) = calls
    held_out = pl.read_csv("held.csv")
    rows = held_out["row"].to_numpy() - 1
    assert sorted([*rows, *holdout_training_rows]) == all_rows.tolist() == list(range(344))
    penguins = pl.read_csv("penguins.csv", null_values="NA")
    probabilities = scored_model.predict_proba(penguins)[rows]
    np.testing.assert_allclose(held_out[:, -3:].to_numpy(), probabilities, atol=1e-4)
    model = load("penguins.glassnet")
    assert [len(ensemble.weights) for ensemble in model.ensembles] == [1]
    assert model.score(penguins, penguins["species"]) > 0.97


def test_single_network_is_left_as_it_is_with_a_warning():
    frame = make_rings(50)
    x = frame.drop("kind")
    model = TableClassifier(hidden=(4,), epochs=2)
    expected = model.fit(x, frame["kind"]).predict_proba(x)
    with pytest.warns(match="distill has no effect"):
        actual = model.set_params(distill=True).fit(x, frame["kind"]).predict_proba(x)
    np.testing.assert_array_equal(actual, expected)
