"""`explain` against shap's permutation explainer, at equal error and with the same background.

Usage: python -m benchmarks.explanations [CASE ...]
"""

import sys
import warnings
from functools import partial

import numpy as np
import shap
from sklearn import datasets
from sklearn.preprocessing import scale

from benchmarks.measure import print_header, print_row, time_call
from glassnet import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor
from glassnet.tabular.shapley import ShapleyExplainer

BACKGROUND_ROW_COUNT = 100  # shap's default
REFERENCE_PERMUTATION_COUNT = 4000  # 20 times the default
PILOT_PAIR_COUNT = 3  # of shap's permutations, to predict how many reach our error
MLP_OPTIONS = {"hidden_layer_sizes": (64, 64)}

# The estimator, its table, and the number of rows to explain.
CASES = {
    "mlp-diabetes": (MLPRegressor(**MLP_OPTIONS), datasets.load_diabetes, 100),
    "mlp-cancer": (MLPClassifier(**MLP_OPTIONS), datasets.load_breast_cancer, 40),
    "mlp-digits": (MLPClassifier(**MLP_OPTIONS), datasets.load_digits, 20),
    "table-diabetes": (TableRegressor(verbose=False), datasets.load_diabetes, 20),
    "table-wine": (TableClassifier(verbose=False), datasets.load_wine, 20),
    "table-cancer": (TableClassifier(verbose=False), datasets.load_breast_cancer, 10),
}


def explain_with_shap(model, rows, background, pair_count):
    """Return shap's values from `pair_count` permutations, each walked forward and backward."""
    predict = getattr(model, "predict_proba", model.predict)
    explainer = shap.PermutationExplainer(predict, background, seed=0)
    max_evals = pair_count * (2 * rows.shape[1] + 1)
    # With its default batch size, shap would call `predict` several times per permutation.
    return explainer(rows, max_evals=max_evals, batch_size=max_evals, silent=True).values


def compute_relative_error(values, reference):
    return float(np.linalg.norm(values - reference) / np.linalg.norm(reference))


def measure_case(name):
    model, load_table, row_count = CASES[name]
    x, y = load_table(return_X_y=True)
    x = scale(x)
    model.set_params(random_state=0).fit(x, scale(y) if load_table is datasets.load_diabetes else y)
    shuffled = np.random.default_rng(0).permutation(x)
    background = shuffled[:BACKGROUND_ROW_COUNT]
    rows = shuffled[-row_count:]
    # In reverse order, the background rows get other permutations than in the timed call.
    reference = model.explain(
        rows, background[::-1], permutation_count=REFERENCE_PERMUTATION_COUNT
    ).values

    seconds, explanation = time_call(partial(model.explain, rows, background))
    error = compute_relative_error(explanation.values, reference)
    if isinstance(model, TableClassifier | TableRegressor) and model.model_.encoder.differences:
        # shap does not know the derived columns, so its estimates converge to other values.
        predict = getattr(model, "predict_proba", model.predict)
        explainer = ShapleyExplainer(
            lambda x: predict(x).reshape(len(x), -1), background[::-1], REFERENCE_PERMUTATION_COUNT
        )
        reference = explainer.explain_rows(rows).reshape(reference.shape)
    run_shap = partial(explain_with_shap, model, rows, background)
    pilot_error = compute_relative_error(run_shap(PILOT_PAIR_COUNT), reference)
    pair_count = max(1, round(PILOT_PAIR_COUNT * (pilot_error / error) ** 2))
    shap_seconds, shap_values = time_call(partial(run_shap, pair_count))
    shap_error = compute_relative_error(shap_values, reference)
    # The squared error is inversely proportional to the time, which corrects the remaining gap.
    speedup = shap_seconds / seconds * (shap_error / error) ** 2
    print_row(
        name,
        x.shape[1],
        1000 * seconds / row_count,
        f"{error:.2%}",
        1000 * shap_seconds / row_count,
        f"{shap_error:.2%}",
        speedup,
    )


def main(names=()):
    warnings.simplefilter("ignore")  # of convergence, and of shap's rows as shifted ones
    print_header("case", "columns", "ms per row", "error", "shap: ms per row", "error", "speed-up")
    for name in names or CASES:
        measure_case(name)


if __name__ == "__main__":
    main(sys.argv[1:])
