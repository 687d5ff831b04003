"""The HTTP client under supabase-py, with timeouts and our own errors.

supabase-py alone would follow redirects with our keys, accept a captive portal's page, and hide
the status and Retry-After of an error.
"""

import ssl
from collections.abc import AsyncIterator
from typing import Any

import httpx
from supabase import AsyncClient, AsyncClientOptions

from lucky_schema.errors import Offline
from lucky_sync.remote.failures import error_for
from lucky_sync.settings import is_loopback

TIMEOUT = httpx.Timeout(20, connect=8)
"""Hosted Supabase stops a statement after 8 s, so a server that is silent for 20 s has hung."""
_UPLOAD_CHUNK_BYTES = 128 * 1024


class ConnectionDropped(Offline):
    """The connection broke or timed out during a request."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class _Upload(httpx.AsyncByteStream):
    """httpx times each write, so a slow upload in chunks does not time out while it advances."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._content), _UPLOAD_CHUNK_BYTES):
            yield self._content[start : start + _UPLOAD_CHUNK_BYTES]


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
        request.stream = _Upload(request.content)
        try:
            response = await super().send(request, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            is_hosted = request.url.host.endswith(".supabase.co")
            hint = " If you are online, check that the project is not paused." if is_hosted else ""
            raise Offline(f"Cannot reach {self.url}: {_cause(error)}.{hint}") from None
        except httpx.TimeoutException:
            message = f"{self.url} did not answer within {TIMEOUT.read:g} s. Try again later."
            raise ConnectionDropped(message, timed_out=True) from None
        except httpx.RequestError as error:
            message = f"The connection to {self.url} broke: {_cause(error)}."
            raise ConnectionDropped(message) from None
        is_json = "json" in response.headers.get("content-type", "")
        if response.status_code == 204 or (response.is_success and is_json):
            return response
        raise error_for(self.url, request, response)


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
