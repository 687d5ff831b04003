"""Making what a span holds fit the store. Nobody is there to mend a refused value and try again."""

import base64
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from lucky_schema import jsonvalue

MIB = 1024 * 1024

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]+")
_DEEPEST = jsonvalue.MAX_DEPTH - 10
_FEWEST_ITEMS = 16
_LEFT_OUT = "[cut: too large]"


def text(value: object) -> str:
    """With U+FFFD for each lone surrogate."""
    string = str(value)
    if string.isascii():
        return string
    return string.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def identifier(name: object, default: str) -> str:
    """1 to 255 bytes with no control characters."""
    line = _CONTROL.sub(" ", text(name)).strip()
    return line.encode()[:255].decode(errors="ignore") or default


def parsed(value: Any) -> Any:
    """What a JSON string holds. Any other value stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


class Fitter:
    """Remembers whether it had to cut anything."""

    def __init__(self) -> None:
        self.has_cut = False
        self._values = 0

    def fit(self, value: Any, most_bytes: int) -> Any:
        """Plain JSON within the store's limits. The longest strings and lists are cut first."""
        longest = most_bytes
        while longest >= 64:
            self._values = 0
            copy = self._copy(value, longest, 0)
            if self._values < jsonvalue.MAX_VALUES and len(_encoded(copy)) <= most_bytes:
                return copy
            longest //= 2
        self.has_cut = True
        return _LEFT_OUT

    def _copy(self, value: Any, longest: int, depth: int) -> Any:
        self._values += 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return int(value) if value.bit_length() < 4096 else self._cut(_LEFT_OUT)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, bytes):
            value = base64.b64encode(value).decode()
        if isinstance(value, str) or not isinstance(value, Mapping | list | tuple):
            return self._string(str(value), longest)
        if depth >= _DEEPEST:
            return self._cut(_LEFT_OUT)
        most = max(longest // 4, _FEWEST_ITEMS)
        note = self._cut(f"[cut: {len(value) - most:,} more items]") if len(value) > most else None
        if not isinstance(value, Mapping):
            items = [self._copy(item, longest, depth + 1) for item in value[:most]]
            return [*items, note] if note else items
        members: dict[str, Any] = {}
        for key, item in islice(value.items(), most):
            name = jsonvalue.free_key(self._string(str(key), longest), members)
            members[name] = self._copy(item, longest, depth + 1)
        return {**members, note: None} if note else members

    def _string(self, value: str, longest: int) -> str:
        if len(value) > longest:
            value = self._cut(f"{value[:longest]}[cut: {len(value) - longest:,} more characters]")
        return text(value)

    def _cut(self, replacement: str) -> str:
        self.has_cut = True
        return replacement


def _encoded(value: Any) -> bytes:
    return jsonvalue.dumps(value).encode()
