"""Time and memory of each feature at a usual size and at ten times that size.

`python -m benchmarks.growth WORD` runs only the jobs whose label contains WORD.
"""

import contextlib
import io
import json
import multiprocessing
import re
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import glassnet
from benchmarks.measure import print_header, print_row, time_call
from glassnet import MLPRegressor, Network, Population, TableClassifier, TableRegressor
from glassnet.cli.commands import app
from glassnet.lab.tabs import TabRegistry
from glassnet.lab.uploads import UploadedFile

GROWTH_FACTOR = 10
MODEL_ROW_COUNT = 3000  # of the model that predicts or explains
WIDE_ROW_COUNT = 500
ROWS_PER_CATEGORY = 5
ROWS_PER_CLASS = 20


def create_table(row_count, column_count=16):
    """Return features (numbers, two categories and a date) and a noisy target."""
    rng = np.random.default_rng(row_count)
    x = rng.normal(size=(row_count, column_count)).round(4)
    shop, region, day = rng.integers([40, 6, 1500], size=(row_count, 3)).T
    features = pl.DataFrame(x).with_columns(
        shop=pl.format("s{}", pl.Series(shop)),
        region=pl.format("r{}", pl.Series(region)),
        day=pl.Series(19_000 + day).cast(pl.Date),
    )
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + np.sin(shop)
    return features, signal + rng.normal(0, 0.5, row_count)


# Each `prepare_` function takes a size, does the untimed setup, and returns the function to time.


def prepare_fit(row_count, create_target=np.asarray, estimator=TableRegressor, **parameters):
    x, y = create_table(row_count)
    return partial(estimator(**parameters).fit, x, create_target(y))


def prepare_grouped_fit(row_count):
    x, y = create_table(row_count)
    indices = np.arange(row_count)
    fit = TableClassifier(time_column="day", threshold="f1").fit
    return partial(fit, x, y > 1, sample_weight=1 + indices % 3, groups=indices // 10)


def prepare_exposure_fit(row_count):
    x, y = create_table(row_count)
    years = np.linspace(0.1, 1, row_count)
    model = TableRegressor(loss="tweedie", exposure_column="years")
    return partial(model.fit, x.with_columns(years=years), years * np.maximum(y - 1, 0))


def prepare_text_fit(row_count):
    x, y = create_table(row_count)
    words = np.random.default_rng(1).zipf(1.3, (row_count, 30))
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    return partial(TableRegressor().fit, x.with_columns(text=pl.Series(texts)), y + words[:, 0] % 2)


def prepare_surrogate_fit(row_count):
    x = np.random.default_rng(2).uniform(-1, 1, (row_count, 4))
    return partial(TableRegressor().fit, x, np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] * x[:, 3])


def prepare_dask_fit(row_count):
    import dask.dataframe as dd
    from distributed import Client

    x, y = create_table(row_count)
    frame = dd.from_pandas(x.with_columns(y=y).to_pandas(), npartitions=4)

    def fit():
        with Client(processes=False, dashboard_address="127.0.0.1:0"):
            TableRegressor().fit(frame.drop(columns="y"), frame["y"])

    return fit


def prepare_prediction(row_count, method):
    model = TableRegressor().fit(*create_table(MODEL_ROW_COUNT))
    return partial(getattr(model, method), create_table(row_count)[0])


def run_command(command):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app(command.split(), standalone_mode=False)


def prepare_training_command(features, y, options=""):
    features.with_columns(y=y).write_csv("table.csv")
    return partial(run_command, f"train table.csv --target y {options}")


def prepare_long_training(row_count, options=""):
    return prepare_training_command(*create_table(row_count), options)


def prepare_wide_training(column_count):
    return prepare_training_command(*create_table(WIDE_ROW_COUNT, column_count))


def prepare_category_training(category_count):
    x, y = create_table(ROWS_PER_CATEGORY * category_count, 3)
    codes = np.arange(len(y)) % category_count
    products = pl.format("p{}", pl.Series(codes))
    return prepare_training_command(x.with_columns(product=products), y + np.sin(codes))


