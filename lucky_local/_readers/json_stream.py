"""Reads the values of a JSON file one at a time, each with the line that it starts on."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lucky_local._readers.text import MAX_ENTRY, Text
from lucky_schema.jsonvalue import MAX_DEPTH

_CHUNK = 64 * 1024
_SPACE = re.compile("[ \t\n\ufeff]*")  # concatenated files have a byte-order mark each
_MAX_TOKEN = 16
"""This near the buffer's end, a token such as `-Infinity` may be cut off, so more is read."""


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r:.60} twice. Remove one.")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)


class _Scanner:
    """Runs the standard JSON decoder on a buffer that moves through the file."""

    def __init__(self, text: Text) -> None:
        self.line = text.line
        self._text = text
        self._buffer = ""
        self._index = 0

    def _move_to(self, index: int) -> None:
        self.line += self._buffer.count("\n", self._index, index)
        self._index = index

    def _read_more(self) -> bool:
        rest = self._buffer[self._index :]
        if len(rest) > MAX_ENTRY:
            limit = f"the limit of {MAX_ENTRY >> 20} MiB"
            raise self._text.fault(self.line, f"the JSON value that starts here is past {limit}.")
        more = self._text.read(max(_CHUNK, len(rest)))
        if more:
            self._buffer, self._index = rest + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._index):
                self._move_to(space.end())
            if self._index < len(self._buffer) or not self._read_more():
                return self._buffer[self._index : self._index + 1]

    def take(self, character: str) -> bool:
        if found := self.peek() == character:
            self._index += 1
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._index)
            except json.JSONDecodeError as error:
                is_near_end = len(self._buffer) - error.pos < _MAX_TOKEN
                if (is_near_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                raise self._text.fault(self.line, self._explain(error)) from None
            except RecursionError:
                cause = f"its JSON is nested more than {MAX_DEPTH} levels deep."
                raise self._text.fault(self.line, cause) from None
            except ValueError as error:
                raise self._text.fault(self.line, str(error).partition("; use sys.")[0]) from None
            if len(self._buffer) - end >= _MAX_TOKEN or not self._read_more():
                line = self.line
                self._move_to(end)
                return line, value

    def _explain(self, error: json.JSONDecodeError) -> str:
        line = self.line + self._buffer.count("\n", self._index, error.pos)
        found = self._buffer[error.pos : error.pos + 20].partition("\n")[0]
        if error.pos == len(self._buffer) or error.msg.startswith("Unterminated"):
            return "the file ends inside the JSON that starts here. It may have been cut short."
        where = repr(found) if found else "the line's end"
        where += f" on line {line}" if line != self.line else ""
        return f"this is not valid JSON: {error.msg.removesuffix(' at')} at {where}."


def entries(text: Text, *, rows_are_arrays: bool = False) -> Iterator[tuple[int, Any]]:
    """The values of JSON Lines, or the items of a JSON array unless `rows_are_arrays`."""
    scanner = _Scanner(text)
    while scanner.peek():
        if rows_are_arrays or not scanner.take("["):
            yield scanner.value()
            continue
        while not scanner.take("]"):
            if not scanner.peek():
                cause = "the file ends before its array does. It may have been cut short."
                raise text.fault(scanner.line, cause)
            yield scanner.value()
            if not scanner.take(",") and scanner.peek() not in ("]", ""):
                raise text.fault(scanner.line, "this is not valid JSON: a comma is missing.")


def document(text: Text) -> Any:
    """The one value of a JSON file."""
    scanner = _Scanner(text)
    if not scanner.peek():
        raise text.fault(1, "the file is empty.")
    _, value = scanner.value()
    if scanner.peek():
        raise text.fault(scanner.line, "more follows the JSON value. The file must hold just one.")
    return value
