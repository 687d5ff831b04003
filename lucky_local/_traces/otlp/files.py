"""Reads a file of OTLP data: JSON or protobuf, compressed with gzip or not."""

import re
from collections.abc import Iterator
from gzip import GzipFile
from io import BufferedReader
from pathlib import Path

from lucky_local._readers import json_stream
from lucky_local._readers.text import FilePath, as_text, open_binary
from lucky_local._traces.model import Span
from lucky_local._traces.otlp import from_json
from lucky_local._traces.otlp.batch import MAX_BYTES, Batch, Malformed
from lucky_schema.errors import InvalidInput

_ADVICE = "It must be OTLP JSON or protobuf, and gzip is the only compression that is read."
# Perhaps a length, then the tag that starts a message, and soon a tag that JSON text cannot hold.
_PROTOBUF = re.compile(rb"([\x00-\x1f]...)?\x0a.*\x12", re.DOTALL)


def read_batches(file: FilePath) -> Iterator[Batch]:
    """Each document or message in the file. One invalid span raises InvalidInput."""
    path, is_empty = Path(file), True
    with open_binary(path) as raw:
        for place, batch in _decode(path, raw):
            if batch.invalid:
                raise InvalidInput(f"{path}{place}: {batch.invalid[0]}", "path")
            is_empty = is_empty and not (batch.spans or batch.logs)
            yield batch
    if is_empty:
        raise InvalidInput(f"{path} holds no spans.", "path")


def read_spans(file: FilePath) -> Iterator[Span]:
    return (span for batch in read_batches(file) for span in batch.spans)


def _decode(path: Path, raw: BufferedReader | GzipFile) -> Iterator[tuple[str, Batch]]:
    """Each batch with its place in the file, for an error message."""
    place = ""
    try:
        if _PROTOBUF.match(raw.peek(4096)[:4096]):
            # Imported here, so that reading JSON does not wait for protobuf to load.
            from lucky_local._traces.otlp.from_protobuf import decode_traces

            if raw.peek(1)[:1] == b"\x0a":
                yield place, decode_traces(_within_limit(raw.read(MAX_BYTES + 1)))
            for number, prefix in enumerate(iter(lambda: raw.read(4), b""), 1):
                place = f", message {number}"
                yield place, decode_traces(_length_prefixed(raw, prefix))
        else:
            with as_text(path, raw, advice=_ADVICE) as text:
                for line, document in json_stream.entries(text):
                    place = f", line {line}"
                    yield place, from_json.decode_saved(document)
    except Malformed as fault:
        raise InvalidInput(f"{path}{place}: {fault}", "path") from None


def _length_prefixed(raw: BufferedReader | GzipFile, prefix: bytes) -> bytes:
    """The Collector's file exporter puts a length of four bytes before each message."""
    size = int.from_bytes(prefix, "big")
    message = _within_limit(raw.read(min(size, MAX_BYTES + 1)))
    if len(prefix) < 4 or len(message) < size:
        raise Malformed("the file ends inside this message. It may have been cut short.")
    return message


def _within_limit(message: bytes) -> bytes:
    if len(message) > MAX_BYTES:
        raise Malformed(
            f"a protobuf message is past the limit of {MAX_BYTES >> 20} MiB. Save smaller batches."
        )
    return message
