"""A minimal WebDriver BiDi client. Playwright's own needs commands that Firefox ESR lacks."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

import pytest
from websockets.sync.client import connect

FIREFOX_PATH = shutil.which("firefox") or shutil.which("firefox-esr")
TIMEOUT_SECONDS = 60


class FirefoxPage:
    """The first tab of a Firefox session. `errors` collects its JavaScript and console errors."""

    def __init__(self, websocket):
        self.errors = []
        self._websocket = websocket
        self._command_ids = count(1)
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self._context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]

    def send_command(self, method, **parameters):
        command_id = next(self._command_ids)
        self._websocket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while True:
            message = json.loads(self._websocket.recv(TIMEOUT_SECONDS))
            if message.get("id") == command_id:
                assert message["type"] == "success", message
                return message["result"]
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])

    def send_page_command(self, method, **parameters):
        return self.send_command(method, context=self._context, **parameters)

    def evaluate(self, expression):
        """Return the value of `expression`, which must be serializable as JSON."""
        return json.loads(self._evaluate_remote(f"JSON.stringify(({expression}) ?? null)")["value"])

    def wait_until(self, condition):
        """Wait until `condition` holds in an animation frame, after the page has rendered.

        A server frame changes the state when it arrives, but moves the controls only when it is
        rendered. A click in between would miss its element.
        """
        deadline = time.monotonic() + TIMEOUT_SECONDS
        script = f"""new Promise((resolve) => requestAnimationFrame(resolve))
            .then(() => Boolean(!window.frame?.stale && ({condition})))"""
        while not self._evaluate_remote(script)["value"]:
            assert time.monotonic() < deadline, f"timed out on {condition!r}; errors: {self.errors}"

    def click(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        origin = {"type": "element", "element": self._find_element(selector)}
        self._perform_actions(
            "pointer",
            {"type": "pointerMove", "x": 0, "y": 0, "origin": origin},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        )

    def press_key(self, key):
        self._perform_actions(
            "key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}
        )

    def set_input_file(self, selector, path):
        element = self._find_element(selector)
        self.send_page_command("input.setFiles", element=element, files=[str(path)])

    def _perform_actions(self, source_type, *actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self.send_page_command("input.performActions", actions=[source])

    def _find_element(self, selector):
        return {
            "sharedId": self._evaluate_remote(f"document.querySelector({selector!r})")["sharedId"]
        }

    def _evaluate_remote(self, expression):
        target = {"context": self._context}
        response = self.send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return response["result"]


@contextmanager
def run_firefox(profile_directory):
    """Start a headless Firefox, and yield its page. Without Firefox, skip; in CI, fail."""
    if not FIREFOX_PATH:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox is not installed")
    # Without DNS, Firefox's background services connect to nothing.
    (profile_directory / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [FIREFOX_PATH, "--headless", "--no-remote", "--remote-debugging-port=0"]
    command += ["--profile", profile_directory, "about:blank"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"BiDi listening on (\S+)", line) for line in process.stderr)
            url = next(match[1] for match in matches if match)
            with connect(f"{url}/session", proxy=None, max_size=None) as websocket:
                yield FirefoxPage(websocket)
        finally:
            process.kill()
