"""The words that differ between two values."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, Literal

Piece = tuple[Literal["same", "del", "ins"], str]

_MOST_MATCHED = 600
"""Matching takes the square of this, so longer texts are matched by sentence, or not at all."""
_CONTEXT = 200


def changed_words(before: Any, after: Any) -> Iterator[Piece]:
    """Long stretches that are the same are shortened to their ends."""
    old, new = (re.findall(r"\w+|\s+|.", _text(value)) for value in (before, after))
    start = _in_common(old, new)
    end = _in_common(old[start:][::-1], new[start:][::-1])
    yield _same(old[:start])
    yield from _matched(old[start : len(old) - end], new[start : len(new) - end])
    yield _same(old[len(old) - end :])


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _in_common(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _same(words: list[str]) -> Piece:
    text = "".join(words)
    return "same", f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}" if len(text) > 3 * _CONTEXT else text


def _matched(old: list[str], new: list[str]) -> Iterator[Piece]:
    before, after = "".join(old), "".join(new)
    # A word keeps the space after it, or spaces would match and chop a rewrite to bits.
    for unit in (r"\S+\s*|\s+", r"[^.\n]+[.\n]*|[.\n]+", r"(?s).+"):
        old, new = re.findall(unit, before), re.findall(unit, after)
        if max(len(old), len(new)) <= _MOST_MATCHED:
            break
    for kind, a1, a2, b1, b2 in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            yield _same(old[a1:a2])
        else:
            yield "del", "".join(old[a1:a2])
            yield "ins", "".join(new[b1:b2])
