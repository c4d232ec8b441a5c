"""A Dask cluster of one thread in the test's process, which starts in a fraction of a second."""

import pytest
from distributed import Client


@pytest.fixture(scope="module")
def client():
    # Without a dashboard address the scheduler binds port 8787, which another test may hold.
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, **options) as connected:
        yield connected
