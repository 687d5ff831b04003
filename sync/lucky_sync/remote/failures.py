"""Turns a failed HTTP response into an error that names the cause and the next step."""

import json
import re
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from lucky_schema.errors import Offline, SyncError, SyncPaused
from lucky_schema.kinds import now
from lucky_sync.privacy.redact import MARK
from lucky_sync.remote.pause_reasons import NotSignedIn, ReadOnlyDatabase, SchemaBehind

MAX_RETRY_AFTER_SECONDS = 3600.0
AUTH_RATE_LIMIT_SECONDS = 60.0
"""Auth sends no Retry-After, and counts requests over five minutes."""
SET_UP_ADVICE = "Ask an admin to run `lucky remote setup --database-url URL`."
READ_ONLY_ADVICE = "Ask an admin to upgrade the plan, or to free space and end read-only mode."

_AUTH = "/auth/v1/"
_KEY_HEADERS = ("apikey", "authorization")
_SECRET_FIELDS = ("password", "current_password", "refresh_token")
_NO_SCHEMA = ("PGRST202", "PGRST205", "42883", "42P01", "42703", "3F000")
_READ_ONLY, _DISK_FULL, _STATEMENT_TIMEOUT = "25006", "53100", "57014"
_NOTHING_LOST = "Nothing is lost: unsent rows stay in the file."


class TokenRejected(NotSignedIn):
    """The access token has expired, or is invalid."""


class AuthRefused(SyncPaused):
    """The Auth service refused the request. The message is its reason, and `code` its code."""

    def __init__(self, message: str, code: str = "", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class RequestTooLarge(SyncError):
    """The request was too large, too slow or unreadable. A smaller one may succeed."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class RequestBlocked(RequestTooLarge, Offline):
    """A firewall answered 403. It may object to some text in the request, or to every request."""


def error_for(url: str, request: httpx.Request, response: httpx.Response) -> SyncError:
    status, body = response.status_code, _json_object(response.content)
    # Auth's older replies have the HTTP status as `code`, and its own code as `error_code`.
    code = str(body.get("error_code") or body.get("code") or "")
    words = body.get("message") or body.get("msg") or body.get("error_description") or ""
    message = _without_credentials(str(words), request)
    said = f"HTTP {status}{f' {message}' if message else ''}"
    if restriction := _project_restriction(status, code, said):
        return restriction
    if status == 403 and not body:
        return RequestBlocked(
            f"A firewall in front of {url} blocked the request (HTTP 403). Sign in to this "
            "network, or try another network or no VPN."
        )
    if status == 413 or code == _STATEMENT_TIMEOUT:
        return RequestTooLarge(
            f"The server could not take it: {said}", timed_out=code == _STATEMENT_TIMEOUT
        )
    if re.fullmatch(r"(22|54)[0-9A-Z]{3}", code):
        return RequestTooLarge(f"The server could not read it: {message}")
    if code in _NO_SCHEMA:
        return SchemaBehind(f"The server lacks lucky-local's schema. {SET_UP_ADVICE}")
    if code == "over_email_send_rate_limit":
        return AuthRefused(message, code, status)
    if code == "over_request_rate_limit":
        return Offline(
            "There were too many sign-ins from this network address. Try again in a few minutes.",
            _retry_after(response) or AUTH_RATE_LIMIT_SECONDS,
        )
    if status >= 500 and message.startswith("Database error"):
        return Offline(
            f"Auth cannot use the project's database ({said}), which may be read-only because it "
            "is full. Ask an admin to check its size in the Supabase dashboard."
        )
    if status >= 500 or status in (408, 429) or code in ("PT409", "40P01", "40001"):
        return Offline(f"The server is busy or failing: {said}", _retry_after(response))
    if status == 404 and f"{_AUTH}admin/" in request.url.path:
        return AuthRefused(message or said, code, status)
    if status < 400 or not body:
        return Offline(
            f"{url} answered with a redirect or a page ({said}), not as Supabase does. "
            "Check SUPABASE_URL, or sign in to this network."
        )
    if "api key" in message.lower():
        return SyncPaused(f"The server does not accept the key ({said}). Check your settings.")
    if _AUTH in request.url.path:
        return AuthRefused(message or said, code, status)
    if status == 401:
        return TokenRejected(f"The server does not accept the login or key ({said}).")
    return SyncPaused(f"The server refused the request: {said}. Run `lucky doctor`.")


def _project_restriction(status: int, code: str, said: str) -> SyncPaused | None:
    """The states in which hosted Supabase turns a whole project away."""
    if status == 540:
        return SyncPaused(
            "The Supabase project is paused (HTTP 540), as a free one is after a week without use. "
            f"{_NOTHING_LOST} Ask an admin to restore it in the Supabase dashboard."
        )
    if status == 402:
        return SyncPaused(
            f"Supabase has restricted the project for a spent quota or an unpaid bill ({said}). "
            f"{_NOTHING_LOST} Ask an admin to check the organisation's usage and billing, and to "
            "upgrade the plan or wait for the quota to reset."
        )
    if code in (_READ_ONLY, _DISK_FULL):
        return ReadOnlyDatabase(
            "The project's database is read-only, as it becomes when it is full (500 MB on the "
            f"free plan). {_NOTHING_LOST} {READ_ONLY_ADVICE}"
        )
    return None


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
        *(sent.get(name, "") for name in _SECRET_FIELDS),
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
