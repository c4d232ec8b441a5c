"""Opening files and links on the page."""

from pathlib import Path

import numpy as np
import polars as pl
from lab.driver import PENGUINS_PATH, LabPage
from playwright.sync_api import expect

from glassnet import load


def test_dropped_table_is_validated_escaped_and_trainable(open_lab):
    lab = open_lab()
    lab.drop_file("bad.csv", "a,a\n1,2\n")
    expect(lab.message).to_contain_text("bad.csv")
    lab.step_epochs()
    expect(lab.message).to_be_hidden()
    lab.drop_file("birds.csv", PENGUINS_PATH.read_text("utf-8").replace("Gentoo", "<img src=x>"))
    lab.wait_until("frame.settings.data == 'table'")
    lab.select_setting("target", "species")
    lab.page.get_by_label("Column on the y-axis").select_option(label="island")
    lab.wait_until("frame.scene.plotted_columns[1] == 0")
    lab.train_until("frame.losses[0] < 0.05")
    expect(lab.page.locator("#legend")).to_contain_text("<img src=x>")
    assert load(lab.download_file("Download model")).predict(PENGUINS_PATH)[0] == "Adelie"


def test_saved_model_opens_as_first_network_of_primary_ensemble(open_lab, run_cli):
    run_cli("train penguins.csv --target body_mass_g --no-report")
    lab = open_lab()
    Path("cut.glassnet").write_bytes(Path("penguins.glassnet").read_bytes()[:5000])
    lab.open_files("cut.glassnet", "penguins.csv")
    expect(lab.message).to_contain_text("Nothing was opened: cut.glassnet")
    assert lab["table_name"] is None
    lab.open_files("penguins.glassnet")
    expect(lab.message).to_contain_text("Now open its table")
    lab.open_files("penguins.csv")
    lab.wait_until("String(frame.settings.hidden) == '64,64'")

    expected_model = load("penguins.glassnet")
    primary_ensemble = max(expected_model.ensembles, key=lambda ensemble: ensemble.blend_weight)
    primary_ensemble.weights = primary_ensemble.weights[:1]
    primary_ensemble.blend_weight = 1.0
    expected_model.ensembles = [primary_ensemble]
    downloaded_model = load(lab.download_file("Download model"))
    rows = pl.read_csv(PENGUINS_PATH, null_values="NA").drop_nulls()
    np.testing.assert_allclose(
        downloaded_model.predict(rows), expected_model.predict(rows), rtol=1e-4
    )
    lab.step_epochs()
    expect(lab.page.locator("#provenance")).to_contain_text("networks in penguins.glassnet")
    expect(lab.page.get_by_label("x₁x₂")).to_be_disabled()
    expect(lab.page.locator("[name=split]")).to_be_disabled()
    lab.page.get_by_label("Close the model").click()
    expect(lab.page.locator("#provenance")).to_contain_text("started from random weights.")


def test_rejected_file_is_tried_again_with_the_control_that_the_error_names(open_lab):
    lab = open_lab()
    lab.drop_file("plain.csv", "".join(f"{index},{index % 7},{index % 2}\n" for index in range(30)))
    expect(lab.message).to_contain_text("Specify “Header”: no")
    expect(lab.page.get_by_label("Header")).to_be_in_viewport()
    lab.page.get_by_label("Header").select_option("no")
    lab.wait_until("frame.settings.target == 'column_3' && frame.settings.header == 'no'")
    expect(lab.message).to_be_hidden()


def test_link_to_a_table_keeps_its_settings_until_the_file_is_opened(open_lab, open_page):
    original = open_lab("data=table&target=sex&hidden=5&rate=0.03&split=0.5&seed=3")
    expect(original.message).to_contain_text("table with the column sex")
    assert "target=sex" in original.page.url
    original.open_files(PENGUINS_PATH)
    original.wait_until("frame.settings.data == 'table'")
    assert [original[f"settings.{name}"] for name in ("target", "hidden", "rate")] == [
        "sex",
        [5],
        0.03,
    ]

    duplicate = LabPage(open_page(original.page.url))
    duplicate.open_files(PENGUINS_PATH)
    duplicate.wait_until("frame.settings.data == 'table'")
    assert duplicate["losses"] == original["losses"]
    duplicate.select_dataset("circle")
    assert "sex" not in duplicate.page.url
