"""Lets in only the inspector's own page, and keeps that page from reaching anything else."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, because a tunnel may change it. A name that merely resolves to loopback is how DNS rebinding gets in.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Guard:
    """Every path needs the token, except those in `public`, which hold no data."""

    def __init__(self, app: ASGIApp, token: str, public: frozenset[str]) -> None:
        self._app = app
        self._authorization = f"Bearer {token}".encode()
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return JSONResponse({"error": "The inspector answers only as 127.0.0.1, [::1] or localhost."}, 403)
        if headers.get("origin") not in (None, f"http://{host}"):
            return JSONResponse({"error": "The inspector answers only its own page."}, 403)
        given = headers.get("authorization", "").encode("latin-1")
        if scope["path"] not in self._public and not hmac.compare_digest(given, self._authorization):
            problem = "The token is missing or wrong. Open the whole address that `agent-workflows inspect` printed."
            return JSONResponse({"error": problem}, 401, {"www-authenticate": "Bearer"})
        return None
