"""Imports a dataset from a file: JSON Lines, JSON, CSV, TSV, Excel or Parquet."""

from pathlib import Path

from lucky_local._core.long_running import Progress, Steps
from lucky_local._core.operation import store_method
from lucky_local._datasets.adding import existing_or_new, whole_split
from lucky_local._datasets.column_mapping import ColumnMapping, Columns
from lucky_local._datasets.versions import DatasetImport, new_version
from lucky_local._readers.table_file import open_table
from lucky_local._readers.text import FilePath
from lucky_schema.errors import InvalidInput


@store_method("datasets.import_file")
def import_file(
    steps: Steps,
    path: FilePath,
    *,
    name: str,
    input: Columns,
    expected: Columns = (),
    split: str | None = None,
    split_column: str | int | None = None,
    metadata: Columns | None = None,
    append: bool = False,
    header: bool = True,
    sheet: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> DatasetImport:
    """Make a file's cases the latest version of a dataset. A bad file imports nothing.

        store.datasets.import_file(
            "test.jsonl", name="gsm8k", input="question", expected="answer", split="test"
        )

    It reads JSON Lines, JSON, CSV, TSV, Excel and Parquet, gzipped or not. One `input` column gives
    its value, and several give a dict; `expected` works alike. A column is a name, a path such as
    `question.stem`, or with `header=False` a number from 1. The other columns are kept as metadata,
    or only those that `metadata` names.

    `split` puts the whole file in one split, and keeps the dataset's other splits. `split_column`
    takes each case's split from a column. `append=True` keeps all the cases that were there.
    """
    mapping, split = ColumnMapping(input, expected, split_column, metadata), whole_split(split)
    if not mapping.inputs:
        raise InvalidInput("input must name at least one column.", "input")
    if split is not None and split_column is not None:
        raise InvalidInput("Give --split or --split-column, not both.", "split")
    file, dataset = Path(path), existing_or_new(steps, name) if append else name
    with new_version(steps, dataset, progress) as version:
        with open_table(file, mapping.wanted, header, sheet, delimiter, encoding) as table:
            located = ((f"{file}, {where}", row) for where, row in table.rows)
            version.receive(mapping.cases(located, blank=table.blank), str(file), split)
        mapping.warn_of_missing_answers(str(file))
        return version.append() if append else version.overwrite(split)
