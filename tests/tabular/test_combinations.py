"""Every pair of a table model's options: it learns the known truth, or a refusal names the pair."""

import time
from collections import namedtuple
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from local_cluster import client as client
from model_files import predict_table_with_onnx
from pairwise import select_pairwise_cases
from scipy.special import expit

from glassnet import InputError, TableClassifier, TableRegressor, inspect, load
from glassnet.lab.opening import open_files
from glassnet.lab.session import Session
from glassnet.lab.uploads import UploadedFile
from glassnet.tabular import config, distillation

pytestmark = pytest.mark.filterwarnings("ignore:The time ran out")

ROW_COUNT = 700
# compute_truth: the true prediction, as a function of the signal.
# lab_refusal: the feature that the lab names when it refuses the model.
Task = namedtuple("Task", ["targets", "options", "compute_truth", "lab_refusal"])
TASKS = {
    "mean": Task(["value"], {}, lambda s: s, None),
    "threshold": Task(["label"], {"threshold": "f1"}, lambda s: expit(2 * s), "a threshold"),
    "class weights": Task(
        ["label"], {"class_weight": {"yes": 8}}, lambda s: expit(2 * s + np.log(8)), "class weights"
    ),
    "two targets": Task(
        ["value", "other"], {}, lambda s: np.column_stack([s, 5 - 100 * s]), "several targets"
    ),
    "quantiles": Task(
        ["value"],
        {"loss": "quantile", "quantile": [0.16, 0.84]},
        lambda s: s[:, None] + [-0.3, 0.3],
        "quantile",
    ),
    **{
        loss: Task([target], {"loss": loss} | options, compute_truth, loss)
        for loss, target, options, compute_truth in [
            ("huber", "value", {}, lambda s: s),
            ("absolute_error", "value", {}, lambda s: s),
            ("gamma", "amount", {}, lambda s: 8 * np.exp(s / 2)),
            ("poisson", "amount", {}, lambda s: 8 * np.exp(s / 2)),
            ("tweedie", "count", {"exposure_column": "years"}, lambda s: 8 * np.exp(s / 2)),
        ]
    },
}
STRATEGIES = {
    "ensemble": {},
    "lbfgs": {"optimizer": "lbfgs", "hidden": [8], "epochs": 40},
    "tune": {"tune_seconds": 0},
    "stream": {},
    "distill": {"distill": True},
    "lm": {"optimizer": "lm", "hidden": [4], "epochs": 10},
}
FACTORS = {
    "task": list(TASKS),
    "strategy": list(STRATEGIES),
    "interface": ["command", "estimator"],
    "executor": ["local", "cluster"],
    "weight": ["unweighted", "weighted"],
    "split": ["rows", "group", "time"],
    "text": ["no text", "text"],
    "precision": ["float32", "bfloat16"],
    "report": ["no report", "report"],
}
REFUSALS = [("lm", task) for task in TASKS if task not in ("mean", "two targets")]
# A report takes seconds, so it meets one loss of each kind.
OMITTED_PAIRS = [
    ("report", task) for task in ("threshold", "huber", "absolute_error", "gamma", "poisson")
]
Case = namedtuple("Case", FACTORS, defaults=[values[0] for values in FACTORS.values()])
CASES = list(map(Case._make, select_pairwise_cases(FACTORS, REFUSALS + OMITTED_PAIRS)))


