"""Searching the text that an invocation recorded."""

import json
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

from lucky_schema.kinds import TEXT

# Each query gives a row's ID and then one JSON text for each of the places named beside it.
_SOURCES = (
    (
        """SELECT wf_invocation_id, workflow_input, workflow_output,
            nullif(json_quote(actual_output), 'null'),
            nullif(json_extract(extras, '$.lucky_error', '$.error'), '[null,null]')
        FROM "WorkflowInvocation" WHERE wf_invocation_id = ?""",
        ("input", "output", "actual output", "error"),
    ),
    (
        'SELECT msg_id, payload FROM "Message" WHERE wf_invocation_id = ? ORDER BY seq, seq_repeat',
        ("message",),
    ),
    (
        """SELECT node_invocation_id, error, output,
            json_extract(metadata, '$.input', '$.attributes', '$.span.trace_id')
        FROM "NodeInvocation" WHERE wf_invocation_id = ?""",
        ("node's error", "node's output", "node's input or attributes"),
    ),
)
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)


class Excerpt(NamedTuple):
    before: str
    match: str
    after: str


@dataclass(frozen=True)
class Hit:
    """A value that has the text. `row_id` is that of the invocation, or of a message or node."""

    place: str
    row_id: str
    text: str
    wanted: str

    def excerpt(self, before: int = 50, after: int = 200) -> Excerpt:
        """The match as it was recorded, and some characters on each side."""
        text, at = self.text, _folded(self.text).index(self.wanted)

        # Folding changes lengths (ß becomes ss), so positions are mapped back through prefixes.
        def folded_length(end: int) -> int:
            return len(_folded(text[:end]))

        ends = range(len(text) + 1)
        start = bisect_right(ends, at, key=folded_length) - 1
        end = bisect_left(ends, at + len(self.wanted), key=folded_length)
        lead = f"…{text[start - before : start]}" if start > before else text[:start]
        return Excerpt(lead, text[start:end], text[end : end + after])


class TextSearch:
    """Finds text in any letter case. It runs in Python, as SQLite folds only ASCII letters."""

    def __init__(self, db: Connection, search: str) -> None:
        self._db, self._wanted = db, _folded(TEXT.encode(search, "search")[1])

    def first_hit(self, wf_invocation_id: str) -> Hit | None:
        """In the invocation's own values, else in its messages, else in its nodes."""
        wanted = self._wanted
        for sql, places in _SOURCES:
            for row_id, *values in self._db.execute(sql, (wf_invocation_id,)):
                for place, stored in zip(places, values, strict=True):
                    # JSON without escapes holds each value as it is, so most needs no parsing.
                    if stored and ("\\" in stored or wanted in _folded(stored)):
                        for text in _texts(_AS_WRITTEN.decode(stored)):
                            if wanted in _folded(text):
                                return Hit(place, row_id, text, wanted)
        return None


def _folded(text: str) -> str:
    """One form for every letter case, and for both ways of writing an accent."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def _texts(value: object) -> Iterator[str]:
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            stack.extend(reversed(value.values()))
        elif isinstance(value, list):
            stack.extend(reversed(value))