def prepare_class_training(class_count):
    x, y = create_table(ROWS_PER_CLASS * class_count)
    classes = pl.Series(y.argsort().argsort() // ROWS_PER_CLASS)
    return prepare_training_command(x, pl.format("c{}", classes))


def prepare_model_command(row_count, command, options=""):
    prepare_long_training(MODEL_ROW_COUNT, "--no-report")()
    x, y = create_table(row_count)
    x.with_columns(y=y).write_csv("new.csv")
    return partial(run_command, f"{command} table.glassnet new.csv {options}")


def prepare_tuning(row_count):
    prepare_long_training(row_count)
    return partial(run_command, "tune table.csv --target y --time 15")


def prepare_lab(row_count):
    prepare_long_training(row_count)

    def open_and_train():
        tab = TabRegistry([], {}).open_tab("")
        tab.open_files([UploadedFile.from_path(Path("table.csv"))], {})
        tab.handle_request(json.dumps({"commands": [["train_one_epoch", {}]], "view": {}}))

    return open_and_train


def prepare_storage(column_count):
    x, y = create_table(WIDE_ROW_COUNT, column_count)
    model = TableRegressor().fit(x, y)

    def save_load_and_export():
        model.save("model.glassnet")
        glassnet.load("model.glassnet").to_onnx("model.onnx")

    return save_load_and_export


def create_arrays(row_count):
    x, y = create_table(row_count)
    return x.drop("shop", "region", "day").to_numpy(), y


def prepare_mlp_fit(row_count, **parameters):
    model = MLPRegressor(max_iter=30, tol=0, random_state=0, **parameters)
    return partial(model.fit, *create_arrays(row_count))


def prepare_inspection(row_count):
    model = prepare_mlp_fit(MODEL_ROW_COUNT)()
    x, y = create_arrays(row_count)
    return lambda: glassnet.inspect(model, x, y).report("report.html")


def prepare_population(member_count):
    def compute_snake(z, math):
        return z + math.sin(z) ** 2, 1 + math.sin(2 * z)

    network = Network.of_sizes([16, 32, 32, 1], compute_snake, layer_norm=True)
    population = Population(network, range(member_count))
    return partial(population.train, *create_arrays(MODEL_ROW_COUNT), epochs=10, progress=False)


def create_two_targets(y):
    return np.column_stack([y, np.abs(y)])


# By label: the unit, the usual size, and a `prepare_` function.
JOBS = {
    "`TableRegressor.fit`": ("rows", 4000, prepare_fit),
    "`fit` with weights, groups, time and a threshold": ("rows", 4000, prepare_grouped_fit),
    "`fit` with Tweedie loss and an exposure": ("rows", 4000, prepare_exposure_fit),
    "`fit` with text": ("rows", 4000, prepare_text_fit),
    "`fit` with two targets": (
        "rows",
        4000,
        partial(prepare_fit, create_target=create_two_targets),
    ),
    "`fit` with three quantiles": (
        "rows",
        4000,
        partial(prepare_fit, loss="quantile", quantile=[0.1, 0.5, 0.9]),
    ),
    "`fit` with `distill`": ("rows", 4000, partial(prepare_fit, distill=True)),
    "`fit` without noise": ("rows", 1000, prepare_surrogate_fit),
    "`fit` on a Dask frame, with threads": ("rows", 20_000, prepare_dask_fit),
    "`predict`": ("rows", 50_000, partial(prepare_prediction, method="predict")),
    "`predict_interval`": ("rows", 50_000, partial(prepare_prediction, method="predict_interval")),
    "`jacobian`": ("rows", 10_000, partial(prepare_prediction, method="jacobian")),
    "`explain`": ("rows", 30, partial(prepare_prediction, method="explain")),
    "`save`, `load` and `to_onnx`": ("columns", 50, prepare_storage),
    "`glassnet train`": ("rows", 4000, prepare_long_training),
    "`glassnet train`, wide": ("columns", 100, prepare_wide_training),
    "`glassnet train`, one category column": ("categories", 2000, prepare_category_training),
    "`glassnet train`, many classes": ("classes", 20, prepare_class_training),
    "`glassnet train --stream`": (
        "rows",
        50_000,
        partial(prepare_long_training, options="--stream"),
    ),
    "`glassnet tune --time 15`": ("rows", 4000, prepare_tuning),
    "`glassnet predict --interval`": (
        "rows",
        50_000,
        partial(prepare_model_command, command="predict", options="--interval 0.9 --out out.csv"),
    ),
    "`glassnet predict --explain`": (
        "rows",
        30,
        partial(prepare_model_command, command="predict", options="--explain 3 --out out.csv"),
    ),
    "`glassnet evaluate`": ("rows", 50_000, partial(prepare_model_command, command="evaluate")),
    "`glassnet report`": ("rows", 50_000, partial(prepare_model_command, command="report")),
    "The lab: open a file, and train an epoch": ("rows", 50_000, prepare_lab),
    "`MLPRegressor.fit`": ("rows", 50_000, prepare_mlp_fit),
    "`MLPRegressor.fit` with lbfgs": ("rows", 50_000, partial(prepare_mlp_fit, solver="lbfgs")),
    "`inspect` of an MLP": ("rows", 50_000, prepare_inspection),
    "`Population` with a user's activation and layer norm": ("networks", 20, prepare_population),
}


def read_memory_megabytes(field):
    """Return a field of this process's status, such as VmRSS. It needs Linux."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_job(label):
    """Return the seconds and the process's peak megabytes at both sizes, after a warm-up run."""
    warnings.simplefilter("ignore")
    _, size, prepare = JOBS[label]
    results = []
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        prepare(size)()
        for run_size in (size, GROWTH_FACTOR * size):
            function = prepare(run_size)
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
            results.append((time_call(function)[0], read_memory_megabytes("VmHWM")))
    return results


def main(word=""):
    print_header("Job", "Size", "Seconds", "At 10×", "Ratio", "Peak memory, MB", "At 10×")
    for label, (unit, size, _) in JOBS.items():
        if word in label:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                (seconds, megabytes), large = pool.apply(measure_job, [label])
            times = seconds, large[0], large[0] / seconds
            print_row(label, f"{size:,} {unit}", *times, megabytes, large[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
