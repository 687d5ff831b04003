"""Reads a table's rows from JSON: a list or stream of rows, or any layout of pandas' `to_json`."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from lucky_local._readers import columns, grid, json_stream
from lucky_local._readers.columns import NamedRows
from lucky_local._readers.text import Text, format_suffix
from lucky_schema.errors import InvalidInput, warn

SUFFIXES = (".json", ".jsonl", ".ndjson")

_Items = Iterator[tuple[str, Any]]


def read(text: Text, wanted: Sequence[str], header: bool) -> NamedRows:
    """A row is an object, or an array if the first is a header or the columns are numbered."""
    names: list[str] | None = None
    for count, (where, row) in enumerate(_items(text, wanted, header)):
        if isinstance(row, list) and not header:
            yield where, grid.numbered(row)
        elif isinstance(row, list) and count == 0:
            names = list(map(str, row))
            if problem := grid.header_problem(names, wanted):
                raise _error(text, where, problem)
        elif isinstance(row, list) and names is not None:
            yield where, _zipped(text, where, names, row)
        elif isinstance(row, dict) and header:
            yield where, row
        elif isinstance(row, dict):
            cause = f"its columns have names: {columns.listed(row)}. Use them, without --no-header."
            raise _error(text, where, cause)
        elif not header:
            yield where, grid.numbered([row])
        else:
            raise _error(text, where, f"a case must be a JSON object; got {row!r:.40}.")


def _error(text: Text, where: str, cause: str) -> InvalidInput:
    return InvalidInput(f"{text.path}, {where}: {cause}", "path")


def _zipped(text: Text, where: str, names: list[Any], row: Any) -> dict[str, Any]:
    if not isinstance(row, list) or len(row) != len(names):
        raise _error(text, where, f"a row must be an array of {len(names)}; got {row!r:.40}.")
    return {name: row[index] for index, name in grid.column_names(list(map(str, names))).items()}


def _items(text: Text, wanted: Sequence[str], header: bool) -> _Items:
    is_array = text.first_character() == "["
    is_lines = format_suffix(text.path) in (".jsonl", ".ndjson")
    entries = json_stream.entries(text, rows_are_arrays=is_lines and not header)
    first = list(islice(entries, 2))
    is_alone = len(first) == 1 and not is_array
    for line, entry in chain(first, entries):
        table = None
        if isinstance(entry, dict):
            if is_alone:
                table = _with_declared_columns(text, entry)
                table = table or _by_column(text, entry, wanted, is_lines)
            table = table or _wrapped(entry, wanted, is_alone)
        if table is None:
            yield f"line {line}", entry
        else:
            yield from ((f"line {line}, {where}", row) for where, row in table)


def _by_column(
    text: Text, entry: dict[str, Any], wanted: Sequence[str], is_lines: bool
) -> _Items | None:
    """The rows of `{"question": {"0": …, "1": …}}` or of `{"question": […, …]}`.

    Either could be one case instead, unless its rows are numbered as pandas numbers them.
    """
    cells = list(entry.values())
    if cells and all(isinstance(each, list) and len(each) == len(cells[0]) for each in cells):
        by_label = [dict(enumerate(each)) for each in cells]
    elif cells and all(isinstance(each, dict) for each in cells):
        by_label = cells
    else:
        return None
    labels = list(dict.fromkeys(chain.from_iterable(by_label)))

    def row(label: Any) -> dict[str, Any]:
        return {name: column.get(label) for name, column in zip(entry, by_label, strict=True)}

    if not labels:
        return iter(())
    if not any(columns.lookup(name, row(labels[0])) for name in wanted):
        return None
    if not all(isinstance(label, str) and _is_number(label) for label in labels):
        if is_lines or any(len(column) != len(labels) for column in by_label):
            return None
        warn(
            f"{text.path} was read as a table of {len(labels):,} rows, with the columns "
            f"{columns.listed(entry)}. If it is a single case, put it inside [ and ]."
        )
    return (_labelled(label, row(label)) for label in labels)


def _wrapped(entry: dict[str, Any], wanted: Sequence[str], is_alone: bool) -> _Items | None:
    """The rows inside an object that is not itself a row."""
    if any(columns.lookup(name, entry) for name in wanted):
        return None
    if is_alone and entry and all(isinstance(row, dict) for row in entry.values()):
        first = next(iter(entry.values()))
        if all(map(_is_number, entry)) or any(columns.lookup(name, first) for name in wanted):
            return (_labelled(label, row) for label, row in entry.items())
    keys = [k for k, v in entry.items() if v and isinstance(v, list) and isinstance(v[0], dict)]
    if len(keys) == 1:  # such as {"examples": [...]}
        return ((f"item {n} of {keys[0]!r:.40}", row) for n, row in enumerate(entry[keys[0]], 1))
    return None


def _with_declared_columns(text: Text, entry: dict[str, Any]) -> _Items | None:
    """The rows of pandas' `table` and `split` layouts."""
    if not isinstance(entry.get("data"), list):
        return None
    schema = entry.get("schema")
    if isinstance(schema, dict) and "pandas_version" in schema:
        return _pandas_table(entry["data"], has_index=schema.get("primaryKey") == ["index"])
    if isinstance(entry.get("columns"), list) and entry.keys() <= {"columns", "index", "data"}:
        return _pandas_split(text, entry)
    return None


def _pandas_table(rows: list[Any], *, has_index: bool) -> _Items:
    for number, row in enumerate(rows):
        if has_index and isinstance(row, dict):
            yield _labelled(row.pop("index", number), row)
        else:
            yield f"row {number}", row


def _pandas_split(text: Text, entry: dict[str, Any]) -> _Items:
    labels = entry.get("index")
    if not isinstance(labels, list) or len(labels) != len(entry["data"]):
        labels = range(len(entry["data"]))
    for label, cells in zip(labels, entry["data"], strict=True):
        yield _labelled(label, _zipped(text, f"row {label!r:.40}", entry["columns"], cells))


def _labelled(label: Any, row: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A row's label is kept as the column `index`, unless it is just a number."""
    if isinstance(label, float) or _is_number(str(label)):
        return f"row {label}", row
    return f"row {label!r:.40}", {"index": label} | row


def _is_number(label: str) -> bool:
    return label.removeprefix("-").isdecimal()
