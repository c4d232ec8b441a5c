"""Test error and fit time on public tables, with every library's default hyperparameters.

`python -m benchmarks.tables [selection | held-out]` runs one group of tables.

An estimator factory takes the task and the names of the numeric and the categorical columns.
"""

import sys
import time
import warnings

import catboost
import lightgbm
import numpy as np
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import glassnet
from benchmarks.measure import print_header, print_row
from benchmarks.public_tables import CLASSIFICATION, HELD_OUT_TABLES, SELECTION_TABLES

TABLE_GROUPS = {"selection": SELECTION_TABLES, "held-out": HELD_OUT_TABLES}


def create_catboost_estimator(task, numeric_columns, categorical_columns):
    """Return an unfitted CatBoost model that prints nothing and writes no files."""
    is_classification = task == CLASSIFICATION
    estimator_class = (
        catboost.CatBoostClassifier if is_classification else catboost.CatBoostRegressor
    )
    return estimator_class(
        cat_features=categorical_columns, verbose=0, random_seed=0, allow_writing_files=False
    )


def create_lightgbm_estimator(task, numeric_columns, categorical_columns):
    """Return an unfitted LightGBM model, which identifies categorical columns by their dtype."""
    estimator_class = lightgbm.LGBMClassifier if task == CLASSIFICATION else lightgbm.LGBMRegressor
    return estimator_class(verbose=-1, random_state=0)


def create_sklearn_estimator(task, numeric_columns, categorical_columns):
    """Return an unfitted pipeline of imputation, scaling, one-hot encoding and an MLP."""
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    preprocessor = make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), numeric_columns),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categorical_columns),
    )
    if task == CLASSIFICATION:
        mlp = MLPClassifier(random_state=0)
    else:
        mlp = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(preprocessor, mlp)


def create_glassnet_estimator(task, numeric_columns, categorical_columns):
    """Return an unfitted table estimator, which infers the column types itself."""
    return glassnet.TableClassifier() if task == CLASSIFICATION else glassnet.TableRegressor()


# The first entry is the baseline of the ratios.
ESTIMATOR_FACTORIES = {
    "CatBoost": create_catboost_estimator,
    "glassnet": create_glassnet_estimator,
    "LightGBM": create_lightgbm_estimator,
    "scikit-learn": create_sklearn_estimator,
}


def convert_to_categorical(frame, columns):
    """Return `frame` with `columns` as pandas categoricals, with a category for missing values."""
    frame = frame.astype(dict.fromkeys(columns, str))
    frame = frame.fillna(dict.fromkeys(columns, "missing"))
    return frame.astype(dict.fromkeys(columns, "category"))


def evaluate_estimator(create_estimator, table):
    """Fit an estimator to `table`. Return its test error (log loss or RMSE) and fit seconds."""
    x_train, y_train, x_test, y_test = table.load_split()
    numeric_columns = list(x_train.select_dtypes("number"))
    categorical_columns = [name for name in x_train if name not in numeric_columns]
    estimator = create_estimator(table.task, numeric_columns, categorical_columns)
    # glassnet's estimators take the raw text columns.
    if not isinstance(estimator, glassnet.TableClassifier | glassnet.TableRegressor):
        x_train = convert_to_categorical(x_train, categorical_columns)
        x_test = convert_to_categorical(x_test, categorical_columns)
    start_time = time.perf_counter()
    estimator.fit(x_train, y_train)
    seconds = time.perf_counter() - start_time
    if table.task == CLASSIFICATION:
        error = log_loss(y_test, estimator.predict_proba(x_test), labels=np.unique(y_train))
    else:
        error = root_mean_squared_error(y_test, estimator.predict(x_test))
    return error, seconds


def compute_geometric_mean(ratios):
    """Return the geometric mean of `ratios` over its first axis."""
    return np.exp(np.log(ratios).mean(axis=0))


def format_ratios(ratios):
    """Return one string per library for `ratios`, shape (libraries, 2): error and time."""
    return [f"{error_ratio:.3f}, {time_ratio:.2f}" for error_ratio, time_ratio in ratios]


def compare_libraries(tables):
    """Print CatBoost's error and seconds on each of `tables`, and the other libraries' ratios."""
    ratio_titles = [f"{name}: error, time" for name in list(ESTIMATOR_FACTORIES)[1:]]
    print_header("Table", "CatBoost's error", "seconds", *ratio_titles)
    all_ratios = []
    for name, table in tables.items():
        results = [evaluate_estimator(factory, table) for factory in ESTIMATOR_FACTORIES.values()]
        baseline_error, baseline_seconds = results[0]
        ratios = np.divide(results[1:], results[0])
        all_ratios.append(ratios)
        print_row(name, baseline_error, baseline_seconds, *format_ratios(ratios))
    print_row("**Geometric mean**", "", "", *format_ratios(compute_geometric_mean(all_ratios)))
    print_row("**Median**", "", "", *format_ratios(np.median(all_ratios, axis=0)))
    print_row("**Worst**", "", "", *format_ratios(np.max(all_ratios, axis=0)))


def main(group_names=()):
    warnings.filterwarnings("ignore", ".*counted as")  # missing cells and new categories
    evaluate_estimator(create_glassnet_estimator, SELECTION_TABLES["solder"])  # loads the engine
    for group_name in group_names or TABLE_GROUPS:
        print(f"The {group_name} tables:\n")
        compare_libraries(TABLE_GROUPS[group_name])
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
