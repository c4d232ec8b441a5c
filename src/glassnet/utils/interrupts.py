"""Critical sections that SIGINT (Ctrl-C) cannot interrupt."""

import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# `signal.signal` also replaces a handler that a native library such as Polars has installed, and
# cannot restore it. `sigaction` can. Its structure is only copied, so its layout does not matter.
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *arguments: 0
_SignalAction = ctypes.c_uint64 * 64


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay the delivery of SIGINT until the block exits. Use it for short blocks only."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python runs signal handlers only on the main thread
        return
    pending_signals = []
    previous_action = _SignalAction()
    _sigaction(signal.SIGINT, None, previous_action)
    previous_handler = signal.signal(
        signal.SIGINT, lambda signum, frame: pending_signals.append(signum)
    )
    try:
        yield
    finally:
        try:
            signal.signal(signal.SIGINT, previous_handler or signal.SIG_DFL)
        finally:  # a signal may arrive as soon as Python's handler is back
            _sigaction(signal.SIGINT, previous_action, None)
        if pending_signals:
            signal.raise_signal(signal.SIGINT)
