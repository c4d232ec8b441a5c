"""The executor for a Dask cluster. Dask recomputes the values that a dead worker held."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from time import monotonic
from typing import Any
from uuid import uuid4

import distributed

from glassnet.cluster.executor import Executor, Future
from glassnet.engine.cpu.threads import MAX_CORES
from glassnet.engine.interface import PollCallback
from glassnet.errors import InputError

_CONNECT_TIMEOUT_SECONDS = 3
_POLL_INTERVAL_SECONDS = 0.2
_NO_WORKER_TIMEOUT_SECONDS = 60


class DaskExecutor(Executor):
    """Has one slot per worker thread."""

    is_remote = True

    def __init__(self, client: Any) -> None:
        self.client = client
        self._worker_by_slot = [
            address
            for address, thread_count in sorted(client.nthreads().items())
            for _ in range(thread_count)
        ]
        self.slot_count = len(self._worker_by_slot)

    def broadcast(self, value: Any) -> Future:
        # The scheduler keeps a task; scattered data would be lost with its worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(partial(_identity, value))

    def submit(
        self, task: Callable[..., Any], *futures: Future, worker_slot: int | None = None
    ) -> Future:
        workers = None
        if worker_slot is not None:
            workers = [self._worker_by_slot[worker_slot % self.slot_count]]
        return self.client.submit(
            partial(_run_on_one_core, task),
            *futures,
            key=f"{_get_task_name(task)}-{uuid4().hex}",
            workers=workers,
            allow_other_workers=workers is not None,
        )

    def gather(self, futures: Iterable[Future], poll: PollCallback | None = None) -> list[Any]:
        futures = list(futures)
        self._wait_until("ALL_COMPLETED", futures, poll)
        return list(self.client.gather(futures))

    def wait_for_first(self, futures: list[Future]) -> int:
        return min(map(futures.index, self._wait_until("FIRST_COMPLETED", futures)))

    def reduce_tree(self, merge: Callable[[Any, Any], Any], futures: Iterable[Future]) -> Future:
        futures = list(futures)
        if len(futures) == 1:
            return futures[0]
        middle = len(futures) // 2
        left = self.reduce_tree(merge, futures[:middle])
        right = self.reduce_tree(merge, futures[middle:])
        return self.submit(merge, left, right)

    def _wait_until(
        self, condition: str, futures: list[Future], poll: PollCallback | None = None
    ) -> Any:
        """Return the completed futures; raise if the scheduler or all workers are gone."""
        deadline = monotonic() + _NO_WORKER_TIMEOUT_SECONDS
        while True:
            with suppress(TimeoutError):
                return distributed.wait(futures, _POLL_INTERVAL_SECONDS, condition).done
            if poll:
                poll()
            if self.client.status != "running":
                raise CancelledError
            if self.client.nthreads():
                deadline = monotonic() + _NO_WORKER_TIMEOUT_SECONDS
            elif monotonic() > deadline:
                raise InputError(
                    f"the cluster has had no workers for {_NO_WORKER_TIMEOUT_SECONDS} seconds"
                )


@contextmanager
def open_dask_executor(client: Any) -> Iterator[DaskExecutor]:
    """Yield an executor for a Dask client or scheduler address; cluster failures are InputError."""
    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(_connect_client(client))
        elif not isinstance(client, distributed.Client):
            raise InputError(f"client must be a Dask client or a scheduler address; got {client!r}")
        stack.enter_context(client.as_current())
        _check_workers(client)
        try:
            yield DaskExecutor(client)
        except (CancelledError, distributed.comm.CommClosedError):
            raise InputError(
                "the Dask scheduler was lost, or has cancelled the tasks; a run with "
                "checkpoints resumes when it is started again"
            ) from None
        except distributed.KilledWorker as error:
            raise InputError(f"workers died repeatedly, perhaps out of memory: {error}") from None


def _connect_client(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"no Dask scheduler answers at {address}; `dask scheduler` prints its address"
        ) from None


def _check_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, _CONNECT_TIMEOUT_SECONDS)
        worker_versions = set(client.run(version, "glassnet").values())
    except TimeoutError:
        raise InputError("the scheduler has no workers; start some with `dask worker`") from None
    except PackageNotFoundError:
        worker_versions = set()
    if worker_versions != {version("glassnet")}:
        raise InputError(f"every worker needs glassnet {version('glassnet')} installed")


def _get_task_name(task: Any) -> str:
    """Dask estimates a task's duration from earlier tasks of the same name."""
    return getattr(getattr(task, "func", task), "__name__", "task").strip("_<>")


def _run_on_one_core(task: Callable[..., Any], *values: Any) -> Any:
    """Dask already runs one task per worker thread, so more cores would oversubscribe."""
    token = MAX_CORES.set(1)
    try:
        return task(*values)
    finally:
        MAX_CORES.reset(token)


def _identity(value: Any) -> Any:
    return value
