"""A minute of tuning per table, against default CatBoost and a random search of CatBoost."""

import time
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import tables
from benchmarks.measure import print_header, print_row
from benchmarks.public_tables import CLASSIFICATION, DEVELOPMENT_TABLES

TUNE_SECONDS = 60
VALIDATION_FRACTION = 0.2


class TrialResult(NamedTuple):
    validation_error: float
    seconds: float
    hyperparameters: dict


class DeadlineCallback:
    """A CatBoost callback that stops training at `deadline`, a `time.monotonic` value."""

    def __init__(self, deadline):
        self.deadline = deadline

    def after_iteration(self, info):
        return time.monotonic() < self.deadline


def sample_hyperparameters(rng):
    """Return random CatBoost hyperparameters."""
    return {
        "learning_rate": np.exp(rng.uniform(np.log(0.02), np.log(0.3))),
        "depth": int(rng.integers(4, 10)),
        "l2_leaf_reg": np.exp(rng.uniform(0, np.log(30))),
        "random_strength": rng.uniform(0, 5),
        "one_hot_max_size": int(rng.choice([2, 10, 50])),
        "iterations": 3000,
    }


class CatBoostRandomSearch:
    """A random search within `TUNE_SECONDS`, whose first trial is CatBoost's defaults.

    Each trial stops early on a validation split. The best one is refitted on all rows, in time
    that the search reserves for it.
    """

    def __init__(self, task, numeric_columns, categorical_columns):
        self.task = task
        self.numeric_columns = numeric_columns
        self.categorical_columns = categorical_columns

    def fit(self, x, y):
        deadline = time.monotonic() + TUNE_SECONDS
        rng = np.random.default_rng(0)
        x_train, x_validation, y_train, y_validation = train_test_split(
            x,
            y,
            test_size=VALIDATION_FRACTION,
            random_state=0,
            stratify=y if self.task == CLASSIFICATION else None,
        )
        trials = []
        hyperparameters = {}
        search_deadline = deadline
        while (start_time := time.monotonic()) < search_deadline:
            trial_timeout = (search_deadline - start_time) / 2 + 0.5
            estimator = self._create_estimator(hyperparameters).fit(
                x_train,
                y_train,
                eval_set=(x_validation, y_validation),
                early_stopping_rounds=50,
                callbacks=[DeadlineCallback(start_time + trial_timeout)],
            )
            hyperparameters["iterations"] = estimator.tree_count_
            hyperparameters["learning_rate"] = estimator.learning_rate_
            (validation_error,) = estimator.best_score_["validation"].values()
            seconds = time.monotonic() - start_time
            trials.append(TrialResult(validation_error, seconds, hyperparameters))
            best_trial = min(trials, key=lambda trial: trial.validation_error)
            # The refit has more rows than a trial, and takes proportionally longer.
            search_deadline = deadline - best_trial.seconds / (1 - VALIDATION_FRACTION)
            hyperparameters = sample_hyperparameters(rng)
        self.best_estimator_ = self._create_estimator(best_trial.hyperparameters).fit(x, y)
        return self

    def predict(self, x):
        return self.best_estimator_.predict(x)

    def predict_proba(self, x):
        return self.best_estimator_.predict_proba(x)

    def _create_estimator(self, hyperparameters):
        estimator = tables.create_catboost_estimator(
            self.task, self.numeric_columns, self.categorical_columns
        )
        return estimator.set_params(**hyperparameters)


def create_tuned_glassnet_estimator(task, numeric_columns, categorical_columns):
    """Return an unfitted table estimator that tunes for `TUNE_SECONDS`."""
    estimator = tables.create_glassnet_estimator(task, numeric_columns, categorical_columns)
    return estimator.set_params(tune_seconds=TUNE_SECONDS)


def main():
    print_header("Table", "glassnet: error, seconds", "Searched CatBoost: error, seconds")
    error_ratios = []
    for name, table in DEVELOPMENT_TABLES.items():
        baseline_error, _ = tables.evaluate_estimator(tables.create_catboost_estimator, table)
        results = [
            tables.evaluate_estimator(factory, table)
            for factory in (create_tuned_glassnet_estimator, CatBoostRandomSearch)
        ]
        error_ratios.append([error / baseline_error for error, _ in results])
        print_row(
            name, *(f"{error / baseline_error:.3f}, {seconds:.0f}" for error, seconds in results)
        )
    mean_ratios = tables.compute_geometric_mean(error_ratios)
    print_row("**Geometric mean**", *(f"{ratio:.3f}" for ratio in mean_ratios))
