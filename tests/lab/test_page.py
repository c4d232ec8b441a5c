"""End-to-end tests of the lab's page, in a browser."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cases import run_python
from lab.driver import LabPage
from playwright.sync_api import expect

from glassnet import load
from glassnet.lab.session import Session
from glassnet.lab.settings import Settings


def test_play_pause_step_and_reset(open_lab):
    lab = open_lab()
    initial_losses = lab["losses"]
    initial_diagram = lab.page.locator("#diagram").screenshot()
    lab.train_until("frame.losses[1] < 0.1")
    paused_epoch = lab["epoch"]
    assert lab.page.locator("#diagram").screenshot() != initial_diagram
    lab.step_epochs()
    lab.wait_until_idle()
    assert lab["epoch"] == paused_epoch + 1
    lab.page.click("#reset")
    lab.wait_until("frame.epoch == 0")
    assert lab["losses"] == initial_losses


def test_every_preset_is_drawn_and_its_training_converges(open_lab):
    lab = open_lab()
    for preset in ("xor", "blobs", "spiral", "slope", "bumps", "lecture", "curve", "drawn"):
        lab.select_dataset(preset)
        # The rest runs without the page, which would draw a frame after every 10 ms of training.
        session = Session()
        session.apply_settings(Settings().with_changes(lab["settings"]))
        initial_loss = session.run.current.losses[0]
        assert initial_loss == pytest.approx(lab["losses"][0], rel=1e-4)
        while session.run.current.losses[0] >= min(initial_loss / 4, 0.1):
            assert session.run.current.epoch < 50_000, preset
            session.train_epochs(1000)


def test_first_epoch_of_lecture_preset_matches_reference_values(open_lab):
    lab = open_lab("data=lecture")
    lab.step_epochs()
    assert 6 * lab["losses"][0] == pytest.approx(4.261671, abs=1e-5)
    assert lab["network.layers[2].weights"] == [pytest.approx([-1.270663, -0.468945], abs=1e-5)]


def test_only_architecture_changes_reset_the_run(open_lab):
    lab = open_lab()
    lab.step_epochs(2)
    weights = lab["network.layers[1].weights"]
    changes = {
        "rate": "0.1",
        "optimizer": "nesterov",
        "batch": "0",
        "activation": "gelu",
        "l1": "0.001",
        "l2": "0.01",
    }
    for name, value in changes.items():
        lab.select_setting(name, value)
    lab.page.fill("[name=noise]", "0.3")
    lab.page.fill("[name=split]", "0.9")
    lab.wait_until("frame.scene.test.targets.length == 50")
    assert lab["epoch"] == 2
    assert lab["network.layers[1].weights"] == weights

    lab.page.get_by_label("Add a hidden layer").click()
    lab.page.get_by_label("Add a neuron to hidden layer 1").click()
    lab.page.get_by_label("x₁x₂").click()
    lab.page.fill("[name=classes]", "5")
    lab.page.keyboard.press("Enter")
    lab.wait_until(
        "String(frame.network.layers.map((layer) => layer.size)) == '3,5,2,2,5' && frame.epoch == 0"
    )


def test_url_reproduces_the_run(open_lab, open_page):
    original = open_lab("data=xor&hidden=3,20&seed=7&rate=0.02&features=x1,sin2")
    original.select_setting("activation", "relu")
    duplicate = LabPage(open_page(original.page.evaluate("location.href")))
    for lab in (original, duplicate):
        lab.page.bring_to_front()
        lab.step_epochs(2)
    assert duplicate["losses"] == original["losses"]
    assert duplicate["scene.input_names"] == ["x1", "sin 2·x2"]
    duplicate.page.get_by_text("1–8").click()
    duplicate.wait_until("frame.network.layers[2].first_neuron == 8")


def test_clicked_weight_is_editable_and_becomes_a_landscape_axis(open_lab):
    lab = open_lab("hidden=1&features=x1")
    _, hidden, output = (box.bounding_box() for box in lab.page.locator(".activation-map").all())
    lab.page.mouse.click((hidden["x"] + output["x"]) / 2, output["y"] + output["height"] / 2)
    lab.wait_until("String(frame.landscape.addresses[0]) == '2,1,1'")
    lab.page.get_by_label("First weight's value").fill("-4.5")
    lab.page.keyboard.press("Enter")
    lab.wait_until("frame.network.layers[2].weights[0][0] == -4.5")
    min_cost, max_cost = lab["landscape.cost_range"]
    assert lab["landscape.values[0]"] == -4.5
    assert min_cost < lab["losses"][0] < max_cost


def test_optimizers_are_compared_on_the_shown_landscape(open_lab):
    lab = open_lab("data=lecture")
    lab.page.get_by_label("Compare optimizers").check()
    lab.wait_until("frame.landscape.optimizer_paths.length == 3")
    expect(lab.page.locator("#optimizer-legend")).to_contain_text("Levenberg-Marquardt: ")
    for path in lab["landscape.optimizer_paths"]:
        assert path["costs"][0] == pytest.approx(lab["losses"][0], rel=1e-4)
        assert path["costs"][-1] < path["costs"][0]
        for values, (low, high) in zip(path["points"], lab["landscape.axis_ranges"], strict=True):
            assert low < min(values) and max(values) < high
    lab.page.get_by_label("Compare optimizers").uncheck()
    expect(lab.page.locator("#optimizer-legend")).to_be_empty()


def test_stepper_shows_forward_and_backward_values_of_clicked_row(open_lab):
    lab = open_lab("data=lecture")
    # Click the row (0.1, 0). The y-axis spans -0.08 to 1.08.
    x_min, x_max = lab["scene.axes[0].range"]
    box = lab.page.locator("#output").bounding_box()
    lab.page.mouse.click(
        box["x"] + box["width"] * (0.1 - x_min) / (x_max - x_min),
        box["y"] + box["height"] * 1.08 / 1.16,
    )
    expect(lab.page.locator("#next-stage")).to_be_focused()
    visible_section = lab.page.locator("#worked-example section:visible")
    stage_texts = []
    for stage_number in range(1, 8):
        expect(lab.page.locator("#stage")).to_contain_text(f"{stage_number}/7")
        stage_texts.append(re.sub(r"\s", "", visible_section.text_content()))
        lab.page.keyboard.press("Enter")
    assert "0.1+2·0.1=0.3" in stage_texts[1]
    assert "3+0.1·0.57444+0.1·0.47502=3.1049" in stage_texts[2]
    assert "0.9571−0=0.9571" in stage_texts[4]
    assert "=0.023397" in stage_texts[5]

    # The update's table has a row per weight, in the order of the flat weights.
    table = [row.locator("th, td").all_inner_texts() for row in visible_section.locator("tr").all()]
    after_column = table[0].index("after")
    printed_weights = [float(row[after_column].replace("−", "-")) for row in table[1:]]
    lab.page.click("#apply-row-update")
    lab.wait_until("frame.network.layers[2].biases[0] != 3")
    weights = [
        weight
        for layer in lab["network.layers.slice(1)"]
        for bias, incoming in zip(layer["biases"], layer["weights"], strict=True)
        for weight in (bias, *incoming)
    ]
    assert weights == pytest.approx(printed_weights, rel=1e-4)
    lab.page.click("#previous-stage")
    expect(lab.page.locator("#stage")).to_contain_text("backward, layer 1")


def test_training_from_earlier_snapshot_branches_and_pins_old_timeline(open_lab):
    lab = open_lab()
    lab.step_epochs(2)
    losses_at_epoch_2 = lab["losses"]
    lab.step_epochs(3)
    lab.page.fill("#timeline", "2")
    lab.wait_until("frame.epoch == 2")
    assert lab["losses"] == losses_at_epoch_2
    assert len(lab["timeline"]) == 6
    lab.select_setting("rate", "0.1")
    lab.step_epochs()
    assert len(lab["timeline"]) == 4
    expect(lab.page.locator("#pins")).to_contain_text("before the branch; rate 0.003")


def test_pin_run_load_minimum_and_remove_pin(open_lab):
    lab = open_lab("data=lecture")
    initial_losses = lab["losses"]
    lab.step_epochs(3)
    lab.page.click("#pin")
    lab.wait_until("frame.pins.length == 1 && frame.epoch == 0")
    assert lab["losses"] == initial_losses
    assert len(lab["pins[0].loss_curve"]) == 4
    lab.page.click("#find-minima")
    lab.page.locator("#minima button").first.click()
    lab.wait_until("frame.losses[0] < 0.05")
    lab.page.locator("#pins button").click()
    lab.wait_until("frame.pins.length == 0")


def test_points_are_added_by_mouse_and_keyboard_and_cleared(open_lab):
    lab = open_lab("data=drawn")
    placeholder_points = lab["scene.train"]
    lab.page.select_option("#draw-class", "1")
    lab.page.locator("#output").click(position={"x": 230, "y": 30})
    for key in ["ArrowLeft", "Enter", "ArrowLeft", "Enter"]:
        lab.page.keyboard.press(key)
    lab.wait_until("frame.scene.train.targets.length == 3")
    xs, ys = lab["scene.train.coordinates"]
    assert lab["scene.train.targets"] == [1, 1, 1]
    assert xs[0] > 1 and ys[0] > 1
    assert xs[1:] == [-0.25, -0.5]
    lab.page.click("#clear-points")
    lab.wait_until("frame.scene.train.targets.length == 2")
    assert lab["scene.train"] == placeholder_points


def test_downloaded_script_model_and_report_match_the_run(open_lab, run_cli, open_page):
    lab = open_lab("features=x1,x2,x1x2,sin1&noise=0.4")
    lab.train_until("frame.epoch > 50")
    lab.select_setting("l1", "0.001")
    lab.select_setting("optimizer", "momentum")
    lab.page.get_by_label("Second weight's value").fill("1.5")
    lab.page.keyboard.press("Enter")
    lab.page.click("#open-stepper")
    lab.wait_until("frame.stepper")
    lab.page.click("#next-stage", click_count=12)  # past the last stage, which is the update
    lab.page.click("#apply-row-update")
    lab.step_epochs(2)

    model_path = lab.download_file("Download model")
    script_output = run_python(lab.download_file("Download script")).stdout
    replayed_weights = json.loads(script_output.split("weights")[1])
    assert replayed_weights == load(model_path).ensembles[0].weights[0].tolist()

    x1, x2 = lab["scene.test.coordinates"]
    pl.DataFrame({"x1": x1, "x2": x2}).write_csv("test.csv")
    probabilities = run_cli(f"predict {model_path} test.csv").table.drop("prediction").to_numpy()
    labels = lab["scene.test.targets"]
    log_loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert log_loss == pytest.approx(lab["losses"][1], rel=1e-3)

    report_page = open_page(lab.download_file("Download report").resolve().as_uri())
    expect(report_page.locator("main")).to_contain_text("Scores on 150 held-out rows")
    expect(report_page.locator("main")).to_contain_text(
        "on the test rows of the circle dataset. It was not trained on these rows."
    )


def test_diagnosis_reports_underfitting_and_divergence(open_lab):
    lab = open_lab("hidden=")
    lab.train_until("frame.diagnosis?.findings.length")
    expect(lab.page.locator("#diagnosis")).to_contain_text("Underfitting")
    for name, value in {"optimizer": "sgd", "rate": "0.3", "l2": "10"}.items():
        lab.select_setting(name, value)
    lab.page.click("#play")
    expect(lab.page.locator("#message")).to_contain_text("diverged in epoch")
    expect(lab.page.locator("#diagnosis")).to_contain_text("Divergence")
    expect(lab.page.locator("#play")).to_contain_text("Play")
    lab.select_setting("l2", "0")
    lab.page.click("#reset")
    lab.wait_until("frame.epoch == 0")
    lab.step_epochs()


def test_exceeding_a_limit_shows_a_message_and_keeps_the_run(open_lab):
    lab = open_lab("hidden=256,256,256,256")
    lab.step_epochs()
    lab.page.get_by_label("Add a hidden layer").click()
    expect(lab.page.locator("#message")).to_contain_text("limit is 200,000")
    with Path("big.csv").open("wb") as file:
        file.truncate(50_000_001)
    lab.page.set_input_files("#file-input", "big.csv")
    expect(lab.page.locator("#message")).to_contain_text("up to 50 MB")
    lab.select_setting("batch", "1")  # makes an epoch span several time slices
    lab.train_until("frame.epoch > 1")


def test_space_plays_and_pauses_whichever_button_has_the_focus(open_lab):
    lab = open_lab()
    lab.page.click("#reset")
    lab.page.keyboard.press("Space")
    lab.wait_until("frame.epoch > 2")
    lab.page.keyboard.press("Space")
    expect(lab.page.locator("#play")).to_contain_text("Play")
    lab.wait_until("frame.epoch > 2")  # Space did not also press Reset


def test_one_undo_reverts_a_whole_drag_of_a_slider(open_lab):
    lab = open_lab()
    lab.step_epochs(3)
    losses = lab["losses"]
    box = lab.page.locator("[name=split]").bounding_box()
    y = box["y"] + box["height"] / 2
    lab.page.mouse.move(box["x"] + 0.65 * box["width"], y)
    lab.page.mouse.down()
    for fraction, max_split in [(0.45, 0.6), (0, 0.1)]:
        lab.page.mouse.move(box["x"] + fraction * box["width"], y)
        lab.wait_until(f"frame.settings.split <= {max_split}")
    lab.page.mouse.up()
    expect(lab.page.locator("#discard-notice")).to_contain_text("Replaced the run at epoch 3")
    lab.page.keyboard.press("Control+z")
    lab.wait_until("frame.epoch == 3")
    assert lab["losses"] == losses
    expect(lab.page.locator("[name=split]")).to_have_value("0.7")
    lab.page.click("#redo")
    lab.wait_until("frame.settings.split == 0.1")
