"""Prediction time of the table model against CatBoost, both at their defaults.

`python -m benchmarks.prediction [development | test]` runs one group of tables.
"""

import sys
import warnings
from functools import partial

import numpy as np
import polars as pl

from benchmarks.distillation import create_distilled_estimator
from benchmarks.measure import print_header, print_row, time_functions
from benchmarks.peak import measure_peak_flops
from benchmarks.public_tables import CLASSIFICATION, DEVELOPMENT_TABLES, TEST_TABLES
from benchmarks.tables import create_catboost_estimator, create_glassnet_estimator

# Prediction was profiled on the first group only.
TABLE_GROUPS = {
    "development": {name: DEVELOPMENT_TABLES[name] for name in ("credit", "concrete", "diamonds")},
    "test": {name: TEST_TABLES[name] for name in ("loans", "spam", "earnings", "house_prices")},
}
SINGLE_ROW_COUNT = 100  # distinct test rows, each predicted alone
BATCH_ROW_COUNT = 200_000


def fill_missing_text(frame):
    """CatBoost rejects a missing category. It is faster on text than on pandas categoricals."""
    return frame.fillna(dict.fromkeys(frame.select_dtypes(exclude="number"), "missing"))


def predict_each(predict, tables):
    """Call `predict` on each of `tables`."""
    for table in tables:
        predict(table)


def measure_single_rows(predictors, frames):
    """Return "glassnet's microseconds (× CatBoost)" for pandas, Polars and dict rows.

    predictors, frames: by library, its prediction method and its test rows.
    """
    functions = {}
    for library, frame in frames.items():
        frame = frame[:SINGLE_ROW_COUNT]
        polars_frame = pl.from_pandas(frame)
        dicts = frame.to_dict("records")
        rows_by_container = {
            "pandas": [frame[index : index + 1].copy() for index in range(len(frame))],
            "Polars": [polars_frame[index] for index in range(len(frame))],
            # CatBoost takes no dict. A list in the order of training is its fastest input.
            "dict": dicts if library == "glassnet" else [[*row.values()] for row in dicts],
        }
        for container, rows in rows_by_container.items():
            functions[library, container] = partial(predict_each, predictors[library], rows)
    seconds, _ = time_functions(functions)
    return [
        f"{1e6 * seconds['glassnet', container] / SINGLE_ROW_COUNT:.0f} "
        f"({seconds['CatBoost', container] / seconds['glassnet', container]:.2f})"
        for container in rows_by_container
    ]


def measure_batch(predictors, frames):
    """Return each predictor's seconds for a pandas frame of resampled test rows."""
    rows = np.random.default_rng(0).integers(len(frames["glassnet"]), size=BATCH_ROW_COUNT)
    functions = {name: partial(predictors[name], frames[name].iloc[rows]) for name in frames}
    return time_functions(functions, repeat_count=3)[0]


def compare_prediction(name, table, peak_flops):
    """Fit both libraries to `table`, and print one row of results."""
    x_train, y_train, x_test, _ = table.load_split()
    numeric_columns = list(x_train.select_dtypes("number"))
    categorical_columns = [column for column in x_train if column not in numeric_columns]
    arguments = (table.task, numeric_columns, categorical_columns)
    estimators = {
        "glassnet": create_glassnet_estimator(*arguments).set_params(verbose=False),
        "distilled": create_distilled_estimator(*arguments).set_params(verbose=False),
        "CatBoost": create_catboost_estimator(*arguments),
    }
    estimators["glassnet"].fit(x_train, y_train)
    estimators["distilled"].fit(x_train, y_train)
    estimators["CatBoost"].fit(fill_missing_text(x_train), y_train)
    method = "predict_proba" if table.task == CLASSIFICATION else "predict"
    predictors = {library: getattr(estimator, method) for library, estimator in estimators.items()}
    frames = {"glassnet": x_test, "CatBoost": fill_missing_text(x_test)}

    single_rows = measure_single_rows(predictors, frames)
    seconds = measure_batch(predictors, frames | {"distilled": x_test})
    default_batch, distilled_batch = (
        f"{seconds[model]:.3g} ({seconds['CatBoost'] / seconds[model]:.2f})"
        for model in ("glassnet", "distilled")
    )
    weight_count = sum(item.weights.size for item in estimators["glassnet"].model_.ensembles)
    flops = 2 * weight_count * BATCH_ROW_COUNT / seconds["glassnet"]
    print_row(
        name,
        f"{len(numeric_columns)}, {len(categorical_columns)}",
        *single_rows,
        default_batch,
        f"{flops / peak_flops:.0%}",
        distilled_batch,
    )


def main(group_names=()):
    warnings.filterwarnings("ignore", ".*counted as")  # missing cells and new categories
    peak_flops = measure_peak_flops()
    print("In parentheses: CatBoost's time over glassnet's.\n")
    print_header(
        "Table",
        "Numeric, text columns",
        "One row: pandas, µs",
        "Polars, µs",
        "dict, µs",
        f"{BATCH_ROW_COUNT:,} rows, seconds",
        "Of the peak",
        "With `distill=True`",
    )
    for group_name in group_names or TABLE_GROUPS:
        for name, table in TABLE_GROUPS[group_name].items():
            compare_prediction(name, table, peak_flops)


if __name__ == "__main__":
    main(sys.argv[1:])
