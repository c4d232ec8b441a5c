"""The interface for running tasks, and its implementation for this process."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from glassnet.engine.interface import PollCallback

type Future = Any  # a reference to a value that stays where it was computed


class Executor:
    """Runs each task at once in this process, so a future is the value itself."""

    slot_count = 1  # tasks that can run concurrently
    is_remote = False

    def broadcast(self, value: Any) -> Future:
        """Send `value` to the workers once, for use by many tasks."""
        return value

    def submit(
        self, task: Callable[..., Any], *futures: Future, worker_slot: int | None = None
    ) -> Future:
        """Schedule `task` on the values of `futures`.

        worker_slot: tasks with the same slot, modulo `slot_count`, prefer the same worker.
        """
        return task(*futures)

    def gather(self, futures: Iterable[Future], poll: PollCallback | None = None) -> list[Any]:
        """Return the values of `futures`, calling `poll` periodically while waiting."""
        return list(futures)

    def wait_for_first(self, futures: list[Future]) -> int:
        """Return the index of the first completed future."""
        return 0

    def reduce_tree(self, merge: Callable[[Any, Any], Any], futures: Iterable[Future]) -> Future:
        """Reduce `futures` to one with the associative function `merge`, keeping their order."""
        return reduce(merge, futures)

    def run_task[Result](self, task: Callable[..., Result], *futures: Future) -> Result:
        """Run `task` on the values of `futures`, and return its result."""
        result: Result = self.gather([self.submit(task, *futures)])[0]
        return result


LOCAL_EXECUTOR = Executor()
