"""The price of `distill=True`: test error and fit time, as ratios to the default ensemble's.

`python -m benchmarks.distillation [development | validation | test]` runs one group of tables.
"""

import sys
import warnings

import numpy as np

from benchmarks.measure import print_header, print_row
from benchmarks.public_tables import DEVELOPMENT_TABLES, TEST_TABLES, VALIDATION_TABLES
from benchmarks.tables import compute_geometric_mean, create_glassnet_estimator, evaluate_estimator

TABLE_GROUPS = {
    "development": DEVELOPMENT_TABLES,
    "validation": VALIDATION_TABLES,
    "test": TEST_TABLES,
}


def create_distilled_estimator(*arguments):
    """Return the estimator of `create_glassnet_estimator`, with distillation."""
    return create_glassnet_estimator(*arguments).set_params(distill=True)


def main(group_names=()):
    warnings.filterwarnings("ignore", ".*counted as")  # missing cells and new categories
    evaluate_estimator(create_glassnet_estimator, DEVELOPMENT_TABLES["solder"])  # loads the engine
    print_header("Tables", "Error: geometric mean", "median", "worst", "Fit time: geometric mean")
    for group_name in group_names or TABLE_GROUPS:
        ratios = [
            np.divide(
                evaluate_estimator(create_distilled_estimator, table),
                evaluate_estimator(create_glassnet_estimator, table),
            )
            for table in TABLE_GROUPS[group_name].values()
        ]
        error_ratios, _ = np.transpose(ratios)
        mean_error, mean_time = compute_geometric_mean(ratios)
        errors = (mean_error, np.median(error_ratios), error_ratios.max())
        print_row(group_name, *(f"{error:.3f}" for error in errors), f"{mean_time:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
