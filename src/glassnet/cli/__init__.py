"""The `glassnet` command. Results go to stdout, messages to stderr."""

import atexit
import gc
import logging
import os
import sys

from glassnet.cli.commands import app
from glassnet.errors import DivergenceError, InputError

# Imports and compilation create many objects that stay alive, which each collection visits in vain.
_GC_THRESHOLD = 50_000


def main() -> None:
    """Run the command line. A user error exits with one message and no traceback."""
    # After each call, OpenBLAS' threads would spin on the cores that the engine needs next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # collecting Numba's objects at exit takes half a second
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    logging.getLogger("distributed.client").disabled = True  # its errors are raised as well
    try:
        app()
    except (InputError, DivergenceError) as error:
        sys.exit(f"glassnet: {error}")
    except OSError as error:
        sys.exit(f"glassnet: {error.filename or 'output'}: {error.strerror}")
