"""Who may ask the server for what. Every request passes here first."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_BYTES, BODY_BYTES = 64 * 2**20, 2**20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; img-src 'self' data: blob:; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """Without a `token`, the server must be bound to loopback."""

    def __init__(self, app: ASGIApp, host: str, token: str | None) -> None:
        self._app, self._token = app, token
        self._names = {
            "localhost",
            host.lower(),
            *([socket.gethostname().lower()] if token else []),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        handler = self._intercept(Request(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        # A site can point a name of its own at this machine, and so become our origin.
        if not self._is_ours(host):
            return _refusal(403, "This is not a name of the server. Start it with --host NAME.")
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        origin = headers.get("origin", f"http://{host}")
        if origin not in (f"http://{host}", f"https://{host}") or (
            from_elsewhere and request.url.path != "/"
        ):
            return _refusal(403, "Requests from other sites are refused.")
        if self._token and (answer := self._check_token(request, self._token)):
            return answer
        if "transfer-encoding" in headers:
            return _refusal(411, "Send the request with a Content-Length.")
        limit = UPLOAD_BYTES if request.url.path == "/api/picture" else BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return _refusal(413, f"That is over the limit of {limit // 2**20} MB. Send less.")
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return (
                name in self._names or ipaddress.ip_address(name).is_loopback or bool(self._token)
            )
        except ValueError:
            return False

    @staticmethod
    def _check_token(request: Request, token: str) -> Response | None:
        def matches(given: str) -> bool:
            return secrets.compare_digest(given.encode(), token.encode())

        # Cookies do not tell ports apart, and one machine may serve several archives.
        cookie = f"klnp-{request.scope['server'][1]}"
        if matches(request.query_params.get("token", "")):
            answer = RedirectResponse("/", 303)  # which takes the token out of the address bar
            answer.set_cookie(cookie, token, httponly=True, samesite="lax")
            return answer
        if matches(request.cookies.get(cookie, "")):
            return None
        return _refusal(401, "Open the address that `klnp serve` printed, with its token.")


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
