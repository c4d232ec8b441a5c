"""Tuning: the time budget, promotion, leakage and resuming."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from glassnet import InputError, TableRegressor, load
from glassnet.io.frames import wrap_frame
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_table_with_labels
from glassnet.preprocessing.splits import HoldoutSplit
from glassnet.tabular import pipeline, tuning
from glassnet.tabular import tuner as tuner_module
from glassnet.tabular.checkpoints import REFIT_TRIAL, SCREENING_TRIAL
from glassnet.tabular.config import FitConfig
from glassnet.tabular.pipeline import FitCallbacks, fit_table
from glassnet.tabular.source import TableSource

X = np.random.default_rng(0).normal(size=(400, 3))
Y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2])
TABLE = read_table_with_labels(wrap_frame(X), ColumnRoles(target="y"), Y, [])


@pytest.fixture
def clock(monkeypatch):
    """A fake clock, on which a trial takes time in proportion to its work on any machine."""
    clock = SimpleNamespace(seconds=0.0)
    submit_ensemble = tuner_module.submit_ensemble

    def submit_and_advance(dataset, config, folds, *arguments):
        weight_count = config.create_architecture(dataset).weight_count
        clock.seconds += 1e-9 * weight_count * len(dataset.x) * config.epochs * len(folds)
        return submit_ensemble(dataset, config, folds, *arguments)

    monkeypatch.setattr(tuner_module, "submit_ensemble", submit_and_advance)
    for module in (tuner_module, tuning):
        monkeypatch.setattr(module, "monotonic", lambda: clock.seconds)
    return clock


def run_tuning(table, seconds, directory=None, seed=0, on_progress=lambda tuner: None):
    """Return the `FitResult` and the `Tuner`."""
    tuners = []

    def run_search(tuner):
        tuners.append(tuner)
        tuner.search(lambda: on_progress(tuner))

    config = FitConfig(seed=seed, tune_seconds=seconds, checkpoint_directory=directory)
    return fit_table(TableSource(table), config, FitCallbacks(run_search=run_search)), *tuners


def test_exhausted_budget_still_trains_and_warns(clock):
    result, _ = run_tuning(TABLE, seconds=1e-6)
    assert np.std(result.model.predict(X) - Y) < 0.4 * np.std(Y)
    assert "time ran out" in result.warnings[0]


@pytest.mark.parametrize("seconds", [2, 20])
def test_budget_is_respected_and_only_the_best_quarter_is_promoted(clock, seconds):
    result, tuner = run_tuning(TABLE, seconds)
    assert 0.8 * seconds < clock.seconds <= seconds
    screenings = tuner.trial_log.get_results(SCREENING_TRIAL)
    # The first four full trials are the speed measurement and the three defaults.
    promoted = [trial.hyperparameters for trial in tuner.full_trials[4:]]
    for count, trial in enumerate(screenings, start=1):
        better_count = sum(other.error < trial.error for other in screenings[:count])
        assert trial.hyperparameters not in promoted or better_count < count / 4
    assert tuner.trial_log.get_results(REFIT_TRIAL)
    assert 0 < len(promoted) < len(screenings) or seconds == 2
    assert sum(ensemble.blend_weight for ensemble in result.model.ensembles) == pytest.approx(1)
    assert result.holdout.scores[2].model > (0.9 if seconds > 2 else 0.3)


def test_search_is_independent_of_the_holdout_targets(clock, monkeypatch):
    split = HoldoutSplit(np.arange(80), "the first", np.arange(80))
    monkeypatch.setattr(pipeline, "split_holdout", lambda *_, **__: split)
    original, _ = run_tuning(TABLE, 5)
    negated, _ = run_tuning(replace(TABLE, y=np.r_[-Y[:80], Y[80:]]), 5)
    np.testing.assert_array_equal(original.holdout.outputs, negated.holdout.outputs)


def test_table_too_small_for_a_holdout_is_searched_on_all_rows(clock):
    table = read_table_with_labels(wrap_frame(X[:16]), ColumnRoles(target="y"), Y[:16], [])
    result, tuner = run_tuning(table, 0.2)
    assert result.holdout is None
    assert not tuner.trial_log.get_results(REFIT_TRIAL)
    assert result.model.target.baseline_prediction == pytest.approx([Y[:16].mean()])


def test_resuming_after_an_interrupt_gives_the_same_model(clock, tmp_path):
    def interrupt_after_seven_trials(tuner):
        if len(tuner.trial_log.results) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tuning(TABLE, 10, tmp_path, on_progress=interrupt_after_seven_trials)
    with pytest.raises(InputError, match="other rows, options or seed"):
        run_tuning(TABLE, 10, tmp_path, seed=1)
    resumed, _ = run_tuning(TABLE, 10, tmp_path)
    assert clock.seconds <= 10
    uninterrupted, _ = run_tuning(TABLE, 10)
    np.testing.assert_array_equal(resumed.model.predict(X), uninterrupted.model.predict(X))


@pytest.mark.filterwarnings("ignore:.*missing cell")
def test_command_resumes_after_a_kill(run_cli):
    command = "tune penguins.csv --target sex --no-report --time"
    program = [sys.executable, "-c", "from glassnet.cli import main; main()", *command.split()]
    with subprocess.Popen([*program, "600"], stdout=subprocess.DEVNULL) as process:
        while not Path("penguins.glassnet.tuning/2.glassnet").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    result = run_cli(f"{command} 2")
    assert "Resuming after" in result.stderr
    assert "full trials. The best" in result.stdout
    assert "ROC AUC" in result.stdout
    expected = pl.read_csv("penguins.csv")["sex"].to_numpy()
    assert (load("penguins.glassnet").predict("penguins.csv") == expected).mean() > 0.85
    assert not list(Path().glob("*.tuning/*.glassnet"))


@pytest.mark.filterwarnings("ignore:The target is nearly noise-free")
def test_estimator_tunes_and_removes_its_checkpoints(clock, tmp_path):
    model = TableRegressor(tune_seconds=10, checkpoint=tmp_path / "new" / "trials").fit(X, Y)
    assert model.scores_[0].model < 0.4 * model.scores_[0].baseline
    assert not list((tmp_path / "new").iterdir())
    assert model.predict_interval(X).shape == (400, 2)


def test_saved_model_knows_the_categories_and_values_of_the_latest_period(clock):
    rng = np.random.default_rng(0)
    day = np.arange(600)
    is_new = (day >= 500) & (day % 2 == 0)
    frame = pl.DataFrame({"day": day, "product": np.where(is_new, "new", "old")})
    y = np.where(is_new, -20, 50) + 5 * rng.normal(size=600)
    model = TableRegressor(tune_seconds=5, time_column="day").fit(frame, y)
    np.testing.assert_allclose(model.predict(frame[-2:]), [-20, 50], atol=4)
