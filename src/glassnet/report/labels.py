"""The text of chart labels: users' names made safe, short and distinct."""

import html
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import commonprefix

from glassnet.utils.formatting import truncate_text

MAX_LABEL_LENGTH = 44
MAX_TITLE_LENGTH = 100


def escape_label(label: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Shorten user-supplied text to `max_length` characters, keeping both ends, and escape it."""
    return _escape_text(_elide_middle(_to_line(label), max_length))


def escape_labels(labels: Sequence[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Apply `escape_label` to each of `labels`, but keep different labels different."""
    texts = [_to_line(label) for label in labels]
    return [_escape_text(text) for text in _shorten_distinctly(texts, max_length)]


def wrap_label(escaped_label: str, line_length: int) -> str:
    """Break a result of `escape_label` into lines of at most `line_length` characters."""
    text = html.unescape(escaped_label.replace("<br>", " "))
    return "<br>".join(map(_escape_text, textwrap.wrap(text, line_length)))


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return a phrase such as "1 row" or "1,200 rows". `plural` is for an irregular noun."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _to_line(label: object) -> str:
    return truncate_text(label, max_length=len(str(label)))


def _elide_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    return f"{text[:head_length]}…{text[head_length + 1 - max_length :]}"


def _shorten_distinctly(texts: list[str], max_length: int) -> list[str]:
    """Elide the common prefix of long texts that start alike, and the middle of any other."""
    groups = defaultdict(set)
    for text in texts:
        groups[text[: max_length // 2]].add(text)
    shortened = []
    for text in texts:
        group = list(groups[text[: max_length // 2]])
        if len(group) > 1 and max(map(len, group)) > max_length:
            prefix = commonprefix(group)  # noqa: RUF071
            head = re.sub("(?<=.)[ _][^ _]*$", "", prefix[: max_length * 2 // 5])
            # The word in which the texts differ is kept, unless it is very long.
            word_start = max(prefix.rfind(" ") + 1, prefix.rfind("_") + 1, len(prefix) - 6)
            tail = truncate_text(text[word_start:] or prefix[-6:], max_length - len(head) - 1)
            shortened.append(f"{head}…{tail}")
        else:
            shortened.append(_elide_middle(text, max_length))
    # A label that would be ambiguous stays whole.
    counts = Counter(dict(zip(texts, shortened, strict=True)).values())
    return [
        short if counts[short] == 1 else text for short, text in zip(shortened, texts, strict=True)
    ]


def _escape_text(text: str) -> str:
    """Plotly would interpret HTML tags, %{...} templates and, in a notebook, $...$ math."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")
