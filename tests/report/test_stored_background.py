"""What training stores for explanations and for the report's intervals."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from glassnet import MLPRegressor, TableRegressor, inspect, load

X = np.random.default_rng(0).normal(size=(400, 4))
VALUES = 3 * X[:, 0] - X[:, 1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [MLPRegressor(learning_rate_init=0.02, max_iter=30), TableRegressor(hidden=[16], epochs=30)],
)
def test_one_row_is_compared_with_the_training_distribution(estimator, tmp_path):
    estimator.fit(X, VALUES).save(tmp_path / "model.glassnet")
    loaded = load(tmp_path / "model.glassnet")
    explanation = loaded.explain(X[1:2])
    expected = (X[1] - X.mean(axis=0)) * [3, -1, 0, 0]
    np.testing.assert_allclose(explanation.values[0], expected, atol=0.2)
    np.testing.assert_array_equal(explanation.values[0], estimator.explain(X[:3]).values[1])
    numbers = inspect(loaded, X[1:2], VALUES[1:2]).explanation(0).numbers
    np.testing.assert_allclose(numbers.values, explanation.values[0])


def test_train_stores_a_background_and_reports_held_out_coverage(run_cli):
    run_cli("train penguins.csv --target body_mass_g --hidden 4 --epochs 20")
    _, figure_html = Path("penguins.html").read_text("utf-8").split("The intervals cover", 1)
    assert "of 68 rows" in figure_html[:30]
    table = pl.read_csv("penguins.csv", null_values="NA")
    table[:1].write_csv("new.csv")
    result = run_cli("predict penguins.glassnet new.csv --explain 3")
    assert not result.stderr
    assert result.table["base_value"][0] == pytest.approx(table["body_mass_g"].mean(), rel=0.02)
