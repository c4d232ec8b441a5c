"""The page's connection: its token, reloads, dropped connections and server restarts."""

import re
import socket

from browser import run_lab_server
from lab.driver import PENGUINS_PATH, LabPage
from playwright.sync_api import expect


def test_tabs_are_independent_and_a_reload_keeps_the_run(open_lab):
    first_tab = open_lab()
    second_tab = open_lab()
    second_tab.step_epochs(3)
    losses = second_tab["losses"]
    second_tab.page.reload()
    second_tab.capture_frames()
    assert first_tab["epoch"] == 0
    assert second_tab["epoch"] == 3
    assert second_tab["losses"] == losses


def test_page_reconnects_after_the_websocket_closes(open_page, server_url):
    page = open_page(server_url)
    page.add_init_script(
        "WebSocket = class extends WebSocket "
        "{ constructor(url) { super(url); window.socket = this } }"
    )
    page.reload()
    lab = LabPage(page)
    lab.step_epochs(2)
    page.evaluate("socket.close()")
    expect(page.locator("#message")).to_contain_text("Trying again")
    expect(page.locator("#message")).to_be_hidden()
    lab.step_epochs()
    assert lab["epoch"] == 3


def test_link_without_a_token_asks_for_it_and_keeps_its_settings(open_page, printed_url):
    page = open_page(f"{printed_url.split('?')[0]}#data=spiral&seed=4")
    for text in ("wrong", printed_url):
        expect(page.locator("#message")).to_contain_text("needs its token")
        page.get_by_label("Address or token").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    lab = LabPage(page)
    lab.wait_until("frame.settings.data == 'spiral' && frame.settings.seed == 4")
    assert "token" not in page.url


def test_restart_keeps_settings_and_drawing_and_names_what_was_lost(browser):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # `open_page` would fail on the console's errors about the lost connection.
    with browser.new_context() as context:
        page = context.new_page()
        with run_lab_server("--port", port) as url:
            page.goto(f"{url}#data=drawn")
            lab = LabPage(page)
            for x in (40, 120, 200):
                page.locator("#output").click(position={"x": x, "y": 60})
            lab.wait_until("frame.drawn_points.length == 3")
            drawn_points = lab["drawn_points"]
            lab.open_files(PENGUINS_PATH)
            lab.wait_until("frame.table_name")
            lab.select_setting("target", "species")
            lab.select_setting("rate", "0.03")
            page.click("#pin")
            lab.step_epochs(2)
            settings = lab["settings"]
        expect(lab.message).to_contain_text("cannot be reached")

        with run_lab_server("--port", port) as new_url:
            expect(lab.message).to_contain_text("restarted, and has a new token")
            page.goto(new_url)
            lab.capture_frames()
            expect(lab.message).to_contain_text(
                re.compile("Lost: the run at epoch 2 and 1 pinned run.*Open penguins.csv again")
            )
            assert "target=species" in page.url
            lab.open_files(PENGUINS_PATH)
            lab.wait_until("frame.table_name")
            assert lab["settings"] == settings
            assert lab["drawn_points"] == drawn_points
