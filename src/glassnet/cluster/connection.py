"""Chooses the executor. Dask is imported only when a cluster is used."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from glassnet.cluster.executor import LOCAL_EXECUTOR, Executor
from glassnet.errors import InputError


def get_current_client() -> Any:
    """Return Dask's default client, or None."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()


@contextmanager
def connect_executor(client: Any, required: bool = False) -> Iterator[Executor]:
    """Yield the executor for `client`.

    client: a Dask client, a scheduler address, or None for this process.
    required: if `client` is None, use Dask's default client instead of this process.
    """
    if client is None and not required:
        yield LOCAL_EXECUTOR
        return
    client = client or get_current_client()
    if client is None:
        raise InputError("Dask's arrays and frames need a client: distributed.Client()")
    try:
        from glassnet.cluster.scheduler import open_dask_executor
    except ImportError:
        raise InputError("a cluster needs Dask: install glassnet's cluster extra") from None
    with open_dask_executor(client) as executor:
        yield executor
