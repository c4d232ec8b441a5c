"""Who may use the server: its own page, in a browser that has presented the token.

Any website that the user visits can send requests to the loopback address, and so can any other
user of the computer. The Host and Origin headers exclude the former, and the token the latter.
"""

import re
import secrets
from hashlib import sha256

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")


class TokenGuard:
    """Exchanges the token in a URL for a cookie, and checks that cookie."""

    def __init__(self, token: str | None) -> None:
        """Require `token`; None admits every request."""
        self._token_digest = None if token is None else _compute_digest(token)
        self._launch_digest: str | None = None

    def create_launch_token(self) -> str:
        """Return a token that is valid once, for a command line that other users can read."""
        token = secrets.token_urlsafe()
        self._launch_digest = _compute_digest(token)
        return token

    def is_authorized(self, connection: HTTPConnection) -> bool:
        """Return whether `connection` has the cookie that `log_in` sets."""
        if self._token_digest is None:
            return True
        cookie = connection.cookies.get(_get_cookie_name(connection), "")
        return secrets.compare_digest(cookie.encode(), self._token_digest.encode())

    def log_in(self, connection: HTTPConnection, token: str) -> Response:
        """Redirect to the page without `token`, and set the cookie if `token` is valid.

        The browser keeps the URL's fragment, which holds the settings.
        """
        response = RedirectResponse("/", status_code=303)
        digest = _compute_digest(token)
        if self._token_digest and digest in (self._token_digest, self._launch_digest):
            if digest == self._launch_digest:
                self._launch_digest = None
            name = _get_cookie_name(connection)
            response.set_cookie(name, self._token_digest, httponly=True, samesite="strict")
        return response


def require_same_origin(app: ASGIApp) -> ASGIApp:
    """Wrap `app` in a middleware that rejects requests with a foreign Host or Origin header.

    The Host may have any port, because an SSH tunnel can forward another one.
    """

    async def check_origin(scope: Scope, receive: Receive, send: Send) -> None:
        headers = HTTPConnection(scope).headers
        host = headers.get("host", "")
        expected_origin = f"http://{host}"
        # Browsers omit Origin from same-origin GET requests.
        origin = headers.get("origin", expected_origin if scope.get("method") == "GET" else None)
        if _HOST_PATTERN.fullmatch(host) and origin == expected_origin:
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            response = PlainTextResponse("The lab accepts requests only from its own page.", 403)
            await response(scope, receive, send)

    return check_origin


def _get_cookie_name(connection: HTTPConnection) -> str:
    # Browsers share cookies between the ports of a host, so two labs need different names.
    return f"glassnet-lab-{_compute_digest(connection.headers['host'])[:8]}"


def _compute_digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()
