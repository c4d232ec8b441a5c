"""Fixtures for browser tests, which use Chrome or Chromium from the PATH."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_PATH = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


def require_chromium():
    """Skip the test if Chromium is not installed. In CI, fail it instead."""
    if CHROMIUM_PATH:
        return
    if os.environ.get("CI"):
        pytest.fail("Chromium is not installed")
    pytest.skip("Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    require_chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def open_page(browser):
    """Provide a function that opens a URL in a new page.

    The test fails on a JavaScript error, a console error, or a request outside that URL.
    """
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    errors = []

    def open_url(url):
        allowed_prefixes = (url.split("#")[0], "data:", "blob:")

        def record_console_error(message):
            if message.type == "error":
                errors.append(message.text)

        def record_external_request(request):
            if not request.url.startswith(allowed_prefixes):
                errors.append(request.url)

        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", record_console_error)
        page.on("request", record_external_request)
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert not errors


@contextmanager
def run_lab_server(*arguments):
    """Run `glassnet lab` with `arguments` in a subprocess, and yield its URL."""
    command = [sys.executable, "-c", "from glassnet.cli import main; main()", "lab", "--no-browser"]
    command += map(str, arguments)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.kill()
