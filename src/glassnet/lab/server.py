"""The lab's HTTP and WebSocket server.

The page drives the training: each request carries commands and gets one frame in response. When
a tab closes, its training therefore stops. The static files hold no data, and need no token.
"""

import io
import json
import socket
import sys
import threading
import webbrowser
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.status import WS_1008_POLICY_VIOLATION, WS_1013_TRY_AGAIN_LATER
from starlette.types import Scope
from starlette.websockets import WebSocket, WebSocketDisconnect

from glassnet.errors import InputError
from glassnet.lab.access import TokenGuard, require_same_origin
from glassnet.lab.downloads import EXPORTERS_BY_FILENAME
from glassnet.lab.tabs import Tab, TabRegistry, describe_error
from glassnet.lab.uploads import MAX_UPLOAD_BYTES, UploadedFile
from glassnet.utils.formatting import truncate_text
from glassnet.utils.validation import check_choice

_DEFAULT_PORT = 8642
_MAX_MESSAGE_BYTES = 1 << 20
_MAX_FILENAME_LENGTH = 255
# Starlette would ask the system, and a Windows registry may map .js to text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def run_server(
    paths: list[Path], reading: dict[str, str], port: int, open_browser: bool, token: str | None
) -> None:
    """Run the lab on 127.0.0.1 until the process is interrupted.

    paths: the table, the saved model, or both, that every new tab starts with.
    reading: the settings for reading that table.
    port: 0 selects the default port, or any free one if that is in use.
    open_browser: open the page in the default browser.
    token: the secret that a browser must present once; None requires none.
    """
    registry = TabRegistry([UploadedFile.from_path(path) for path in paths], reading)
    guard = TokenGuard(token)
    listener = _create_listener(port)
    print(f"The lab is at {_format_url(listener, token)}  (Ctrl-C stops it)", flush=True)
    if open_browser:
        launch_url = _format_url(listener, token and guard.create_launch_token())
        threading.Thread(target=webbrowser.open, args=[launch_url], daemon=True).start()
    config = uvicorn.Config(
        require_same_origin(_create_app(registry, guard)),
        log_level="warning",
        lifespan="off",
        interface="asgi3",
        timeout_graceful_shutdown=1,
        ws_max_size=_MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
    )
    uvicorn.Server(config).run([listener])


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port or _DEFAULT_PORT))
    except OSError as error:
        if port:
            raise InputError(
                f"port {port} cannot be used ({error.strerror}); choose another"
            ) from None
        listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(listener: socket.socket, token: str | None) -> str:
    query = f"?{urlencode({'token': token})}" if token else ""
    return f"http://127.0.0.1:{listener.getsockname()[1]}/{query}"


class _PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["content-type"] = f"{_MEDIA_TYPES[Path(path).suffix]}; charset=utf-8"
        # The cached scripts of another version would use another protocol.
        response.headers["cache-control"] = "no-cache"
        return response


def _create_app(registry: TabRegistry, guard: TokenGuard) -> Starlette:
    page_files = _PageFiles(packages=[("glassnet.lab", "static")])

    def get_tab(request: Request) -> Tab:
        if not guard.is_authorized(request):
            raise HTTPException(
                403, "Open the address that `glassnet lab` printed, with its token."
            )
        return registry.get_tab(request.query_params.get("tab", ""))

    async def handle_index(request: Request) -> Response:
        if "token" in request.query_params:
            return guard.log_in(request, request.query_params["token"])
        return await page_files.get_response("index.html", request.scope)

    async def handle_websocket(websocket: WebSocket) -> None:
        # A page can read the close code only of a connection that was accepted.
        await websocket.accept()
        if not guard.is_authorized(websocket):
            await websocket.close(WS_1008_POLICY_VIOLATION)
            return
        try:
            tab = await run_in_threadpool(registry.open_tab, websocket.query_params.get("tab", ""))
        except InputError as error:
            await websocket.close(WS_1013_TRY_AGAIN_LATER, str(error))
            return
        try:
            await websocket.send_text(tab.create_handshake())
            async for request_json in websocket.iter_text():
                await websocket.send_text(await run_in_threadpool(tab.handle_request, request_json))
        except WebSocketDisconnect:
            pass
        finally:
            registry.close_tab(tab)

    async def handle_upload(request: Request) -> Response:
        """Open the files in the body together. The query has a `name` and a `size` for each."""
        tab = get_tab(request)
        # Checking the header suffices: the server reads no more than the declared length.
        if int(request.headers.get("content-length", sys.maxsize)) > MAX_UPLOAD_BYTES:
            raise InputError(f"the lab accepts files of up to {MAX_UPLOAD_BYTES // 10**6} MB")
        query = request.query_params
        body = io.BytesIO(await request.body())
        files = [
            UploadedFile(truncate_text(name, _MAX_FILENAME_LENGTH), body.read(int(size)))
            for name, size in zip(query.getlist("name"), query.getlist("size"), strict=True)
        ]
        reading = json.loads(query.get("reading", "{}"))
        message = await run_in_threadpool(tab.open_files, files, reading)
        return JSONResponse(message._asdict())

    def handle_download(request: Request) -> Response:
        tab = get_tab(request)
        filename = check_choice("filename", request.path_params["filename"], EXPORTERS_BY_FILENAME)
        return Response(
            EXPORTERS_BY_FILENAME[filename](tab.copy_executor().session.run),
            headers={"content-disposition": f'attachment; filename="{filename}"'},
            media_type="application/octet-stream",
        )

    def handle_error(request: Request, error: Exception) -> Response:
        if request.method == "POST":  # a rejected file is a normal outcome, which the page displays
            return JSONResponse(describe_error("Nothing was opened", error)._asdict())
        return PlainTextResponse(str(error), 400)

    routes = [
        Route("/", handle_index),
        WebSocketRoute("/websocket", handle_websocket),
        Route("/upload", handle_upload, methods=["POST"]),
        Route("/download/{filename}", handle_download),
        Mount("/", page_files),
    ]
    return Starlette(
        routes=routes, exception_handlers={InputError: handle_error, ClientDisconnect: handle_error}
    )
