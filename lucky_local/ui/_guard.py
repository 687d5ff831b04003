"""Host and Origin checks and security headers, which keep other web sites out of the UI."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may change it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Under no-referrer, a browser would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _foreign_host(headers: Headers) -> str | None:
    if not _OWN_HOST.fullmatch(headers.get("host", "")):  # DNS rebinding
        return "lucky ui answers only at 127.0.0.1 and localhost."
    return None


def _refusal(method: str, headers: Headers) -> str | None:
    if refusal := _foreign_host(headers):
        return refusal
    if method not in ("GET", "HEAD") and headers.get("origin") != f"http://{headers['host']}":
        return "lucky ui takes changes only from its own pages."
    return None


def refusal_of_browsers(headers: Headers) -> str | None:
    """For an address that only programs may use. No page can keep a browser from sending Origin."""
    if "origin" in headers or "sec-fetch-site" in headers:
        return "lucky ui takes OTLP only from programs, and not from web pages."
    return _foreign_host(headers)


def guarded(app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope["method"], Headers(scope=scope))
        answer = PlainTextResponse(refusal, 403) if refusal else app
        await answer(scope, receive, send_with_headers)

    return guard
