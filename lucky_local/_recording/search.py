"""Searching what messages say."""

import json
import unicodedata
from collections.abc import Callable, Iterator
from sqlite3 import Connection

from lucky_schema.kinds import TEXT

_PAYLOADS = 'SELECT payload FROM "Message" WHERE wf_invocation_id = ?'


def mentions(db: Connection, search: str) -> Callable[[str], bool]:
    """A test of whether any message of an invocation has this text in a value.

    It runs in Python because SQLite folds the case of ASCII letters alone.
    """
    wanted = _folded(TEXT.encode(search, "search")[1])

    def says(payload: str) -> bool:
        # JSON without escapes holds each value as it is, so most payloads need no parsing.
        if "\\" not in payload and wanted not in _folded(payload):
            return False
        return any(wanted in _folded(text) for text in _texts(_AS_WRITTEN.decode(payload)))

    return lambda key: any(says(payload) for (payload,) in db.execute(_PAYLOADS, (key,)))


_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)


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
            stack.extend(value.values())
        elif isinstance(value, list):
            stack.extend(value)
