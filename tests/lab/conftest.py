"""Fixtures of the lab's browser tests, which share one server."""

import pytest
from browser import run_lab_server
from lab.driver import LabPage


@pytest.fixture(scope="session")
def printed_url():
    """The address that the server prints, which includes its token."""
    with run_lab_server() as url:
        yield url


@pytest.fixture
def server_url(printed_url, open_page, browser):
    """The address without the token. The pages of `open_page` have the cookie."""
    browser.contexts[-1].request.get(printed_url)
    return printed_url.split("?")[0]


@pytest.fixture
def open_lab(open_page, server_url, tmp_path, monkeypatch):
    """Provide a function that opens the lab with a URL fragment, and returns its `LabPage`."""
    monkeypatch.chdir(tmp_path)
    return lambda fragment="": LabPage(open_page(f"{server_url}#{fragment}"))
