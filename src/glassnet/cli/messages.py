"""Messages on stderr. Separate from `output.py`, whose imports `predict` does not need."""

import sys


def print_messages(*messages: str) -> None:
    """Print to stderr, after whatever is buffered for stdout."""
    sys.stdout.flush()
    for message in messages:
        print(message, file=sys.stderr)
