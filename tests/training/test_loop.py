"""The loop: resuming, early stopping, history, divergence and interrupts."""

import copy
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from cases import assert_close, make_problem
from numpy.testing import assert_array_equal

from glassnet import SGD, Adam, DivergenceError, InputError, schedules
from glassnet.utils import progress

OPTIONS = {
    "batch_size": 8,
    "dropout": 0.1,
    "schedule": schedules.Cosine(10),
    "optimizer": Adam(0.01),
}


def make_overfitting_problem():
    network, x, y = make_problem([10, 30, 2], 120)
    return network, x[:40], y[:40], {"validation": (x[40:], y[40:]), "optimizer": Adam(0.002)}


def test_ten_pickled_calls_equal_one_call():
    uninterrupted, x, y = make_problem([4, 8, 3], 50)
    restored = copy.deepcopy(uninterrupted)
    uninterrupted.train(x, y, epochs=10, **OPTIONS)
    for _ in range(10):
        restored = pickle.loads(pickle.dumps(restored))
        restored.train(x, y, epochs=1, **OPTIONS)
    assert_array_equal(restored.weights, uninterrupted.weights)
    assert_array_equal(restored.layers[1].matrix, uninterrupted.layers[1].matrix)
    assert_array_equal(restored.history.loss, uninterrupted.history.loss)
    assert_array_equal(restored.history.snapshots, uninterrupted.history.snapshots)


def test_changing_the_optimizer_resets_the_moments():
    network, x, y = make_problem([4, 8, 3], 20)
    network.train(x, y, epochs=5)
    expected = network.weights - 0.1 * np.concatenate([g.ravel() for g in network.gradient(x, y)])
    network.train(x, y, epochs=1, optimizer=SGD(0.1, momentum=0.9))
    assert_close(network.weights, expected)


def test_early_stopping_restores_the_best_weights():
    network, x, y, options = make_overfitting_problem()
    history = network.train(x, y, epochs=5000, patience=5, **options)
    assert 1 < history.best_epoch == history.validation_loss.argmin() + 1 == history.epochs - 5
    assert_close(network.loss(*options["validation"]), history.validation_loss.min())
    assert_array_equal(network.weights, history.snapshots[history.best_epoch])


@pytest.mark.parametrize("exit_path", ["epochs", "callback", "interrupt"])
def test_every_exit_restores_the_best_weights_and_resumes_exactly(exit_path):
    uninterrupted, x, y, options = make_overfitting_problem()
    interrupted = copy.deepcopy(uninterrupted)
    best_epoch = uninterrupted.train(x, y, epochs=5000, patience=5, **options).best_epoch

    def callback(network):
        if network.history.epochs == best_epoch + 3 and exit_path == "interrupt":
            raise KeyboardInterrupt
        return network.history.epochs == best_epoch + 3 and exit_path == "callback"

    epochs = best_epoch + 3 if exit_path == "epochs" else 5000
    try:
        interrupted.train(x, y, epochs=epochs, patience=5, callback=callback, **options)
    except KeyboardInterrupt:
        assert exit_path == "interrupt"
    assert interrupted.history.epochs == best_epoch + 3
    assert_array_equal(interrupted.weights, uninterrupted.weights)
    interrupted.train(x, y, epochs=5000, patience=5, resume=True, **options)
    assert_array_equal(interrupted.history.validation_loss, uninterrupted.history.validation_loss)
    for network in (interrupted, uninterrupted):
        network.train(x, y, epochs=1, **options)
    assert_array_equal(interrupted.weights, uninterrupted.weights)


def test_early_stopping_monitors_the_training_loss_and_resets_per_call():
    network, x, y = make_problem([2, 6, 1], 40, output="identity")
    options = {"epochs": 10_000, "patience": 10, "tolerance": 1e-4, "optimizer": Adam(0.01)}
    loss = network.train(x, y, **options).loss
    improvements = np.minimum.accumulate(loss)[:-1] - loss[1:]
    assert (improvements[-10:] <= 1e-4).all() and improvements[-11] > 1e-4
    network.train(x, -y, **options)
    assert network.loss(x, -y) < 3 * loss[-1]


