"""Reads requests and builds responses as the OTLP/HTTP specification describes them."""

import gzip
import json
import zlib
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import Request
from starlette.responses import Response

from lucky_local._traces.otlp import from_json, from_protobuf
from lucky_local._traces.otlp.batch import MAX_BYTES, Batch, Malformed
from lucky_local.ui._guard import refusal_of_browsers

JSON, PROTOBUF = "application/json", "application/x-protobuf"

_DECODERS = {
    ("traces", JSON): from_json.decode_traces,
    ("traces", PROTOBUF): from_protobuf.decode_traces,
    ("logs", JSON): from_json.decode_logs,
    ("logs", PROTOBUF): from_protobuf.decode_logs,
}
_RESPONSES: dict[str, tuple[type[Message], str]] = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
}
_HEADERS = {405: {"Allow": "POST"}, 503: {"Retry-After": "1"}}
_MAX_REASONS = 5


class Refusal(Exception):
    """The whole request fails with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Export:
    """A request whose body has been received, and not yet decompressed or decoded."""

    signal: str
    content_type: str
    compression: str
    body: bytes

    def decode(self) -> Batch:
        try:
            return _DECODERS[self.signal, self.content_type](self._decompressed())
        except Malformed as fault:
            raise Refusal(400, f"The request cannot be decoded: {fault}") from None

    def _decompressed(self) -> bytes:
        try:
            if self.compression == "gzip":
                body = gzip.GzipFile(fileobj=BytesIO(self.body)).read(MAX_BYTES + 1)
            elif self.compression == "deflate":
                body = (inflater := zlib.decompressobj()).decompress(self.body, MAX_BYTES + 1)
                if len(body) <= MAX_BYTES and not inflater.eof:
                    raise EOFError("the data ends too early")
            else:
                body = self.body
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Malformed(f"it is not valid {self.compression} data: {error}.") from None
        _check_size(len(body))
        return body


async def read_export(request: Request, signal: str) -> Export:
    if refusal := refusal_of_browsers(request.headers):
        raise Refusal(403, refusal)
    if signal not in _RESPONSES:
        raise Refusal(
            404,
            "lucky ui receives only /v1/traces and /v1/logs. To stop sending metrics, set "
            "OTEL_METRICS_EXPORTER=none.",
        )
    if request.method != "POST":
        raise Refusal(405, "Send OTLP with POST.")
    if (content_type := _content_type(request)) not in (JSON, PROTOBUF):
        raise Refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}; got {content_type!r:.60}.")
    compression = request.headers.get("content-encoding", "").strip().lower()
    if compression not in ("", "identity", "gzip", "deflate"):
        raise Refusal(415, f"Content-Encoding must be gzip or deflate; got {compression!r:.60}.")
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    return Export(signal, content_type, compression, bytes(body))


def success(request: Request, signal: str, rejected: int, reasons: list[str]) -> Response:
    """With `reasons`, it is a partial success, or a warning if nothing was rejected."""
    message, count_field = _RESPONSES[signal]
    fields: dict[str, Any] = {}
    if reasons:
        fields["partial_success"] = {count_field: rejected, "error_message": summary(reasons)}
    return _response(request, 200, message(**fields))


def failure(request: Request, refusal: Refusal) -> Response:
    status = status_pb2.Status(message=_encodable(str(refusal)))
    if refusal.status == 400:
        violation = {"description": status.message}
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    return _response(request, refusal.status, status)


def summary(reasons: list[str]) -> str:
    more = len(reasons) - _MAX_REASONS
    shown = [reason[:1000] for reason in reasons[:_MAX_REASONS]]
    return _encodable(" ".join(shown) + (f" And {more:,} more." if more > 0 else ""))


def _encodable(text: str) -> str:
    """A reason may quote JSON text with a lone surrogate, which protobuf refuses."""
    return text.encode(errors="backslashreplace").decode()


def _response(request: Request, status: int, message: Message) -> Response:
    headers = _HEADERS.get(status)
    if _content_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, headers, PROTOBUF)
    return Response(json.dumps(json_format.MessageToDict(message)), status, headers, JSON)


def _content_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(
            413,
            f"The request is past the limit of {MAX_BYTES >> 20} MiB, which also holds after "
            "decompression. Send smaller batches: lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE.",
        )
