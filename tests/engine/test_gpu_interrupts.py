"""GPU training that stops between two kernel launches must resume to the same result."""

import copy
import signal

import pytest
from cases import assert_close, make_problem

from glassnet import InputError

pytestmark = pytest.mark.parametrize(("device", "design"), [("cuda", "layered")], indirect=True)
OPTIONS = {"epochs": 1, "batch_size": 2, "shuffle": False, "progress": False}


def check_resume_matches_the_cpu(device, interrupt, expected_error, expected_step):
    """Train two steps, and call `interrupt` after a matrix is updated, but before its biases are.

    Assert that this raises `expected_error` and leaves `expected_step` steps done, then resume.
    """
    from glassnet.engine.gpu.kernels.updates import update_chunks
    from glassnet.engine.gpu.launch import Launch

    run_launch = Launch.run

    def run_with_interrupt(launch, arguments, compile_only=False):
        if launch.kernel is update_chunks and not compile_only:
            interrupt()
        run_launch(launch, arguments, compile_only)

    expected, x, y = make_problem([2, 2], 4)
    network = copy.deepcopy(expected)
    network.device = device
    expected.train(x, y, **OPTIONS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("glassnet.engine.gpu.training._POLL_INTERVAL_SECONDS", 0)
        monkeypatch.setattr(Launch, "run", run_with_interrupt)
        with pytest.raises(expected_error):
            network.train(x, y, **OPTIONS)
    completed_steps = network.run.state.progress["step"].item()

    network.train(x, y, resume=True, **OPTIONS)
    assert_close(network.weights, expected.weights)
    assert_close(network.history.loss, expected.history.loss)
    assert completed_steps == expected_step


def test_sigint_within_a_step_completes_that_step(device, design):
    def send_sigint():
        signal.raise_signal(signal.SIGINT)

    check_resume_matches_the_cpu(device, send_sigint, KeyboardInterrupt, expected_step=1)


def test_out_of_memory_within_a_step_discards_that_step(device, design):
    def raise_out_of_memory():
        raise RuntimeError("Triton Error [CUDA]: out of memory")

    check_resume_matches_the_cpu(device, raise_out_of_memory, InputError, expected_step=0)