def test_snapshots_are_thinned_to_snapshot_bytes():
    network, x, y = make_problem([4, 8, 3], 20, snapshot_bytes=10 * 67 * 8)
    weights_by_epoch = {0: network.weights.copy()}
    duplicate = copy.deepcopy(network)
    duplicate.train(
        x, y, callback=lambda n: weights_by_epoch.update({n.history.epochs: n.weights.copy()})
    )
    history = network.train(x, y)
    assert_array_equal(history.snapshot_epochs, range(0, 101, 16))
    assert_array_equal(
        history.snapshots, [weights_by_epoch[epoch] for epoch in history.snapshot_epochs]
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch_size", [5, None])
def test_divergence_names_the_epoch_and_keeps_finite_weights(dtype, batch_size):
    network, x, y = make_problem([3, 8, 1], 30, "relu", "identity", dtype=dtype, l2=10)
    duplicate, options = copy.deepcopy(network), {"optimizer": SGD(0.3), "batch_size": batch_size}
    with pytest.raises(DivergenceError, match="Lower the learning rate") as error_info:
        network.train(x, y, epochs=10**7, **options)
    assert f"epoch {network.history.epochs + 1}:" in str(error_info.value)
    duplicate.train(x, y, epochs=network.history.epochs, **options)
    assert_array_equal(network.weights, duplicate.weights)
    assert np.isfinite(network.weights).all() and np.isfinite(network.history.loss).all()


def test_overflow_in_the_last_step_is_divergence():
    network, x, y = make_problem([3, 1], 4, output="identity", dtype="float32")
    with pytest.raises(DivergenceError, match="epoch 1:"):
        network.train(x, y * 1e10, epochs=1, optimizer=SGD(1e35))
    assert np.isfinite(network.weights).all()


@pytest.mark.parametrize("bad_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("hidden", ["relu", "tanh"])
@pytest.mark.parametrize("epochs", [1, 5])
def test_non_finite_input_is_located_and_changes_no_weights(bad_value, hidden, epochs):
    network, x, y = make_problem([3, 8, 2], 100, hidden)
    x[77, 1], initial_weights = bad_value, network.weights.copy()
    with pytest.raises(InputError, match=r"x\[77, 1\]"):
        network.train(x, y, epochs=epochs, optimizer=SGD())
    assert_array_equal(network.weights, initial_weights)
    assert network.history.epochs == 0


@pytest.mark.parametrize(("row_count", "epochs", "batch_size"), [(400, 3000, 20), (150_000, 2, 2)])
def test_interrupted_training_resumes_exactly(row_count, epochs, batch_size):
    uninterrupted, x, y = make_problem([10, 60, 60, 3], row_count, dtype="float32")
    options = {"epochs": epochs, "batch_size": batch_size, "dropout": 0.1}
    copy.deepcopy(uninterrupted).train(x[:5], y[:5], epochs=1)  # compiled before the clock starts
    interrupted = copy.deepcopy(uninterrupted)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        interrupted.train(x, y, **options)
        timer.join()
    assert interrupted.history.epochs < epochs
    assert (
        interrupted.loss(x, y) < uninterrupted.loss(x, y) or epochs > 2
    )  # short epochs go back to a checkpoint
    interrupted.train(x, y, resume=True, **options)
    uninterrupted.train(x, y, **options)
    assert_array_equal(interrupted.weights, uninterrupted.weights)
    assert_array_equal(interrupted.history.loss, uninterrupted.history.loss)


def test_interrupt_aborts_a_long_step():
    program = """
import numpy as np, signal, threading, glassnet
network = glassnet.Network.of_sizes([1, 3000, 3000, 1], seed=0)
network.train([0], [0], epochs=1)
before, x = network.weights.copy(), np.zeros(5_000_000, "f4")  # a step of half an hour
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    network.train(x, x + 1, epochs=1, batch_size=None)
except KeyboardInterrupt:
    print((network.weights == before).all())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100)
    assert result.stdout.strip() == b"True"


def test_memory_does_not_grow_with_the_rows():
    network, x, y = make_problem([20, 50, 1], 200_000, output="identity", dtype="float32")
    y = y.astype("float32")
    network.train(x[:5], y[:5], epochs=1), network.loss(x[:5], y[:5])
    tracemalloc.start()
    for batch_size in (200, None):
        network.train(x, y, epochs=1, batch_size=batch_size, validation=(x, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize(("is_terminal", "requested"), [(True, True), (False, True), (True, False)])
def test_progress_bar_shows_on_terminals(is_terminal, requested, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SHOW_AFTER_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    network, x, y = make_problem([4, 8, 3], 20)
    network.train(x, y, epochs=3, progress=requested)
    output = capsys.readouterr()
    assert ("loss" in output.err) == (is_terminal and requested)
    assert output.out == ""
