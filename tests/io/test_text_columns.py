"""Which columns are free text, and how their cells are read."""

import numpy as np
import pytest
from table_files import format_csv, get_values, read_content

from glassnet.errors import InputError

ROW_COUNT = 120
LATIN = "abcdefghijklmnopqrstuvwxyz"
CHINESE = "".join(map(chr, range(0x4E00, 0x4F00)))
DIGITS = "0123456789"


def create_cells(template, alphabet=LATIN, length=5, convert=str):
    """Return cells in which each {} of `template` is a random string."""
    rng = np.random.default_rng(0)
    shape = (ROW_COUNT, template.count("{}"), length)
    return [
        template.format(*(convert("".join(word)) for word in words))
        for words in rng.choice(list(alphabet), shape)
    ]


def read_column(cells, **arguments):
    return read_content(format_csv(x=cells, size=range(0, 3 * len(cells), 3)), **arguments)


TEXTS = {
    "sentence": create_cells("The {} was {} and {}."),
    "headline": create_cells("{} {} {} {} {} {} {} {}", convert=str.title),
    "upper case": create_cells("{} {} {} {} {} {} {} {}", convert=str.upper),
    "Russian": create_cells("{} {} {} {}", "абвгдежзиклмн"),
    "Arabic": create_cells("{} {} {} {}", "ابتثجحخدذرزس"),
    "Hindi": create_cells("क{} ख{} ग{} घ{}", "कखगािीुे"),
    "Korean": create_cells("{} {} {} {}", "가나다라마바사아", 3),
    "Chinese": create_cells("{}", CHINESE, 10),
    "Japanese": create_cells("{}は{}です", CHINESE + "あいうえおカキクケコ", 3),
    "Thai": create_cells("{}", "กขคงจฉชซาิีุ", 30),
    "each three times": create_cells("the {} was {}")[:40] * 3,
}
IDENTIFIERS = {
    "name": create_cells("{}, Mr. {} {}", convert=str.title),
    "lower-case name": create_cells("{} {}"),
    "Chinese name": create_cells("{}", CHINESE, 3),
    "Thai name": create_cells("{} {}", "กขคงจฉชซาิีุ", 8),
    "e-mail address": create_cells("{}.{}@{}.example.com"),
    "street address": create_cells("12 {} Street, New {}, NY 10001", convert=str.title),
    "URL": create_cells("https://example.com/{}/{}/{}?{}={}"),
    "UUID": create_cells("{}-{}-{}-{}-{}", DIGITS + "abcdef"),
    "IBAN": create_cells("DE89 {} {} {} {} {}", DIGITS, 4),
}


@pytest.mark.parametrize("cells", TEXTS.values(), ids=TEXTS)
def test_free_text_is_detected_in_any_script(cells):
    table = read_column(cells)
    assert table.columns[0].column_type == "text"
    assert get_values(table, "x") == cells


@pytest.mark.parametrize("cells", IDENTIFIERS.values(), ids=IDENTIFIERS)
def test_identifiers_are_excluded_unless_named_as_text(cells):
    assert read_column(cells).excluded_columns == {"x": "an identifier"}
    assert read_column(cells, column_types={"x": "text"}).columns[0].column_type == "text"


def test_repeated_sentences_are_categories():
    assert read_column(TEXTS["sentence"][:6] * 20).columns[0].column_type == "category"


def test_only_feature_column_can_be_text():
    (column,) = read_content(format_csv(x=TEXTS["sentence"])).columns
    assert column.column_type == "text"


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [None, None, "none"]), ({"missing": "none"}, [None, "N/A", None])],
)
def test_blank_cells_and_markers_are_missing(options, expected):
    table = read_column(["  ", "N/A", "none", *TEXTS["sentence"]], **options)
    assert get_values(table, "x")[:3] == expected


def test_target_cannot_be_text():
    with pytest.raises(InputError, match="--text conflicts with the target y"):
        read_column(TEXTS["sentence"], column_types={"y": "text"})
