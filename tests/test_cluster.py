"""Dask: a real cluster of two worker processes on loopback."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import assert_close, make_problem
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.metrics import log_loss
from tasks import make_rings, write_partitions

from glassnet import (
    SGD,
    Adam,
    InputError,
    MLPClassifier,
    MLPRegressor,
    Network,
    Population,
    TableClassifier,
    TableRegressor,
    grid_search,
    load,
    schedules,
)
from glassnet.cluster.scheduler import DaskExecutor
from glassnet.io import files
from glassnet.tabular.config import _MAX_EPOCHS_FOR_MIN_STEPS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture
def few_rounds(monkeypatch):
    """Average the weights less often: each round takes several trips to the scheduler."""
    monkeypatch.setattr("glassnet.training.blocks._MIN_TOTAL_ROUNDS_PER_SLOT", 1)


def to_dask_arrays(*arrays, rows=70):
    return [da.from_array(array, (rows, *array.shape[1:])) for array in arrays]


def kill_worker(client):
    """Like the operating system, without notifying the scheduler."""
    client.wait_for_workers(2)
    os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)


@pytest.mark.parametrize(
    ("sizes", "member_count"), [([2, 3, 2], 70), ([20, 90, 3], 3), ([30, 99, 3], 1)]
)
def test_distributed_members_are_bit_identical(client, sizes, member_count):
    network, x, y = make_problem(sizes, 300, dtype="float32")
    options = {"epochs": 12, "batch_size": 10 if member_count > 9 else 150, "dropout": 0.1}
    options |= {"optimizer": Adam(np.geomspace(0.01, 0.5, member_count)), "patience": 2}
    options |= {"schedule": schedules.Cosine(12), "validation": (x[:50], y[:50])}
    local, remote = (Population(network, range(member_count)) for _ in range(2))
    local.train(x, y, **options)
    remote.train(x, y, client=client, **options)
    np.testing.assert_array_equal(remote.weights, local.weights)
    np.testing.assert_array_equal(remote.history.loss, local.history.loss)


def test_custom_formulas_run_on_workers(client):
    def half_square(prediction, y, math):
        residual = prediction - y
        return 0.5 * residual * residual, residual

    options = {"output": "identity", "loss": half_square, "dtype": "float32"}
    network, x, y = make_problem([2, 3, 1], 100, lambda z, math: (z * z, 2 * z), **options)
    local, remote = (Population(network, range(4)) for _ in range(2))
    local.train(x, y, epochs=3)
    remote.train(x, y, epochs=3, client=client)
    np.testing.assert_array_equal(remote.weights, local.weights)
    assert_close(network(*to_dask_arrays(x)).compute(), network(x), "float32")


def test_data_is_broadcast_once(client, monkeypatch):
    network, x, y = make_problem([2, 3, 2], 100)
    broadcasts, broadcast = [], DaskExecutor.broadcast
    monkeypatch.setattr(DaskExecutor, "broadcast", lambda *a: broadcasts.append(a) or broadcast(*a))
    Population(network, range(4)).train(x, y, epochs=5, callback=lambda _: False, client=client)
    assert len(broadcasts) == 1


def test_distributed_grid_search_equals_local(client):
    network, x, y = make_problem([1, 2, 1], 6, "tanh", "sigmoid")
    local, remote = (
        grid_search(network, x, y, np.linspace(-4, 4, 8), client=c) for c in (None, client)
    )
    assert remote.cost == local.cost and len(local.ties) > 1
    np.testing.assert_array_equal(remote.ties, local.ties)


def test_distributed_ensemble_is_bit_identical(client, run_cli):
    command = "train penguins.csv --target species --no-report --out"
    run_cli(f"{command} local")
    assert not run_cli(f"{command} remote --scheduler {client.scheduler.address}").error
    for local, remote in zip(load("local").ensembles, load("remote").ensembles, strict=True):
        np.testing.assert_array_equal(remote.weights, local.weights)


def test_tuning_runs_on_the_cluster(client, run_cli):
    command = "tune penguins.csv --target sex --no-report --time 6 --scheduler"
    result = run_cli(command, client.scheduler.address)
    assert int(re.search(r"(\d+) full trials", result.stdout)[1]) >= 2
    assert float(re.search(r"ROC AUC +(\S+)", result.stdout)[1]) > 0.9


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("optimizer", [SGD(0.002, 0.9, True, 0.1), Adam(0.05)])
def test_full_batch_descent_is_exact(client, optimizer, reduction):
    (local, x, y), (remote, *_) = (
        make_problem([3, 5, 3], 300, l2=0.1, reduction=reduction) for _ in range(2)
    )
    options = {"epochs": 6, "batch_size": None, "optimizer": optimizer, "layer_rates": [1, 0.5]}
    options["schedule"], weights = schedules.Exponential(0.9), np.linspace(0, 2, 300)
    local.train(x, y, row_weights=weights, **options)
    (dask_x,), (dask_y, dask_weights) = to_dask_arrays(x), to_dask_arrays(y, weights, rows=110)
    remote.train(dask_x.rechunk({1: 2}), dask_y, row_weights=dask_weights, **options)
    assert_close(remote.weights, local.weights, tolerance_factor=100)
    assert_close(remote.history.loss, local.history.loss, tolerance_factor=100)
    assert remote.loss(dask_x, dask_y) == pytest.approx(local.loss(x, y))
    assert (remote.predict(dask_x).compute() == local.predict(x)).all()


@pytest.mark.parametrize(
    "estimator", [MLPClassifier(5, class_weight="balanced"), MLPRegressor(hidden_layer_sizes=5)]
)
def test_lbfgs_is_exact_on_a_frame(client, estimator):
    frame = make_rings(400).sort("kind").with_row_index("row").to_pandas()
    dask_frame, target = (
        dd.from_pandas(frame, 4),
        "kind" if type(estimator) is MLPClassifier else "a",
    )
    dask_frame = dask_frame[dask_frame["row"] // 100 != 1]  # which leaves a partition empty
    frame = dask_frame.compute()
    local, remote = (
        clone(estimator).set_params(solver="lbfgs", max_iter=12, random_state=0) for _ in range(2)
    )
    local.fit(frame[["a", "b"]], frame[target])
    remote.fit(dask_frame[["a", "b"]], dask_frame[target])
    assert_close(remote.coefs_[0], local.coefs_[0], tolerance_factor=1e4)
    assert remote.feature_names_in_.tolist() == ["a", "b"]
    actual, expected = (
        remote.predict(dask_frame[["a", "b"]]).compute(),
        local.predict(frame[["a", "b"]]),
    )
    assert actual.tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_mini_batches_on_sorted_partitions_match_the_local_log_loss(client, solver):
    (x, y), (x_test, y_test) = (
        (table.select("a", "b").to_numpy(), table["kind"].to_numpy().astype(str))
        for table in (make_rings(20_000).sort("kind"), make_rings(20_000, seed=1))
    )
    estimator = MLPClassifier(
        32, solver=solver, max_iter=15, learning_rate_init=0.003, random_state=0
    )
    local, remote = (
        clone(estimator).fit(x, y),
        clone(estimator).fit(*to_dask_arrays(x, y, rows=3000)),
    )
    errors = [log_loss(y_test, model.predict_proba(x_test)) for model in (local, remote)]
    assert errors[1] < 1.01 * errors[0] < 0.6


@pytest.fixture
def forbid_rows_on_client(monkeypatch):
    """Fails if this process opens a table, or gets a result as large as one of its columns."""
    gather = DaskExecutor.gather

    def gather_and_check_size(*arguments):
        values = gather(*arguments)
        assert len(cloudpickle.dumps(values)) < 8 * 100_000
        return values

    monkeypatch.setattr(DaskExecutor, "gather", gather_and_check_size)
    monkeypatch.setattr(files, "open_file", None)
    monkeypatch.setattr(files, "wrap_frame", None)


def test_workers_read_the_files(client, few_rounds, run_cli, request):
    write_partitions(make_rings(250_000).sort("kind"), "parts", 5, "parquet")
    command = "train parts --target kind --no-report --hidden 16 --epochs 3 --out"
    local = run_cli(f"{command} local --stream")
    request.getfixturevalue("forbid_rows_on_client")
    remote = run_cli(f"{command} remote --scheduler {client.scheduler.address}")
    errors = [float(re.search(r"log loss +(\S+)", result.stdout)[1]) for result in (local, remote)]
    assert errors[1] < 1.01 * errors[0] < 0.45 and "trained on all 250,000" in remote.stderr


def test_table_estimators_take_dask_frames(client, few_rounds, tmp_path):
    frame = make_rings(6000).with_columns(near=pl.col("kind") == "inner").to_pandas()
    dask_frame, columns = dd.from_pandas(frame, 3), ["a", "b", "side"]
    model = TableClassifier(hidden=[16], epochs=8).fit(dask_frame[columns], dask_frame["near"])
    predicted = model.predict(dask_frame[columns]).compute()
    assert predicted.dtype == bool and (predicted == frame["near"]).mean() > 0.85
    assert (predicted == model.predict(frame[columns])).all() and model.n_features_in_ == 3
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").predict_proba(dask_frame).compute().shape == (6000, 2)
    model = TableRegressor(hidden=[8], epochs=2).fit(dask_frame[columns], dask_frame["a"] * 2)
    assert model.predict_interval(dask_frame[columns]).compute().shape == (6000, 2)


def test_table_options_follow_the_labels_and_weights_of_a_dask_frame(client, few_rounds):
    frame = make_rings(3000).to_pandas()
    frame["w"] = np.where(np.arange(3000) % 2, 1e4, 1.0)
    frame["u"] = np.where(frame["w"] > 1, frame["a"], -frame["a"])
    frame["late"] = (frame["a"] > -0.9).astype(int)
    rows, columns = dd.from_pandas(frame, 2), ["a", "b"]
    options = {"hidden": [], "epochs": 8, "learning_rate": 0.1}
    model = TableRegressor(**options).fit(rows[columns], rows[["u", "b"]], rows["w"])
    assert model.n_features_in_ == 2 and model.scores_[0].name == "u: RMSE"
    np.testing.assert_allclose(model.predict(rows[columns]).compute(), frame[columns], atol=0.1)
    model = TableClassifier(class_weight={0: 3}, threshold="f1", **options)
    model.fit(rows[columns], rows["late"])
    assert model.positive_class_ == 1 and list(model.model_.target.class_weights) == [3, 1]


@pytest.mark.parametrize("model", [MLPClassifier(max_iter=3), TableClassifier(epochs=3)])
def test_estimators_fit_and_score_a_parquet_frame(client, model, tmp_path):
    write_partitions(table := make_rings(1600), tmp_path / "parts", 8, "parquet")
    dask_frame, frame, columns = dd.read_parquet(tmp_path / "parts"), table.to_pandas(), ["a", "b"]
    model.fit(dask_frame[columns], dask_frame["kind"])
    assert model.score(dask_frame[columns], dask_frame["kind"]) == model.score(
        frame[columns], frame["kind"]
    )
    with pytest.raises(InputError, match="y contains NaN"):
        model.fit(dask_frame[columns], dask_frame["kind"].where(dask_frame["a"] < 1))


@pytest.fixture
def few_default_epochs(client):
    """Limit a small table to 40 epochs instead of 500. The workers choose the epoch count."""

    def set_epoch_limit(epoch_count):
        from glassnet.tabular import config

        config._MAX_EPOCHS_FOR_MIN_STEPS = epoch_count

    client.run(set_epoch_limit, 40)
    yield
    client.run(set_epoch_limit, _MAX_EPOCHS_FOR_MIN_STEPS)


def test_frame_smaller_than_one_batch_trains_the_default_network(client, few_default_epochs):
    frame = make_rings(60).to_pandas()
    dask_frame = dd.from_pandas(frame, 2)
    model = TableRegressor().fit(dask_frame[["a", "b"]], dask_frame["a"] * 2)
    assert model.score(frame[["a", "b"]], frame["a"] * 2) > 0.9


def test_text_in_a_partition_raises_as_in_memory(client):
    dask_frame = dd.from_pandas(make_rings(100).to_pandas(), 2)
    with pytest.raises(ValueError, match="could not convert string"):
        MLPClassifier().fit(dask_frame[["a", "side"]], dask_frame["kind"])


@pytest.mark.parametrize("partitioned", [False, True])
def test_killed_worker_does_not_change_the_weights(client, partitioned):
    network, x, y = make_problem([4, 8, 3], 3000)
    data, final_weights = to_dask_arrays(x, y, rows=500) if partitioned else (x, y), []
    for callback in (lambda p: False, lambda p: p.history.epochs == 2 and kill_worker(client)):
        client.wait_for_workers(2)
        population = Population(network, range(2))
        population.train(*data, epochs=4, callback=callback, client=client)
        final_weights.append(population.weights)
    np.testing.assert_array_equal(*final_weights)
    client.wait_for_workers(2)


def test_unshuffled_mini_batches_over_partitions_warn(client):
    x = da.from_array(np.linspace(-1, 1, 600)[:, None], (300, 1))
    with pytest.warns(UserWarning, match="shuffle=False does not keep the order"):
        Network.of_sizes([1, 1]).train(x, x, epochs=1, shuffle=False)


def test_invalid_partitions_raise(client):
    network, x, y = make_problem([3, 2], 200)
    x[150, 1] = np.nan
    with pytest.raises(InputError, match="NaN"):
        network.train(*to_dask_arrays(x, y))
    with pytest.raises(InputError, match="must be too"):
        network.train(to_dask_arrays(x)[0], y)


def test_an_unreachable_scheduler_is_a_clear_error(run_cli):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        result = run_cli(f"train penguins.csv --target sex --scheduler {address}")
    assert f"no Dask scheduler answers at {address}" in result.error
    assert not list(Path().glob("*.glassnet"))


def test_a_missing_extra_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "glassnet.cluster.scheduler")
    with pytest.raises(InputError, match="cluster extra"):
        Network.of_sizes([1, 1]).train([0, 1], [0, 1], client="tcp://127.0.0.1:1")


def test_column_that_equals_the_weights_of_a_dask_frame_is_not_a_feature(client, few_rounds):
    is_case = np.arange(400) >= 200  # so the weights are constant within each partition
    x = np.random.default_rng(0).normal(size=400)
    frame = pd.DataFrame({"x": x, "w": np.where(is_case, 1.0, 20.0), "y": is_case})
    rows = dd.from_pandas(frame, npartitions=2)
    with pytest.warns(UserWarning, match="w equals sample_weight"):
        model = TableClassifier(hidden=[4], epochs=2).fit(rows[["x", "w"]], rows["y"], rows["w"])
    assert model.left_out_ == {"w": "it holds the weights"}
