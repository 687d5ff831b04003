"""Tells which case or candidate a model call was for, by the text that it sent."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lucky_local._traces.model import Span

_TOKEN = re.compile(r"\w+|\S")


class Matcher:
    """Finds the one of several JSON values that a text quotes, whatever its spacing.

    A value is recognised by its longest text that none of the others has.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self._size = len(values)
        texts = [set(map(_spaced, _texts(value))) for value in values]
        owners = Counter(text for each in texts for text in each)
        unique = [sorted(text for text in each if owners[text] == 1) for each in texts]
        self._marks = [max(each, key=len, default="") for each in unique]
        # Indexed by its rarest word, so that a large batch is not searched once for each call.
        uses = Counter(word for mark in self._marks for word in set(mark.split()))
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for position, mark in enumerate(self._marks):
            if words := mark.split():
                self._by_word[min(words, key=uses.__getitem__)].append(position)

    def find(self, value: Any, ignoring: Any = None) -> int | None:
        """The position of the value that is quoted outside `ignoring`, if only one is."""
        if self._size == 1:
            return 0
        text = "\n".join(map(_spaced, _texts(value)))
        for ignored in map(_spaced, _texts(ignoring)):
            text = text.replace(ignored, " \n ") if ignored.strip() else text
        likely = (each for word in set(text.split()) for each in self._by_word.get(word, ()))
        found = {self._marks[each]: each for each in likely if self._marks[each] in text}
        longest = max(found, key=len, default=None)
        # "2 + 2" is also found where "2 + 2 + 2" is quoted.
        return found[longest] if longest and all(mark in longest for mark in found) else None


def calls_in(spans: Sequence[Span]) -> list[list[Span]]:
    """Group the spans by their outermost one."""
    by_id = {span.node_invocation_id: span for span in spans}
    calls = defaultdict(list)
    for span in spans:
        top = span
        while parent := by_id.get(top.parent_node_invocation_id or ""):
            top = parent
        calls[top.node_invocation_id].append(span)
    return list(calls.values())


def content_of(call: Sequence[Span], *, sent_only: bool) -> list[Any]:
    """The attributes that hold a call's prompts, and perhaps its answers."""
    words = ("input", "prompt", "system") + (() if sent_only else ("output", "completion"))
    found: list[Any] = []
    for span in call:
        found += [
            value
            for name, value in span.attributes.items()
            if any(word in name for word in words) and not isinstance(value, int | float)
        ]
        found += [e.attributes for e in span.events if not (sent_only and "choice" in e.name)]
    return found


def _texts(value: Any) -> Iterator[str]:
    """Every text and number in a value, including those inside JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _spaced(text: str) -> str:
    return f" {' '.join(_TOKEN.findall(text))} "
