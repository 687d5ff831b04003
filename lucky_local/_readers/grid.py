"""Finds the header of a grid of text cells, and names each row's cells. CSV and Excel share it."""

from collections import Counter
from collections.abc import Sequence

from lucky_local._readers import columns

HEADER_WITHIN = 50
"""How many rows of titles and notes may come before the header."""


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def header_rank(cells: Sequence[str], wanted: Sequence[str]) -> tuple[int, bool]:
    """Higher for a row that is more likely to be the header."""
    # A title can equal the one wanted name, but it fills fewer cells than the header does.
    matches = sum(bool(columns.indexes(name, cells)) for name in wanted)
    return matches, sum(map(bool, cells)) > 1


def header_problem(cells: Sequence[str], wanted: Sequence[str]) -> str | None:
    """Why a row cannot be the header, or None if it has each wanted column once."""
    for name in wanted:
        if len(columns.indexes(name, cells)) != 1:
            problem = columns.explain_mismatch(name, cells)
            if header_rank(cells, wanted)[0] == 0:
                problem += " If there is no header row, use --no-header and number the columns."
            return problem
    return None


def column_names(header: Sequence[str]) -> dict[int, str]:
    """Each named column's name, by index. A repeated name gets a number: `note`, `note (2)`."""
    names, seen = {}, Counter[str]()
    for index, cell in enumerate(header):
        if name := cell.replace("\ufeff", "").strip():
            seen[name] += 1
            names[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names


def named(cells: Sequence[str], names: dict[int, str]) -> dict[str, str]:
    return {name: cells[index] if index < len(cells) else "" for index, name in names.items()}


def trimmed(cells: list[str], width: int) -> list[str]:
    """At least `width` cells, and no empty ones at the end beyond those."""
    last = max((number for number, cell in enumerate(cells, 1) if cell), default=0)
    return cells[:last] + [""] * (width - last)


def numbered(cells: Sequence[object]) -> dict[str, object]:
    """A row of a table without a header, whose columns count from 1."""
    return {str(number): cell for number, cell in enumerate(cells, 1)}
