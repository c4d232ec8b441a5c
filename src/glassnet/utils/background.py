"""Calls on background threads.

`ThreadPoolExecutor` refuses work once the main thread has ended, while other threads still run.
"""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any


def start_thread[Result](function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Call `function(*arguments)` on a new thread, and return the future of its result."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run_function, name="glassnet").start()
    return future
