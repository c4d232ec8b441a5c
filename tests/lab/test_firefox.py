"""The lab in Firefox: the token, training, a file, the stepper, undo and the layout."""

from cases import ROOT
from lab.driver import CAPTURE_FRAMES_SCRIPT, FIND_PROBLEMS_SCRIPT, write_long_names_table
from lab.firefox import run_firefox


def check_layout(page):
    shared_checks = (ROOT / "tests/layout_checks.js").read_text("utf-8")
    for width in (390, 1280):
        viewport = {"width": width, "height": 800}
        page.send_page_command("browsingContext.setViewport", viewport=viewport)
        page.evaluate("scrollTo(0, 0), (window.frame = null), dispatchEvent(new Event('resize'))")
        page.wait_until("window.frame")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(FIND_PROBLEMS_SCRIPT) == []
        for name in ("findOverlappingLabels", "findClippedLabels"):
            assert (
                page.evaluate(f"(() => {{ {shared_checks}; return {name}(document.body) }})()")
                == []
            )


def check_formula_layout(page, selector):
    """The first two tokens of the first formula must share a line."""
    tokens = f"[...document.querySelector({selector!r}).children].slice(0, 2)"
    first, second = page.evaluate(f"{tokens}.map((token) => token.getBoundingClientRect())")
    assert first["width"] > 0 and second["left"] >= first["right"] - 1


def test_lab_works_in_firefox(printed_url, tmp_path, tmp_path_factory):
    with run_firefox(tmp_path_factory.mktemp("profile")) as page:
        url = f"{printed_url}#data=xor&rate=0.03"
        page.send_page_command("browsingContext.navigate", url=url, wait="complete")
        page.wait_until("document.querySelector('.layer')")
        page.evaluate(f"(() => {{ {CAPTURE_FRAMES_SCRIPT} }})()")
        page.wait_until("window.frame?.settings.data == 'xor'")
        assert "token" not in page.evaluate("location.href")

        page.click("#reset")
        page.press_key(" ")
        page.wait_until("frame.losses[0] < 0.2")
        page.press_key(" ")
        page.click("#pin")
        page.wait_until("frame.pins[0]?.loss_curve.at(-1)[1] < 0.3")  # Space did not press Reset
        check_layout(page)

        write_long_names_table(tmp_path / "names.csv")
        page.set_input_file("#file-input", tmp_path / "names.csv")
        page.wait_until("frame.scene.classes.length == 32")
        page.click("#open-stepper")
        page.wait_until("document.activeElement.id == 'next-stage'")
        page.click("#next-stage")
        check_layout(page)
        check_formula_layout(page, ".worked section:not([hidden]) math")

        page.click("#undo")
        page.wait_until("frame.settings.data == 'xor' && frame.pins.length == 1")
        assert page.errors == []

        style = (ROOT / "src/glassnet/report/templates/lesson.css").read_text("utf-8")
        formula = "<math><mi>z</mi><mo>=</mo><mn>1</mn></math>"
        path = tmp_path / "lesson.html"
        path.write_text(f'<style>{style}</style><main class="lesson">{formula}</main>', "utf-8")
        page.send_page_command("browsingContext.navigate", url=path.as_uri(), wait="complete")
        check_formula_layout(page, "math")
