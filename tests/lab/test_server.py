"""The lab's server, in a subprocess: its request validation and the life cycle of a tab."""

import http.client
import json
import os
import socket
import sys
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from browser import run_lab_server
from lab.driver import PENGUINS_PATH
from starlette.requests import HTTPConnection
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from glassnet.lab.access import TokenGuard

TOKEN = "a token of the test"


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    # Make Python's MIME database map .js to text/plain, as a Windows registry can.
    directory = tmp_path_factory.mktemp("site")
    (directory / "sitecustomize.py").write_text(
        "import mimetypes; mimetypes.add_type('text/plain', '.js')"
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        monkeypatch.setenv("GLASSNET_LAB_TOKEN", TOKEN)
        with run_lab_server(PENGUINS_PATH) as url:
            yield urlsplit(url).netloc


def log_in(host, headers=None):
    """Return the cookie's header."""
    response = send_request(host, "GET", f"/?{urlencode({'token': TOKEN})}", headers)
    return {"Cookie": response.headers["set-cookie"].split(";")[0]}


def send_request(host, method, path, headers=None):
    with closing(http.client.HTTPConnection(host, timeout=30)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read().decode())


def connect_websocket(host, origin, tab_id="", headers=None):
    url = f"ws://{host}/websocket?tab={tab_id}"
    headers = log_in(host) if headers is None else headers
    return connect(url, origin=origin, additional_headers=headers, proxy=None, max_size=None)


def receive_tab_id(websocket):
    return json.loads(websocket.recv())["tab_id"]


def request_frame(websocket, *commands):
    websocket.send(json.dumps({"commands": commands, "view": {}}))
    return json.loads(websocket.recv())


def test_server_binds_to_one_loopback_address(host):
    port = int(host.split(":")[1])
    assert host.startswith("127.0.0.1:")
    if sys.platform == "linux":  # there, this fails if the lab has bound the port on all addresses
        socket.create_server(("127.0.0.2", port)).close()


@pytest.mark.parametrize(
    ("path", "media_type"),
    [("/", "text/html"), ("/js/main.js", "text/javascript"), ("/css/layout.css", "text/css")],
)
def test_static_files_have_fixed_types_and_require_revalidation(host, path, media_type):
    response = send_request(host, "GET", path)
    assert response.status == 200
    assert response.headers.get_content_type() == media_type
    assert response.headers["cache-control"] == "no-cache"


def test_data_requires_the_cookie_of_the_token(host):
    origin = f"http://{host}"
    assert "set-cookie" not in send_request(host, "GET", "/?token=wrong").headers
    cookie_name = log_in(host)["Cookie"].split("=")[0]
    with connect_websocket(host, origin) as authorized_websocket:
        tab_id = receive_tab_id(authorized_websocket)
        download_path = f"/download/run.py?tab={tab_id}"
        assert send_request(host, "GET", download_path, log_in(host)).status == 200
        for headers in ({}, {"Cookie": f"{cookie_name}=wrong"}):
            assert send_request(host, "GET", download_path, headers).status == 403
            upload_headers = {**headers, "Origin": origin}
            assert send_request(host, "POST", f"/upload?tab={tab_id}", upload_headers).status == 403
            with (
                connect_websocket(host, origin, tab_id, headers) as websocket,
                pytest.raises(ConnectionClosedError, match="1008"),
            ):
                websocket.recv()


def test_launch_token_is_valid_once_and_no_token_admits_everyone():
    connection = HTTPConnection({"type": "http", "headers": [(b"host", b"localhost:8642")]})
    guard = TokenGuard(TOKEN)
    launch_token = guard.create_launch_token()
    assert "set-cookie" in guard.log_in(connection, launch_token).headers
    assert "set-cookie" not in guard.log_in(connection, launch_token).headers
    assert not guard.is_authorized(connection)
    assert TokenGuard(None).is_authorized(connection)


def test_tunnel_from_another_local_port_is_accepted(host):
    address, port = host.split(":")
    tunnel_host = "localhost:9000"  # appears only in the headers
    headers = log_in(host, {"Host": tunnel_host})
    with connect(
        f"ws://{tunnel_host}/websocket",
        sock=socket.create_connection((address, int(port))),
        origin=f"http://{tunnel_host}",
        additional_headers=headers,
    ) as websocket:
        assert receive_tab_id(websocket)


def test_foreign_host_or_origin_is_rejected(host):
    assert send_request(host, "GET", "/").status == 200
    assert send_request(host, "GET", "/", {"Host": "elsewhere.example"}).status == 403
    assert send_request(host, "GET", "/", {"Origin": "http://elsewhere.example"}).status == 403
    assert send_request(host, "POST", "/upload").status == 403
    for origin in (None, "http://elsewhere.example", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus), connect_websocket(host, origin):
            pass


def test_path_traversal_and_unknown_tab_id_are_rejected(host):
    assert send_request(host, "GET", "/../server.py").status == 404
    assert send_request(host, "GET", "/%2e%2e/server.py").status == 404
    assert send_request(host, "GET", "/download/run.py?tab=unknown", log_in(host)).status == 400


def test_oversized_upload_and_invalid_commands_are_rejected(host):
    origin = f"http://{host}"
    with connect_websocket(host, origin) as websocket:
        tab_id = receive_tab_id(websocket)
        headers = {"Origin": origin, "Content-Length": "50000001", **log_in(host)}
        assert "up to 50 MB" in send_request(host, "POST", f"/upload?tab={tab_id}", headers).text

        # Only an upload may call `open_files`.
        frame = request_frame(websocket, ["open_files", {"uploads": ["penguins.csv"]}])
        assert "must be one of" in frame["messages"][0]["text"]

        frame = request_frame(websocket, ["update_settings", {"hidden": [10**9]}])
        assert "from 1 to 256; got [1000000000]" in frame["messages"][0]["text"]
        assert frame["table_name"] == "penguins.csv"


def test_training_stops_when_the_tab_closes(host):
    origin = f"http://{host}"
    with connect_websocket(host, origin) as websocket:
        tab_id = receive_tab_id(websocket)
        epoch = request_frame(websocket, ["train_epochs", {"max_epochs": 10**9}])["epoch"]
    with connect_websocket(host, origin) as websocket:  # another tab trains meanwhile
        receive_tab_id(websocket)
        request_frame(websocket, ["train_epochs", {"max_epochs": 10**9}])
    with connect_websocket(host, origin, tab_id) as websocket:
        receive_tab_id(websocket)
        assert request_frame(websocket)["epoch"] == epoch > 0
