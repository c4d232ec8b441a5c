"""The report, in a browser."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from browser import require_chromium
from layout_checks import VIEWPORT_WIDTHS, assert_valid_layout
from PIL import Image
from report.figures import (
    read_forward_formulas,
    read_trace_array,
    render_all_figures,
    wait_for_layout,
    wait_for_plot,
)
from report.models import create_long_name_table, train_lecture_network

from glassnet import SGD, Network, inspect, load
from glassnet.report.toy_datasets import LECTURE_DATA, LECTURE_INITIAL_WEIGHTS


def test_train_writes_a_report_that_escapes_user_text(open_page, run_cli):
    class_name = "<img src=x onerror=alert(1)>"
    column_name = "</script><b>len</b> $x$"
    table = pl.read_csv("penguins.csv")
    table = table.with_columns(pl.col("species").replace({"Gentoo": class_name}))
    table.rename({"bill_length_mm": column_name, "species": "<i>kind"}).write_csv("table.csv")
    stdout = run_cli("train table.csv --target <i>kind").stdout
    page = open_page(Path("table.html").resolve().as_uri())
    render_all_figures(page)

    assert page.locator("h1").inner_text() == "Predicting <i>kind"
    assert not page.locator("main img, main script").count()
    text = page.locator("main").text_content()
    assert text.count(class_name) > 2
    assert text.count(column_name) > 3
    assert_valid_layout(page)
    assert all("Computed with" in text for text in page.locator(".provenance").all_inner_texts())
    assert "one of the ensemble's 24 networks" in text
    log_loss = re.search(r"log loss +(\S+)", stdout)[1]
    assert log_loss in page.locator(".scores").inner_text()
    for (bias, *terms, omitted_sum, z), _ in read_forward_formulas(page):
        assert bias + np.dot(terms[::2], terms[1::2]) + omitted_sum == pytest.approx(z, abs=5e-3)


def test_report_command_renders_a_regression_with_three_hidden_units(open_page, run_cli):
    run_cli("train penguins.csv --target body_mass_g --hidden 3 --no-report")
    assert not Path("penguins.html").exists()
    run_cli("report penguins.glassnet penguins.csv")
    page = open_page(Path("penguins-on-penguins.html").resolve().as_uri())
    page.set_viewport_size({"width": 390, "height": 800})
    wait_for_layout(page)
    assert_valid_layout(page)
    assert "match the model's training rows" in page.locator("main").inner_text()

    model = load("penguins.glassnet")
    inspection = inspect(model, "penguins.csv")
    row_index = int(inspection.rows[inspection.worked().numbers.row])
    (expected,) = model.predict(pl.read_csv("penguins.csv")[row_index])
    displayed = re.search(r"= ([\d.]+); the truth", page.locator(".prediction").inner_text())[1]
    assert float(displayed) == pytest.approx(expected, rel=1e-4)


def test_slider_selects_the_landscape_of_an_epoch_and_playback_keeps_the_axes(open_page, tmp_path):
    inspect(train_lecture_network(), *LECTURE_DATA).report(tmp_path / "report.html")
    page = open_page((tmp_path / "report.html").as_uri())
    figure = page.locator("figure", has_text="The cost over w1_")
    names = re.findall(r"w(\d)_(\d)(\d)", figure.locator("h3").inner_text())
    first, second = (tuple(map(int, name)) for name in names)
    wait_for_plot(page, figure)
    figure.get_by_role("button", name="linear").click()
    plot = wait_for_plot(page, figure)
    final_x = read_trace_array(plot, 2, "x")[0]
    figure.get_by_role("slider").click()  # at its center
    has_moved = "([plot, x]) => plot._fullData[2].x[0] !== x"
    page.wait_for_function(has_moved, arg=[plot.element_handle(), final_x])
    epoch = int(figure.locator("output").inner_text().removeprefix("epoch "))
    assert 0 < epoch < 300

    # Trace 0 is the contour map, and trace 2 the marker at the current weights.
    network = train_lecture_network(epochs=epoch)
    assert read_trace_array(plot, 2, "x") == pytest.approx([network[first]])
    x, y, z = (read_trace_array(plot, 0, key) for key in "xyz")
    for row, column in [(0, 0), (3, 20), (30, 11)]:
        network[first] = x[column]
        network[second] = y[row]
        assert z[row][column] == pytest.approx(network.loss(*LECTURE_DATA), rel=1e-6)

    read_ranges = """(plot) =>
        [plot._fullLayout.xaxis.range, plot._fullLayout.yaxis.range, plot._fullData[0].zmax]"""
    initial_ranges = plot.evaluate(read_ranges)
    figure.get_by_role("button", name="Play").click()
    has_advanced = "([output, epoch]) => Number(output.value.split(' ')[1]) > epoch"
    page.wait_for_function(has_advanced, arg=[figure.locator("output").element_handle(), epoch])
    figure.get_by_role("button", name="Pause").click()
    assert plot.evaluate(read_ranges) == initial_ranges

    with page.expect_download() as download:
        plot.hover()
        plot.locator(".modebar-btn").click()
    with Image.open(download.value.path()) as image:
        assert image.width == 1100


def test_report_with_long_names_and_32_classes_fits_every_width(open_page, run_cli):
    table, target_name = create_long_name_table(class_count=32)
    table.write_csv("table.csv")
    run_cli("train table.csv --hidden 12,9 --target", target_name)
    page = open_page(Path("table.html").resolve().as_uri())
    for width in VIEWPORT_WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        wait_for_layout(page)
        page.locator("details").evaluate_all("(all) => all.forEach((item) => item.open = true)")
        assert_valid_layout(page)
        matrix = page.locator("figure", has_text="Confusion matrix")
        assert len(set(matrix.locator(".ytick text").all_text_contents())) == 32
        assert matrix.locator(".nsewdrag").bounding_box()["width"] > 0.4 * width


def test_save_gif_writes_one_frame_per_epoch(tmp_path):
    require_chromium()
    network = Network.of_sizes([1, 2, 1], "sigmoid", "sigmoid", weights=LECTURE_INITIAL_WEIGHTS)
    network.train(*LECTURE_DATA, epochs=3, optimizer=SGD(3))
    inspect(network, *LECTURE_DATA).hidden_space().save_gif(tmp_path / "space.gif")
    with Image.open(tmp_path / "space.gif") as gif:
        assert gif.n_frames == 4
        first_frame = np.array(gif.convert("L"), float)
        gif.seek(3)
        last_frame = np.array(gif.convert("L"), float)
    assert np.abs(last_frame - first_frame).mean() > 1
