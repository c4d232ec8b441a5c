"""The lab's controls for layer norm and residual connections."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from lab.driver import FIND_PROBLEMS_SCRIPT, PENGUINS_PATH, LabTab
from layout_checks import assert_valid_layout
from playwright.sync_api import expect
from reference import ReferenceNetwork

from glassnet import load
from glassnet.lab.downloads import export_model, export_script
from glassnet.lab.experiments import EXPERIMENTS

# Delays the next request until `releaseRequest` is called, as compiling would.
HOLD_REQUEST_SCRIPT = """() => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (request) {
        WebSocket.prototype.send = send;
        window.releaseRequest = () => this.send(request);
    };
}"""


def get_layer_options(lab):
    return [
        (layer["layer_norm"], layer["residual"]) for layer in lab.frame["network"]["layers"][1:]
    ]


def test_options_restart_from_the_same_weights_and_can_be_undone():
    lab = LabTab(hidden=[4, 4, 3])
    initial_weights = [layer["weights"] for layer in lab.frame["network"]["layers"][1:]]
    lab.train_epochs(2)
    lab.run_command("update_settings", layer_norm=True, residual=True)
    assert lab.frame["epoch"] == 0
    assert get_layer_options(lab) == [(True, False), (True, True), (True, False), (False, False)]
    assert [layer["weights"] for layer in lab.frame["network"]["layers"][1:]] == initial_weights
    run = lab.session.run
    expected = ReferenceNetwork(run.current.network).loss(run.dataset.train.x, run.dataset.train.y)
    assert lab.frame["losses"][0] == pytest.approx(expected, rel=1e-5)
    lab.run_command("undo")
    assert lab.frame["epoch"] == 2
    assert not np.any(get_layer_options(lab))


@pytest.mark.parametrize(
    ("hidden", "name", "note"),
    [
        ([4, 2], "residual", "No effect: it needs two consecutive hidden layers of the same size."),
        ([], "layer_norm", "No effect: it needs hidden layers, each of at least 2 neurons."),
        ([4, 1], "layer_norm", "No effect: it needs hidden layers, each of at least 2 neurons."),
    ],
)
def test_option_that_cannot_apply_says_so_and_keeps_the_run(hidden, name, note):
    lab = LabTab(hidden=hidden)
    lab.train_epochs(1)
    lab.run_command("update_settings", **{name: True})
    assert (lab.frame["epoch"], lab.frame["option_notes"][name]) == (1, note)
    assert not np.any(get_layer_options(lab))
    lab.run_command("update_settings", hidden=[3, 3])
    assert not lab.frame["option_notes"][name]
    assert np.any(get_layer_options(lab))


def test_link_without_the_options_opens_a_plain_network():
    lab = LabTab(hidden=[4, 4], layer_norm=True, residual=True)
    assert "true or false; got 'yes'" in lab.run_command("open_link", settings={"residual": "yes"})
    lab.run_command("open_link", settings={"data": "circle", "hidden": [4, 4]})
    assert not np.any(get_layer_options(lab))


def test_downloaded_script_and_model_keep_the_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = LabTab()
    lab.open_files(PENGUINS_PATH)
    lab.run_command("update_settings", target="sex", hidden=[5, 5], layer_norm=True, residual=True)
    lab.train_epochs(2)
    lab.run_command("update_settings", activation="relu")
    lab.run_command("set_weight", address=[2, 3, 5], value=1.5)
    lab.train_epochs(1)
    run = lab.session.run
    network = run.current.network
    Path("run.py").write_bytes(export_script(run))
    replayed = runpy.run_path("run.py", run_name="__main__")["network"]
    np.testing.assert_array_equal(replayed.weights, network.weights)

    Path("lab.glassnet").write_bytes(export_model(run))
    probabilities = load("lab.glassnet").blend_ensembles(run.dataset.train.x)[:, 1:]
    _, outputs = ReferenceNetwork(network).forward(run.dataset.train.x)
    np.testing.assert_allclose(probabilities, outputs[-1], atol=1e-5)

    reopened = LabTab()
    assert not reopened.open_files("lab.glassnet", PENGUINS_PATH)
    assert get_layer_options(reopened) == get_layer_options(lab)
    np.testing.assert_array_equal(reopened.session.run.current.network.weights, network.weights)
    reopened.run_command("update_settings", residual=False)
    assert reopened.frame["scores"]["origin"].startswith("random weights")


def test_both_options_more_than_halve_the_epochs_of_the_experiment():
    """The page's timeline may skip epochs, so this claim is checked without a browser."""
    experiment = EXPERIMENTS["vanishing-gradients"]
    assert "below 0.1 in less than half as many epochs as in step 4" in experiment.steps[4].claim
    epochs = []
    for index in (3, 4):
        session = LabTab(**experiment.get_step_settings(index)).session
        while session.run.current.losses[0] >= 0.1:
            assert session.run.current.epoch < experiment.epochs
            session.train_one_epoch()
        epochs.append(session.run.current.epoch)
    assert epochs[1] < epochs[0] / 2


def test_controls_notes_url_and_stepper_on_a_phone(open_lab):
    lab = open_lab("data=circle&residual=true")
    lab.page.set_viewport_size({"width": 390, "height": 800})
    notes = lab.page.locator("#layer-options")
    expect(lab.page.get_by_label("Residual connections")).to_be_checked()
    expect(notes).to_contain_text("No effect: it needs two consecutive hidden layers")
    lab.wait_until_idle()
    lab.page.evaluate(HOLD_REQUEST_SCRIPT)
    lab.page.get_by_label("Layer norm").click()
    expect(lab.page.locator("#busy-notice")).to_be_visible()
    lab.page.evaluate("releaseRequest()")
    lab.wait_until("frame.network.layers[1].layer_norm")
    expect(lab.page.locator("#busy-notice")).to_be_hidden()
    expect(notes).to_contain_text("Widen layer 2")
    lab.page.get_by_label("Add a neuron to hidden layer 2").click(click_count=2)
    lab.wait_until("frame.network.layers[2].residual")
    expect(lab.page.locator("#residual-key")).to_be_visible()
    assert "layer_norm=true&residual=true" in lab.page.evaluate("location.hash")

    lab.page.click("#open-stepper")
    lab.wait_until("frame.stepper")
    lab.page.click("#next-stage", click_count=7)
    expect(lab.page.locator("#stage")).to_contain_text("backward, layer 1")
    expect(lab.page.locator("#worked-example section:visible")).to_contain_text("mean of dn")
    lab.page.evaluate("scrollTo(0, 0)")
    assert_valid_layout(lab.page)
    assert lab.page.evaluate(FIND_PROBLEMS_SCRIPT) == []
