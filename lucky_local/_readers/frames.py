"""Reads the rows of tables in memory: pandas, Polars, Arrow and Hugging Face datasets.

It imports none of those packages. A program that has such a table has imported its package.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from lucky_schema.errors import InvalidInput

BATCH_ROWS = 256


def rows(table: Any) -> Iterator[dict[str, Any]] | None:
    """Each row's plain Python values by column name, or None if this is no such table."""
    if is_instance(table, "pandas", "DataFrame"):
        return _pandas_rows(table)
    if is_instance(table, "polars", "DataFrame"):
        return map(_with_nulls, table.iter_rows(named=True))
    if is_instance(table, "pyarrow", "Table"):
        return arrow_rows(table.to_batches(BATCH_ROWS))
    if is_instance(table, "datasets", "Dataset", "IterableDataset"):
        return map(_with_nulls, table.with_format(None))
    return None


def arrow_rows(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        _require_distinct(batch.schema.names)
        yield from map(_with_nulls, batch.to_pylist(maps_as_pydicts="strict"))


def is_instance(value: object, package: str, *classes: str) -> bool:
    """Without importing the package. A user's own module of that name may lack the classes."""
    return isinstance(value, tuple(getattr(sys.modules.get(package), c, ()) for c in classes))


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(
                f"The table has {count} columns named {name!r}. Rename one.", "cases"
            )


def _with_nulls(row: dict[str, Any]) -> dict[str, Any]:
    """NaN marks a missing cell. pandas saves an index without a name as `__index_level_0__`."""
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in row.items()
        if not name.startswith("__index_level_")
    }


def _pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    names = list(map(str, frame.columns))
    _require_distinct(names)
    for values in frame.itertuples(index=False, name=None):
        yield _with_nulls(dict(zip(names, map(_from_pandas, values), strict=True)))


def _from_pandas(value: Any) -> Any:
    """A frame that was read from Parquet has NumPy arrays for lists, at any depth."""
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, numpy.ndarray | numpy.number):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_from_pandas, value))
    if isinstance(value, dict):
        return {key: _from_pandas(item) for key, item in value.items()}
    return value
