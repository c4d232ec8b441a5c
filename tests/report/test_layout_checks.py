"""The layout assertions fail on each defect that they exist to find."""

import pytest
from layout_checks import assert_valid_layout

_ROTATED = '<text transform="translate({}, 20) rotate(45)">a long rotated label</text>'
_CLIP_PATH = '<clipPath id="c"><rect width="30" height="99"/></clipPath>'
MARKUP_BY_DEFECT = {
    "overlapping": [
        '<svg><text y="20">first</text><text x="10" y="24">second</text></svg>',
        f"<svg>{_ROTATED.format(20)}{_ROTATED.format(25)}</svg>",
        '<p>first</p><p style="margin-top: -30px">second</p>',
    ],
    "clipped": [
        '<svg width="40"><text y="20">a long label</text></svg>',
        f'<svg>{_CLIP_PATH}<g clip-path="url(#c)"><text y="20">a long label</text></g></svg>',
        '<p style="width: 30px; overflow: hidden">unbreakable</p>',
    ],
    "wider than the viewport": ['<p style="width: 2000px">wide</p>'],
}


def test_assertions_detect_each_defect_and_accept_rotated_neighbors(open_page):
    page = open_page("data:text/html,")
    for message, cases in MARKUP_BY_DEFECT.items():
        for markup in cases:
            page.set_content(f"<!doctype html>{markup}")
            with pytest.raises(AssertionError, match=message):
                assert_valid_layout(page)
    page.set_content(f"<!doctype html><svg>{_ROTATED.format(20)}{_ROTATED.format(50)}</svg>")
    assert_valid_layout(page)
