"""The HTTP client under supabase-py, which turns every failure into an error that says what next.

supabase-py alone would follow redirects with our keys, accept a captive portal's page, and hide
the status and Retry-After of an error.
"""

import json
import re
import ssl
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from supabase import AsyncClient, AsyncClientOptions

from lucky_schema.errors import Offline, SyncError, SyncPaused
from lucky_schema.kinds import now
from lucky_sync.privacy.redact import MARK
from lucky_sync.remote.pause_reasons import NotSignedIn, SchemaBehind
from lucky_sync.settings import is_loopback

TIMEOUT = httpx.Timeout(60, connect=10)
MAX_RETRY_AFTER_SECONDS = 3600.0
SET_UP_ADVICE = "Ask an admin to run `lucky remote setup --database-url URL`."

_AUTH = "/auth/v1/"
_KEY_HEADERS = ("apikey", "authorization")
_NO_SCHEMA = ("PGRST202", "PGRST205", "42883", "42P01", "42703", "3F000")


class TokenRejected(NotSignedIn):
    """The access token has expired, or is invalid."""


class AuthRefused(SyncPaused):
    """The Auth service refused the request. The message is its reason."""


class RequestTooLarge(SyncError):
    """The request was too large, too slow or unreadable. A smaller one may succeed."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class ConnectionDropped(Offline):
    """The connection broke or timed out during a request."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Transport(httpx.AsyncClient):
    def __init__(self, url: str) -> None:
        self.url = url
        # A proxy from the environment must not be handed keys that were meant for loopback.
        trust_env = not is_loopback(httpx.URL(url).host)
        # Loading certificates takes longer than a small sync, and a local server needs none.
        is_local = url.startswith("http:") and not trust_env
        verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_local else True
        super().__init__(
            timeout=TIMEOUT, follow_redirects=False, trust_env=trust_env, verify=verify
        )

    def supabase(self, key: str) -> AsyncClient:
        options = AsyncClientOptions(
            auto_refresh_token=False, persist_session=False, httpx_client=self
        )
        return AsyncClient(self.url, key, options)

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        try:
            response = await super().send(request, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Offline(f"Cannot reach {self.url}: {_cause(error)}.") from None
        except httpx.RequestError as error:
            message = f"The connection to {self.url} broke: {_cause(error)}."
            raise ConnectionDropped(
                message, timed_out=isinstance(error, httpx.TimeoutException)
            ) from None
        is_json = "json" in response.headers.get("content-type", "")
        if response.status_code == 204 or (response.is_success and is_json):
            return response
        raise self._failure(request, response)

    def _failure(self, request: httpx.Request, response: httpx.Response) -> SyncError:
        status, body = response.status_code, _json_object(response.content)
        code = str(body.get("code") or "")
        words = body.get("message") or body.get("msg") or body.get("error_description") or ""
        message = _without_credentials(str(words), request)
        said = f"HTTP {status}{f' {message}' if message else ''}"
        if status == 413 or code == "57014":
            return RequestTooLarge(
                f"The server could not take it: {said}", timed_out=code == "57014"
            )
        if re.fullmatch(r"(22|54)[0-9A-Z]{3}", code):
            return RequestTooLarge(f"The server could not read it: {message}")
        if code in _NO_SCHEMA:
            return SchemaBehind(f"The server lacks lucky-local's schema. {SET_UP_ADVICE}")
        if status >= 500 or status in (408, 429) or code in ("PT409", "40P01", "40001"):
            return Offline(f"The server is busy or failing: {said}", _retry_after(response))
        if status < 400 or not body:
            return Offline(
                f"{self.url} answered with a redirect or a page ({said}), not as Supabase does. "
                "Check SUPABASE_URL, or sign in to this network."
            )
        if "api key" in message.lower():
            return SyncPaused(f"The server does not accept the key ({said}). Check your settings.")
        if _AUTH in request.url.path:
            return AuthRefused(message or said)
        if status == 401:
            return TokenRejected(f"The server does not accept the login or key ({said}).")
        return SyncPaused(f"The server refused the request: {said}. Run `lucky doctor`.")


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _without_credentials(message: str, request: httpx.Request) -> str:
    sent = _json_object(request.content) if _AUTH in request.url.path else {}
    secrets = [
        *(request.headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS),
        *(sent.get(name, "") for name in ("password", "refresh_token")),
    ]
    for secret in secrets:
        if len(secret) > 5:  # a shorter one is in ordinary words, and is no valid password
            message = message.replace(secret, MARK)
    return message[:300]


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("retry-after", "").strip()
    try:
        is_seconds = re.fullmatch(r"[0-9.]+", value)
        wait = (
            float(value) if is_seconds else (parsedate_to_datetime(value) - now()).total_seconds()
        )
    except (ValueError, TypeError):
        return None
    return min(max(wait, 0), MAX_RETRY_AFTER_SECONDS)