def make_table(is_weighted, uses_text):
    """Return the table and its signal. With weights, the light rows follow the opposite signal."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.uniform(-1.5, 1.5, ROW_COUNT), "day": np.arange(ROW_COUNT) // 7})
    frame["shop"] = rng.choice(list("abcdefghijkl"), ROW_COUNT)
    frame["years"] = rng.uniform(0.5, 2, ROW_COUNT)
    frame["w"] = np.where(rng.random(ROW_COUNT) < 0.25 * is_weighted, 1, 1000)
    is_urgent = rng.random(ROW_COUNT) < 0.5
    words = rng.choice(["call", "the", "shop", "about", "order", "again"], (ROW_COUNT, 4))
    frame["note"] = np.char.add(
        [" ".join(row) for row in words], np.where(is_urgent, " urgent", "")
    )
    signal = frame["x"].to_numpy() + uses_text * (2 * is_urgent - 1)
    followed = np.where(frame["w"] > 1, signal, -signal)
    frame["label"] = np.where(rng.random(ROW_COUNT) < expit(2 * followed), "yes", "no")
    frame["value"] = rng.normal(followed, 0.3)
    frame["other"] = rng.normal(5 - 100 * followed, 30)
    frame["count"] = rng.poisson(8 * np.exp(followed / 2) * frame["years"])
    frame["amount"] = rng.gamma(10, 0.8 * np.exp(followed / 2))
    return frame, signal


@pytest.fixture(autouse=True)
def short_training(monkeypatch, short_ensemble_training):
    student_config = distillation._STUDENT_CONFIG._replace(min_steps=0)
    monkeypatch.setattr(distillation, "_STUDENT_CONFIG", student_config)
    monkeypatch.setattr(distillation, "_SAMPLE_COUNT_RANGE", (3000, 3000))
    monkeypatch.setattr("glassnet.training.blocks._MIN_ROUNDS_PER_EPOCH", 1)
    monkeypatch.setattr("glassnet.analysis.context._WORK_BUDGET", 1e8)
    monkeypatch.setattr("glassnet.analysis.retraining._WORK_BUDGET", 1e8)
    # With its time already spent, tuning runs one trial and its refit, at any machine speed.
    monkeypatch.setattr("glassnet.cli.train.monotonic", lambda: time.monotonic() - 2)


def get_options(case):
    """Return the arguments of an estimator, and those of its `fit` that name columns."""
    options = TASKS[case.task].options | STRATEGIES[case.strategy] | {"precision": case.precision}
    options |= {"time_column": "day"} if case.split == "time" else {}
    options |= {"columns": {"note": "text"}} if case.text == "text" else {}
    roles = {"sample_weight": "w"} if case.weight == "weighted" else {}
    return options, roles | ({"groups": "shop"} if case.split == "group" else {})


def select_columns(case):
    options, roles = get_options(case)
    named = [options[key] for key in ("time_column", "exposure_column") if key in options]
    return ["x", *named, *options.get("columns", ()), *roles.values()]


def fit_estimator(case, frame, client, **extra_options):
    options, roles = get_options(case)
    targets = TASKS[case.task].targets
    rows = dd.from_pandas(frame, 2) if case.strategy == "stream" else frame
    estimator_class = TableClassifier if targets == ["label"] else TableRegressor
    columns = select_columns(case)
    if case.weight == "weighted":  # the command takes them as a column
        columns.remove("w")
        roles["sample_weight"] = rows["w"]
    return estimator_class(**options | extra_options).fit(
        rows[columns],
        rows[targets if len(targets) > 1 else targets[0]],
        client=client if case.executor == "cluster" else None,
        **roles,
    )


def format_command(case, client):
    """Return the command that is equivalent to `fit_estimator`."""
    options, roles = get_options(case)
    words = ["tune --time 1" if case.strategy == "tune" else "train", "rows.csv --no-report"]
    words += [f"--target {name}" for name in TASKS[case.task].targets]
    words += ["--stream"] * (case.strategy == "stream")
    words += [f"--scheduler {client.scheduler.address}"] * (case.executor == "cluster")
    special_flags = {
        "class_weight": "--class-weight yes=8",
        "columns": "--text note",
        "distill": "--distill",
        "exposure_column": "--exposure years",
        "groups": "--group shop",
        "sample_weight": "--weight w",
        "tune_seconds": "",
    }
    for name, value in (options | roles).items():
        flag = f"--{name.replace('_', '-')} {','.join(map(str, np.ravel(value)))}"
        words.append(special_flags.get(name, flag))
    return " ".join(words)


def compute_outputs(model, frame):
    return model.predict_proba(frame) if model.target.classes else model.predict(frame)


def check_lab(case, frame):
    """The lab opens the first network of the major ensemble, or names what it cannot train."""
    session = Session()
    files = [UploadedFile.from_path(Path(name)) for name in ("rows.csv", "rows.glassnet")]
    if feature := TASKS[case.task].lab_refusal or (case.weight == "weighted" and "weight"):
        with pytest.raises(InputError, match=f"the lab cannot continue .*{feature}"):
            open_files(session, files, {})
        return
    open_files(session, files, {})
    context = session.run.create_context()
    errors = context.predict_rows(context.x)[:, 0] - context.truth
    assert np.std(errors) < 0.6 * frame["value"].std()


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_pair_learns_the_truth(case, run_cli, client, tmp_path):
    task = TASKS[case.task]
    frame, signal = make_table(case.weight == "weighted", uses_text=case.text == "text")
    frame[select_columns(case) + task.targets].to_csv("rows.csv", index=False)
    if case.interface == "estimator":
        fit_estimator(case, frame, client).save("rows.glassnet")
    else:
        assert not run_cli(format_command(case, client)).error

    model = load("rows.glassnet")
    is_second_order = case.strategy in ("lbfgs", "lm")
    # The processor and the layer sizes decide whether bfloat16 applies.
    assert model.training_precision in (
        ["float64"] if is_second_order else ["float32", case.precision]
    )
    frame["years"] = 1.0
    outputs = compute_outputs(model, frame)
    truth = task.compute_truth(signal)
    errors = (outputs[:, 1] if model.target.classes else outputs) - truth
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.4 * truth.std(axis=0)).all()

    explanation = model.explain(frame[:2])
    np.testing.assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), outputs[:2]
    )
    inspection = inspect(model, "rows.csv")
    assert inspection.scores()
    if case.report == "report":
        inspection.report("rows.html")
        assert f"Predicting {task.targets[0]}" in Path("rows.html").read_text(encoding="utf-8")
    check_lab(case, frame)
    if case.text == "text":
        with pytest.raises(InputError, match="text in note"):
            model.to_onnx("rows.onnx")
    else:
        exported = predict_table_with_onnx(model, tmp_path, frame.astype({"day": float}))
        if model.target.classes:
            assert np.mean(exported == model.predict(frame)) > 0.99
        else:
            np.testing.assert_allclose(exported, outputs, atol=1e-4 * np.abs(outputs).max())


@pytest.mark.parametrize(
    ("case", "options", "pattern"),
    [
        *((Case(task, "lm"), {}, "Levenberg-Marquardt requires the loss") for _, task in REFUSALS),
        (Case(strategy="stream"), {"optimizer": "lm"}, "lm needs the table in memory"),
        (Case(strategy="stream"), {"optimizer": "lbfgs"}, "lbfgs needs the table in memory"),
        (Case(strategy="stream"), {"tune_seconds": 1}, "tune_seconds .* a Dask X"),
        (Case(strategy="tune"), {"optimizer": "sgd"}, "tune_seconds .*optimizer"),
        (Case(), {"activation": lambda z, math: (z, 1)}, "activation must be"),
        (Case(), {"loss": lambda a, y, math: (a * y, y)}, "loss must be"),
        (Case(), {"layer_norm": True}, "unexpected keyword argument 'layer_norm'"),
    ],
)
def test_refusal_names_the_pair(case, options, pattern, client):
    frame, _ = make_table(is_weighted=False, uses_text=False)
    with pytest.raises((InputError, TypeError), match=pattern):
        fit_estimator(case, frame, client, **options)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_gpu_trains_like_the_cpu(device, client, monkeypatch):
    """Triton's interpreter is too slow to learn the truth."""
    first_config = config._DEFAULT_CONFIGS["regression"][0]
    short_config = first_config._replace(hidden=(4,), batch_size=16, epochs=1, min_steps=0)
    monkeypatch.setitem(config._DEFAULT_CONFIGS, "regression", [short_config])
    frame = make_table(is_weighted=True, uses_text=True)[0][:40]
    case = Case("tweedie", "stream", weight="weighted", split="group", text="text")
    expected = fit_estimator(case, frame, client).predict(frame)
    model = fit_estimator(case, frame, client, device=device, precision=None)
    assert model.training_precision_ == "bfloat16"
    errors = (model.predict(frame) - expected) / frame["years"]
    assert 0 < np.abs(errors).max() < 0.1 * np.std(expected / frame["years"])
    with pytest.raises(InputError, match="Levenberg-Marquardt requires device='cpu'"):
        fit_estimator(Case(strategy="lm"), frame, client, device=device)
