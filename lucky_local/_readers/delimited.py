"""CSV and TSV. The header is the first row that has the wanted columns, under any delimiter."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from lucky_local._readers import columns
from lucky_local._readers.text import MAX_ENTRY, Text

HEADER_WITHIN = 50
"""Lines of titles and notes that may come first."""
_LONGEST_HEADER = 100_000


class _Header(NamedTuple):
    found: int
    """How many of the wanted columns it has."""
    start: int
    delimiter: str
    names: list[str]
    is_spaced: bool


def _candidates(head: list[str], wanted: Sequence[str], delimiters: str) -> Iterator[_Header]:
    for start, line in enumerate(head):
        for delimiter in delimiters if line.strip() and len(line) < _LONGEST_HEADER else "":
            lines = (each[:_LONGEST_HEADER] for each in head[start:])
            names = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            found = sum(bool(columns.places(name, names)) for name in wanted)
            is_spaced = line.count(f"{delimiter} ") == len(names) - 1 > 0
            yield _Header(found, start, delimiter, names, is_spaced)


def _find_header(text: Text, head: list[str], wanted: Sequence[str], delimiters: str) -> _Header:
    # A title can equal the one wanted name, but it fills fewer cells than the header does.
    header = max(
        _candidates(head, wanted, delimiters),
        key=lambda it: (it.found, sum(map(bool, it.names)) > 1, -it.start, len(it.names)),
        default=None,
    )
    if header is None:
        raise text.fault(1, "the file is empty, or does not start with a header row.")
    for name in wanted:
        if len(columns.places(name, header.names)) != 1:
            raise text.fault(header.start + 1, columns.why_not(name, header.names))
    return header


def _rows(text: Text, lines: Iterable[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True
    )
    line = header.start + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.start + reader.line_num + 1
    except csv.Error as error:
        cause = (
            'text follows a closing quote. Quote the whole cell, and write a quote in it as "".'
            if "expected after" in str(error)
            else f"a quote is never closed, or a cell is past the limit of {MAX_ENTRY >> 20} MiB."
        )
        raise text.fault(line, cause) from None


def read(text: Text, wanted: Sequence[str], usual: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and its wanted cells. `usual` is the delimiter of a one-column file."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ENTRY))
    first, lines = text.line, text.lines()
    head = ["\n"] * (first - 1) + list(islice(lines, HEADER_WITHIN))
    header = _find_header(text, head, wanted, f"{usual},;\t|")
    places = [columns.places(name, header.names)[0] for name in wanted]
    rows = _rows(text, chain(head[header.start :], lines), header)
    names = next(rows)[1]
    width = max(place for place, name in enumerate(names, 1) if name.strip())
    for line, cells in rows:
        if cells == names or not any(map(str.strip, cells)):
            continue
        # Cells past the last name are a column without one only if the header has room for it.
        if any(map(str.strip, cells[len(names) :])):
            advice = f"Put quotes round a cell that holds {header.delimiter!r}."
            raise text.fault(line, f"it has {len(cells)} cells, and the header {width}. {advice}")
        if len(cells) <= max(places):
            lacked = next(n for n, place in zip(wanted, places, strict=True) if place >= len(cells))
            cause = f"it ends after {len(cells)} of {width} cells, before {lacked!r}."
            raise text.fault(line, f"{cause} Complete the row, or remove it.")
        yield line, [cells[place] for place in places]
