"""Finding the parts of a serialized value that earlier values already hold.

It works on bytes, so it serves lists, dicts and text alike, and cannot change a value.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

MIN_MATCH_BYTES = 256
"""Shorter matches are mostly what all messages have in common, and are not worth a piece."""
_FIRST_STRIDE = 8
_REACH_PER_STRIDE = 1024


class Match(NamedTuple):
    length: int
    start: int
    source: int
    offset: int


def matches(data: bytes, sources: Sequence[bytes]) -> Iterator[Match]:
    """Runs of `data` that are in `sources`, in order and without overlap.

    After each miss it steps further and looks further from the last match, so that a small edit
    costs a small search, and wholly new data only a few large ones.
    """
    cursors = [0] * len(sources)
    done, position, stride = 0, 0, _FIRST_STRIDE
    while position + MIN_MATCH_BYTES <= len(data):
        probe, reach = data[position : position + MIN_MATCH_BYTES], stride * _REACH_PER_STRIDE
        found = []
        for number, (source, cursor) in enumerate(zip(sources, cursors, strict=True)):
            offset = source.find(probe, cursor, cursor + reach)
            if offset < 0:
                offset = source.find(probe, max(0, cursor - reach), cursor + MIN_MATCH_BYTES)
            if offset >= 0:
                before, after = _extent(data, position, done, source, offset)
                found.append(Match(before + after, position - before, number, offset - before))
        if not found:
            position, stride = position + stride, stride * 2
            continue
        yield (best := max(found))
        cursors[best.source] = best.offset + best.length
        done = position = best.start + best.length
        stride = _FIRST_STRIDE


def _extent(data: bytes, at: int, floor: int, source: bytes, offset: int) -> tuple[int, int]:
    """How far the two agree before and after these offsets."""
    view = memoryview(data)
    before = _longest(
        min(at - floor, offset),
        lambda near, far: source.startswith(view[at - far : at - near], offset - far),
    )
    after = _longest(
        min(len(data) - at, len(source) - offset),
        lambda near, far: source.startswith(view[at + near : at + far], offset + near),
    )
    return before, after


def _longest(most: int, agree: Callable[[int, int], bool]) -> int:
    """A bisection that compares each range once. It tries the whole first, as lists mostly grow."""
    low, high, middle = 0, most, most
    while low < high:
        if agree(low, middle):
            low = middle
        else:
            high = middle - 1
        middle = (low + high + 1) // 2
    return low
