"""Formatting of values for messages."""

from collections.abc import Sequence


def truncate_text(text: object, max_length: int = 40) -> str:
    """Return `str(text)` as one line of at most `max_length` characters.

    Unprintable characters become spaces, so the result contains no terminal escape sequence.
    """
    line = "".join(char if char.isprintable() else " " for char in str(text))
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def format_list(items: Sequence[object], max_items: int = 10) -> str:
    """Join the first `max_items` items with commas, each truncated; an ellipsis marks the rest."""
    text = ", ".join(map(truncate_text, items[:max_items]))
    return f"{text}, …" if len(items) > max_items else text


def format_number(value: float) -> str:
    """Format `value` with about four significant digits."""
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if abs(value) >= 0.1:
        return f"{value:#.4g}"
    return f"{value + 0.0:.3g}"  # adding 0.0 turns -0.0 into 0.0
