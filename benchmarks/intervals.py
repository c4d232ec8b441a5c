"""Coverage and mean width of 90% prediction intervals, on synthetic and public tables.

`python -m benchmarks.intervals [synthetic | TABLE ...]` runs some of them.
"""

import sys
import warnings

import numpy as np
import polars as pl

from benchmarks.measure import print_header, print_row
from benchmarks.public_tables import HELD_OUT_TABLES, REGRESSION
from glassnet import TableRegressor


def print_coverage(name, model, x, y):
    lower, upper = model.predict_interval(x, 0.9).T
    coverage = np.mean((lower <= y) & (y <= upper))
    error = np.sqrt(np.mean((model.predict(x) - y) ** 2))
    print_row(name, len(y), f"{coverage:.1%}", float(np.mean(upper - lower) / error))


def measure_subgroups(rng):
    x = rng.normal(size=(13_000, 4))
    is_noisy = rng.random(len(x)) < 0.2
    y = x[:, 0] + np.sin(2 * x[:, 1]) + np.where(is_noisy, 1.5, 0.3) * rng.normal(size=len(x))
    frame = pl.DataFrame(x).with_columns(site=np.where(is_noisy, "noisy", "quiet"))
    model = TableRegressor().fit(frame[:3000], y[:3000])
    for name, mask in (("noisy subgroup", is_noisy[3000:]), ("quiet subgroup", ~is_noisy[3000:])):
        print_coverage(name, model, frame[3000:].filter(mask), y[3000:][mask])


def measure_new_groups(rng):
    groups = np.repeat(np.arange(500), 30)
    x = rng.normal(size=len(groups))
    y = x + rng.normal(size=500)[groups] + 0.2 * rng.normal(size=len(x))
    attributes = pl.DataFrame(rng.normal(size=(500, 3))[groups]).with_columns(x=x)
    named = pl.DataFrame({"x": x, "shop": [f"s{group}" for group in groups]})
    for name, frame in (("new groups", attributes), ("new categories", named)):
        model = TableRegressor().fit(frame[:3000], y[:3000])
        print_coverage(name, model, frame[3000:], y[3000:])
        model.fit(frame[:3000], y[:3000], groups=named["shop"][:3000])
        print_coverage(f"{name}, with groups=", model, frame[3000:], y[3000:])


def measure_extrapolation(rng):
    for name, function in (("line", lambda x: 3 * x), ("parabola", np.square), ("sine", np.sin)):
        x = rng.uniform(-3, 3, (4000, 3))
        x[2000:, 0] = rng.uniform(3, 4.5, 2000)
        y = function(x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=len(x))
        model = TableRegressor().fit(x[:2000], y[:2000])
        print_coverage(f"outside the range, {name}", model, x[2000:], y[2000:])


def measure_table(name):
    x_train, y_train, x_test, y_test = HELD_OUT_TABLES[name].load_split()
    model = TableRegressor(verbose=False).fit(x_train, y_train)
    print_coverage(name, model, x_test, y_test)


def main(names=()):
    warnings.simplefilter("ignore")
    regression_names = [name for name, table in HELD_OUT_TABLES.items() if table.task == REGRESSION]
    print_header("Rows to predict", "Count", "Coverage", "Mean width / RMSE")
    for name in names or ["synthetic", *regression_names]:
        if name == "synthetic":
            for measure in (measure_subgroups, measure_new_groups, measure_extrapolation):
                measure(np.random.default_rng(0))
        else:
            measure_table(name)


if __name__ == "__main__":
    main(sys.argv[1:])
