"""Encodes the `content` column of a checkpoint or write: its small values and its blobs' names.

It is deflated. Inside is one line of JSON, `[note, [[channel, type, length or blob], …]]`, and then
the small values end to end. A checkpoint's first two values are its own fields and its metadata,
and its note lists its delta channels. A write's note lists the index of each value.
"""

import json
import zlib
from typing import Any, NamedTuple

from lucky_schema.checkpoints.blobs import MAX_VALUE_BYTES, Blobs, damaged

Typed = tuple[str, bytes]
"""A value as a LangGraph serializer gives it."""

_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Entry(NamedTuple):
    channel: str
    type: str
    held: bytes | str
    """The value, or its blob's name."""


class Value(NamedTuple):
    typed: Typed
    saved_here: bool
    """Whether a saver on this file wrote it. Otherwise it was pulled or imported."""


class Content(NamedTuple):
    note: list[Any]
    entries: list[Entry]

    def columns(self) -> dict[str, str | bytes]:
        small = [held for *_, held in self.entries if isinstance(held, bytes)]
        names = [held for *_, held in self.entries if isinstance(held, str)]
        index = [(c, t, h if isinstance(h, str) else len(h)) for c, t, h in self.entries]
        line = _to_json([self.note, index]).encode()
        deflater = zlib.compressobj(wbits=-13, memLevel=4)  # the default's tables are slow to clear
        content = deflater.compress(b"".join([line, b"\n", *small])) + deflater.flush()
        return {"blobs": " ".join(dict.fromkeys(names)), "content": content}


def unpack(content: bytes, thread_id: str) -> Content:
    try:
        inflater = zlib.decompressobj(-15)
        line, _, small = inflater.decompress(content, MAX_VALUE_BYTES).partition(b"\n")
        note, index = json.loads(line.decode())
        entries, at = [], 0
        for channel, kind, where in index:
            held = where if isinstance(where, str) else small[at : (at := at + where)]
            entries.append(Entry(str(channel), str(kind), held))
        if not inflater.eof or at != len(small):
            raise ValueError
        return Content(list(note), entries)
    except (zlib.error, ValueError, TypeError, RecursionError):
        raise damaged(thread_id) from None


def value_of(blobs: Blobs, entry: Entry, saved_here: bool) -> Value:
    data = blobs.read(entry.held) if isinstance(entry.held, str) else entry.held
    return Value((entry.type, data), saved_here)
