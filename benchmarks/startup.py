"""`glassnet train` on small tables in a new process, with and without the compiled engine."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from sklearn.datasets import load_diabetes

import glassnet
from benchmarks.commands import GLASSNET_EXECUTABLE, PENGUINS_PATH
from benchmarks.measure import print_header, print_row, time_call

REPEAT_COUNT = 3
# A peer's whole job: start, read, score on held-out rows, refit and save. It writes no report.
CATBOOST_SCRIPT = """
import sys, catboost, pandas
x = pandas.read_csv(sys.argv[1])
y = x.pop(sys.argv[2])
text = list(x.select_dtypes(exclude="number"))
x = x.fillna(dict.fromkeys(text, "missing"))
model_class = catboost.CatBoostRegressor if y.dtype.kind in "if" else catboost.CatBoostClassifier
model = model_class(cat_features=text, verbose=0, allow_writing_files=False)
is_held_out = x.index % 5 == 0
print(model.fit(x[~is_held_out], y[~is_held_out]).score(x[is_held_out], y[is_held_out]))
model.fit(x, y).save_model("model.cbm")
"""


def time_process(directory, *command):
    """Return the seconds of `command`, whose working and kernel cache directory is `directory`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory)}
    run = partial(subprocess.run, cwd=directory, env=environment, check=True, capture_output=True)
    return time_call(partial(run, command))[0]


def measure_table(path, target):
    """Print the seconds of a first run and of later ones, and the size of the model."""
    with tempfile.TemporaryDirectory() as directory:
        train = partial(time_process, directory, GLASSNET_EXECUTABLE, "train", path, "--target")
        cold_seconds = train(target)
        warm_seconds = statistics.median(train(target) for _ in range(REPEAT_COUNT))
        no_report_seconds = train(target, "--no-report")
        peer_seconds = time_process(directory, sys.executable, "-c", CATBOOST_SCRIPT, path, target)
        megabytes = Path(directory, f"{path.stem}.glassnet").stat().st_size / 1e6
    print_row(path.stem, cold_seconds, warm_seconds, no_report_seconds, peer_seconds, megabytes)


def main():
    # As an installer does; under PYTHONDONTWRITEBYTECODE, every run would compile the sources.
    compileall.compile_dir(Path(glassnet.__file__).parent, quiet=1)
    titles = ["First run, seconds", "Later runs", "Without the report", "A CatBoost script"]
    print_header("Table", *titles, "Model, MB")
    measure_table(PENGUINS_PATH, "species")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "diabetes.csv")  # start-up was not profiled on this one
        pl.from_pandas(load_diabetes(as_frame=True, scaled=False).frame).write_csv(path)
        measure_table(path, "target")
