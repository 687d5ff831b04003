"""Reads the rows of a Parquet file, a batch at a time."""

from pathlib import Path

from lucky_local._core.extras import install_advice
from lucky_local._readers import frames, grid
from lucky_local._readers.columns import NamedRows
from lucky_local._readers.text import open_binary
from lucky_schema.errors import InvalidInput


def read(path: Path, header: bool) -> NamedRows:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InvalidInput(f"Reading {path} {install_advice('parquet')}", "path") from None
    with open_binary(path) as file:
        try:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(frames.BATCH_ROWS)
            for number, row in enumerate(frames.arrow_rows(batches), 1):
                yield f"row {number}", row if header else grid.numbered(list(row.values()))
        except (pyarrow.ArrowException, OSError, KeyError, OverflowError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise InvalidInput(f"{path} cannot be read as Parquet: {cause}", "path") from None
