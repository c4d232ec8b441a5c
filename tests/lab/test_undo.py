"""Nothing is lost: a command can be undone, and one that fails changes nothing."""

from pathlib import Path

import pytest
from lab.driver import PENGUINS_PATH, LabTab

from glassnet.lab.commands import MAX_UNDO_STEPS

STATE_KEYS = (
    "settings", "epoch", "timeline", "network", "pins", "scene",
    "drawn_points", "table_name", "model_name",
)  # fmt: skip


def get_state(lab):
    lab.send_commands()
    return {key: lab.frame[key] for key in STATE_KEYS}


@pytest.mark.parametrize(
    ("name", "arguments", "expected_notice"),
    [
        ("reset_run", {}, "Replaced the run at epoch 3"),
        ("load_minimum", {"index": 0}, "Replaced the run at epoch 3"),
        ("update_settings", {"hidden": [3]}, "Replaced the run at epoch 3"),
        ("update_settings", {"features": ["x1"]}, "Replaced the run at epoch 3"),
        ("update_settings", {"split": 0.5}, "Replaced the run at epoch 3"),
        ("update_settings", {"data": "xor"}, "Replaced the run at epoch 3"),
        ("open_link", {"settings": {"experiment": "xor"}}, "Replaced the run at epoch 3"),
        ("clear_points", {}, "timeline was cleared"),
        ("pin_run", {}, "pinned run was removed"),
        ("remove_pin", {"index": 1}, "pinned run was removed"),
        ("set_weight", {"address": [1, 1, 1], "value": 5}, ""),
    ],
)
def test_command_is_undone_and_redone(name, arguments, expected_notice):
    lab = LabTab(data="drawn", hidden=[2])
    lab.run_command("add_points", points=[[x / 9, x % 3, x % 2] for x in range(10)])
    lab.send_commands(*[["train_one_epoch", {}], ["pin_run", {}]] * 4)
    if name == "load_minimum":
        lab.run_command("find_minima")
    lab.train_epochs(3)
    before = get_state(lab)
    lab.run_command(name, **arguments)
    assert expected_notice in lab.frame["discard_notice"]
    after = get_state(lab)
    assert after != before
    lab.run_command("undo")
    assert get_state(lab) == before
    lab.run_command("redo")
    assert get_state(lab) == after


def test_training_continues_identically_after_an_undo():
    uninterrupted = LabTab()
    uninterrupted.train_epochs(4)
    lab = LabTab()
    lab.train_epochs(2)
    lab.send_commands(["update_settings", {"data": "spiral"}], ["undo", {}])
    lab.train_epochs(2)
    assert get_state(lab) == get_state(uninterrupted)


def test_run_that_an_undo_left_survives_a_new_command():
    lab = LabTab(data="xor")
    lab.train_epochs(2)
    xor_state = get_state(lab)
    lab.send_commands(["undo", {}], ["update_settings", {"data": "blobs"}], ["redo", {}])
    assert get_state(lab) == xor_state


def test_undo_history_is_bounded_but_many_small_changes_do_not_evict_a_run():
    lab = LabTab()
    lab.train_epochs(2)
    lab.send_commands(*[["update_settings", {"hidden": [size]}] for size in range(1, 50)])
    lab.send_commands(*[["undo", {}]] * MAX_UNDO_STEPS)
    assert (lab.frame["epoch"], lab.frame["undo"]) == (2, None)


@pytest.mark.parametrize("content", ["a,b,c\n", "", "a,b\n1,x\n2,x\n", "\0\1\2"])
def test_rejected_table_changes_nothing(tmp_path, content):
    lab = LabTab()
    lab.open_files(PENGUINS_PATH)
    lab.train_epochs(1)
    state = get_state(lab)
    (tmp_path / "bad.csv").write_text(content)
    assert lab.open_files(tmp_path / "bad.csv").startswith("Nothing was opened: bad.csv")
    assert get_state(lab) == state
    assert not lab.run_command("update_settings", target="species")


def test_saved_model_is_opened_whole_labeled_truly_and_closed(run_cli):
    run_cli("train penguins.csv --target species --hidden 5 --epochs 3 --no-report")
    Path("other.csv").write_text("a,b\n" + "".join(f"{i},{i % 2}\n" for i in range(20)))
    lab = LabTab()
    empty_state = get_state(lab)
    message = lab.open_files("other.csv", "penguins.glassnet")
    assert message.startswith("Nothing was opened: penguins.glassnet cannot be used with other.csv")
    assert get_state(lab) == empty_state

    lab.open_files("penguins.glassnet", "penguins.csv")
    model_state = get_state(lab)
    assert lab.frame["scores"]["origin"] == "the network in penguins.glassnet"
    lab.run_command("update_settings", data="circle")
    assert lab.frame["scores"]["origin"] == "random weights"
    lab.run_command("update_settings", data="table")
    assert get_state(lab) == model_state
    lab.run_command("update_settings", hidden=[6])
    assert lab.frame["scores"]["origin"].startswith("random weights")

    assert "so it was closed" in lab.open_files("other.csv")
    assert (lab.frame["table_name"], lab.frame["model_name"]) == ("other.csv", None)
    lab.send_commands(["undo", {}], ["undo", {}])
    assert get_state(lab) == model_state
