"""The loopback socket, and the server on it."""

import mimetypes
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from lucky_local import InvalidInput
from lucky_local.ui._app import create_app

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 5825


def listen(port: int | None) -> socket.socket:
    """A socket that already accepts, so that a browser may be opened before the server runs."""
    if port is None:
        with suppress(InvalidInput):
            return listen(_DEFAULT_PORT)
    try:
        listener = socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        message = f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        raise InvalidInput(message, "port") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listener.getsockname()[1]}"


def server_for(path: Path) -> uvicorn.Server:
    # The Windows registry may say that these are plain text, which a browser would refuse.
    for suffix, kind in {
        ".js": "text/javascript",
        ".css": "text/css",
        ".svg": "image/svg+xml",
    }.items():
        mimetypes.add_type(kind, suffix)
    config = uvicorn.Config(
        create_app(path),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
