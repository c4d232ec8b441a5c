"""The page is usable from a phone to a wide screen, with long names and many classes."""

from lab.driver import FIND_PROBLEMS_SCRIPT, write_long_names_table
from layout_checks import assert_valid_layout
from playwright.sync_api import expect

WIDTHS = (390, 768, 1024, 1440, 2560)


def check_widths(lab, widths=WIDTHS):
    for width in widths:
        lab.page.set_viewport_size({"width": width, "height": 800})
        lab.page.evaluate("scrollTo(0, 0); window.frame = null; dispatchEvent(new Event('resize'))")
        lab.wait_until("true")
        assert_valid_layout(lab.page)
        assert lab.page.evaluate(FIND_PROBLEMS_SCRIPT) == [], width


def test_deepest_network_with_experiment_and_galleries(open_lab):
    lab = open_lab(
        "experiment=vanishing-gradients&hidden=8,8,12,8,8,8,8,2&classes=8"
        "&layer_norm=true&residual=true"
    )
    lab.step_epochs()
    lab.page.click("#pin")
    lab.page.click("#open-stepper")
    expect(lab.page.locator("#next-stage")).to_be_focused()
    lab.page.click("#next-stage", click_count=2)
    check_widths(lab)


def test_long_names_and_32_classes(open_lab):
    filename = "Показания счётчиков электроэнергии за две тысячи двадцать шестой год.csv"
    lab = open_lab()
    write_long_names_table(filename)
    lab.open_files(filename)
    lab.wait_until("frame.scene.classes.length == 32")
    check_widths(lab)
    expect(lab.page.locator("#legend span")).to_have_count(33)  # and the marker of test rows

    lab.page.get_by_label("Column on the x-axis").select_option(label="Административный округ")
    lab.page.click("#open-stepper")
    expect(lab.page.locator("#next-stage")).to_be_focused()
    expect(lab.page.locator("#output ~ .x-title")).to_contain_text("10 most frequent of 12")
    lab.drop_file("empty.csv", "")
    expect(lab.message).to_contain_text("Nothing was opened")
    for click_count in (1, 10):  # the first layer's sums, and the table of updates
        lab.page.click("#next-stage", click_count=click_count)
        check_widths(lab, (390, 1024))


def test_output_and_loss_are_on_the_first_screen(open_lab):
    lab = open_lab("data=spiral&hidden=8,8,8,8,8,8")
    for width, height in [(390, 844), (1024, 768), (1280, 720)]:
        lab.page.set_viewport_size({"width": width, "height": height})
        for selector in ("#play", "#output", "#losses"):
            expect(lab.page.locator(selector)).to_be_in_viewport(ratio=0.99)


def test_every_preset_has_its_own_thumbnail(open_lab):
    images = open_lab().page.eval_on_selector_all(
        "#dataset-picker canvas", "(canvases) => canvases.map((canvas) => canvas.toDataURL())"
    )
    assert len(set(images)) == 8
