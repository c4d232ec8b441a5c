"""Assertions on the layout of a rendered page, for Playwright tests.

A label is one line of visible text, in HTML or SVG. Text on a canvas, as in 3D plots, is not seen.
`root` is a page, or a locator that limits the check to one element.
"""

from pathlib import Path

VIEWPORT_WIDTHS = (390, 768, 1440)

_SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")


def assert_no_overlapping_labels(root):
    """Assert that no two labels under `root` overlap."""
    overlaps = _run_check(root, "findOverlappingLabels")
    assert not overlaps, f"overlapping labels: {overlaps}"


def assert_no_clipped_labels(root):
    """Assert that no label under `root` is cut off by an ancestor that cannot be scrolled."""
    clipped = _run_check(root, "findClippedLabels")
    assert not clipped, f"clipped labels: {clipped}"


def assert_no_horizontal_scroll(page):
    """Assert that the document is no wider than the viewport."""
    overflow = page.evaluate(
        "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    )
    assert overflow <= 0, f"the page is {overflow} px wider than the viewport"


def assert_valid_layout(page):
    """Apply all three assertions to the whole `page`."""
    assert_no_horizontal_scroll(page)
    assert_no_clipped_labels(page)
    assert_no_overlapping_labels(page)


def _run_check(root, function_name):
    element = root.locator("body") if hasattr(root, "goto") else root
    return element.evaluate(f"(root) => {{ {_SCRIPT}; return {function_name}(root); }}")
