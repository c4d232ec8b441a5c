"""Drivers of the lab: through its page in Chromium, and through its commands without a server."""

import json
import time
from pathlib import Path

import numpy as np
import polars as pl
from cases import ROOT
from playwright.sync_api import expect

from glassnet.lab.tabs import TabRegistry
from glassnet.lab.uploads import UploadedFile

PENGUINS_PATH = ROOT / "examples/data/penguins.csv"
FIND_PROBLEMS_SCRIPT = f"({Path(__file__).with_name('find_problems.js').read_text('utf-8')})()"
# The resize event makes the page render its current frame again.
CAPTURE_FRAMES_SCRIPT = (
    "document.addEventListener('framerendered', (event) => (window.frame = event.detail)); "
    "dispatchEvent(new Event('resize'))"
)

expect.set_options(timeout=20_000)


def write_long_names_table(path):
    """Write a table with long and Cyrillic names, a categorical column and 32 classes."""
    rng = np.random.default_rng(0)
    labels = np.arange(320) % 32
    regions = [f"Электроэнергетический округ Северо-Запада № {index}" for index in range(12)]
    columns = {
        "Среднегодовая температура воздуха на высоте двух метров, °C": labels
        + rng.normal(size=320),
        "average_monthly_household_electricity_consumption_kwh": rng.uniform(0, 4e6, 320),
        "Административный округ": rng.choice(regions, 320),
        "Категория потребителя": [f"Сельскохозяйственное предприятие {label}" for label in labels],
    }
    pl.DataFrame(columns).write_csv(path)


class LabPage:
    """Drives a page. JavaScript conditions see the last rendered frame as `frame`."""

    def __init__(self, page):
        self.page = page
        self.message = page.locator("#message")
        self.capture_frames()

    def capture_frames(self):
        expect(self.page.locator("#layer-count")).to_contain_text("hidden")
        self.page.evaluate(CAPTURE_FRAMES_SCRIPT)
        self.wait_until("true")

    def wait_until(self, condition, timeout_seconds=30):
        deadline = time.monotonic() + timeout_seconds
        script = f"""new Promise((resolve) => requestAnimationFrame(
            () => resolve(Boolean(window.frame && !frame.stale && ({condition})))))"""
        while not self.page.evaluate(script):
            assert time.monotonic() < deadline, (
                f"timed out on {condition!r}; the page's message is {self.message.text_content()!r}"
            )

    def wait_until_idle(self):
        """Wait until every request is answered, which at full speed implies a pause."""
        self.page.evaluate(
            "import('./js/app.js').then((app) => (window.connection = app.connection))"
        )
        self.wait_until("connection.isIdle")

    def __getitem__(self, property_path):
        return self.page.evaluate(f"frame.{property_path}")

    def select_setting(self, name, value):
        self.page.select_option(f"[name={name}]", value)
        self.wait_until(f"String(frame.settings.{name}) == {json.dumps(value)}")

    def select_dataset(self, name):
        self.page.click(f"[name=data][value={name}]")
        self.wait_until(f"frame.settings.data == '{name}'")

    def step_epochs(self, count=1):
        expected_epoch = self["epoch"] + count
        for _ in range(count):
            self.page.click("#step")
        self.wait_until(f"frame.epoch == {expected_epoch}")

    def train_until(self, condition):
        self.page.select_option("#speed", "0")
        self.page.click("#play")
        self.wait_until(condition)
        self.page.click("#play")
        self.wait_until_idle()

    def open_files(self, *paths):
        self.page.set_input_files("#file-input", paths)

    def download_file(self, link_text):
        with self.page.expect_download() as download_info:
            self.page.get_by_text(link_text, exact=True).click()
        path = Path(download_info.value.suggested_filename)
        download_info.value.save_as(path)
        return path

    def drop_file(self, filename, content):
        script = """([filename, content]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([content], filename));
            return dataTransfer;
        }"""
        data_transfer = self.page.evaluate_handle(script, [filename, content])
        self.page.dispatch_event("main", "drop", {"dataTransfer": data_transfer})


class LabTab:
    """Sends the requests of a page to a tab. `frame` accumulates the responses, as on the page."""

    def __init__(self, **settings):
        self.tab = TabRegistry([], {}).open_tab("")
        self.frame = {}
        self.run_command("update_settings", **settings)

    @property
    def session(self):
        return self.tab.copy_executor().session

    def run_command(self, name, /, **arguments):
        return self.send_commands([name, arguments])

    def send_commands(self, *commands):
        """Send `commands` in one request, and return the text of the response's messages."""
        request = json.dumps({"commands": commands, "view": {}})
        self.frame |= json.loads(self.tab.handle_request(request))
        return " ".join(message["text"] for message in self.frame["messages"])

    def train_epochs(self, count):
        return self.send_commands(*[["train_one_epoch", {}]] * count)

    def open_files(self, *paths, **reading):
        """Return the text of the message."""
        message = self.tab.open_files(
            [UploadedFile.from_path(Path(path)) for path in paths], reading
        )
        self.send_commands()
        return message.text
