"""Adds cases to a dataset from Python values: dicts, data frames and Hugging Face datasets."""

import os
from collections.abc import Iterable, Iterator, Mapping
from sqlite3 import Connection
from typing import Any

from lucky_local._core.long_running import Progress, Steps
from lucky_local._core.operation import store_method
from lucky_local._datasets import cases as dataset_cases
from lucky_local._datasets.column_mapping import ColumnMapping, Columns, NewCase
from lucky_local._datasets.records import RECORDS
from lucky_local._datasets.staging import split_name
from lucky_local._datasets.versions import DatasetImport, new_version
from lucky_local._readers import frames
from lucky_schema.engine import rows
from lucky_schema.errors import InvalidInput, NotFound
from lucky_schema.kinds import ID, refuse
from lucky_schema.tables import DataSet


@store_method("datasets.add")
def add(
    steps: Steps,
    name: str,
    cases: Any,
    *,
    input: Columns | None = None,
    expected: Columns | None = None,
    split: str | None = None,
    split_column: str | int | None = None,
    metadata: Columns | None = None,
    progress: Progress | None = None,
) -> DatasetImport:
    """Make `cases` the latest version of a dataset, in place of the cases that it had.

        store.datasets.add("sums", [{"input": "2+2", "expected": "4", "level": "easy"}])
        store.datasets.add("gsm8k", frame, input="question", expected="answer", split="test")

    `cases` is an iterable of dicts, a DataFrame, a Hugging Face dataset, or a dict of those by
    split, such as a `DatasetDict`. `input`, `expected` and `split_column` name its columns, if they
    are not called `input`, `expected` and `split`. The others are kept as metadata, or only those
    that `metadata` names.

    With `split`, only that split is replaced. Adding the same cases again changes nothing. A
    version that drops most of the cases gives a warning; `append()` keeps them.
    """
    mapping, split = ColumnMapping(input, expected, split_column, metadata), whole_split(split)
    with new_version(steps, name, progress) as version:
        version.receive(_cases(cases, mapping), "cases", split)
        mapping.warn_of_missing_answers("cases")
        return version.overwrite(split)


@store_method("datasets.append")
def append(
    steps: Steps,
    name: str,
    cases: Any,
    *,
    input: Columns | None = None,
    expected: Columns | None = None,
    split: str | None = None,
    split_column: str | int | None = None,
    metadata: Columns | None = None,
    replace: str | None = None,
    progress: Progress | None = None,
) -> DatasetImport:
    """Make a new version of a dataset, with `cases` after those that it has.

    The arguments are those of `add()`. A missing dataset is created, and a case that is there
    already is left as it is. Each call stores a version, so append many cases at once.

    `replace` is the ID of a case to correct. The one new case takes its position, and its splits,
    metadata, rubric and output schema unless it brings its own.
    """
    mapping, split = ColumnMapping(input, expected, split_column, metadata), whole_split(split)
    new_cases = _cases(cases, mapping)
    if replace is not None:
        replace = ID.encode(replace, "replace")[1]
        new_cases = _inheriting(steps, new_cases, replace)
    with new_version(steps, existing_or_new(steps, name), progress) as version:
        version.receive(new_cases, "cases", split)
        mapping.warn_of_missing_answers("cases")
        return version.append() if replace is None else version.replace(replace)


def add_examples(
    steps: Steps, name: str, splits: Mapping[str, Iterable[Mapping[str, Any]]]
) -> dict[str, list[str]]:
    """Like `add()`, but it returns the case ID at each position of each split, repeats included.

    It is for optimizers, which refer to examples by position, and may use one list as two splits.
    """
    mapping = ColumnMapping()
    with new_version(steps, name) as version:
        ids = {
            split: [version.receive_one(case, split) for case in _rows(split, examples, mapping)]
            for split, examples in splits.items()
        }
        if any(ids.values()):
            version.overwrite(quietly=True)
        return ids


def whole_split(split: str | None) -> str | None:
    """The checked `split` argument."""
    if split is not None and not split_name(split):
        refuse("split", "a name such as 'test'", split)
    return split_name(split)


def existing_or_new(steps: Steps, name: str) -> str | DataSet:
    """The dataset with this name or ID, or the name if there is none."""

    def find(db: Connection) -> str | DataSet:
        try:
            return dataset_cases.find(db, name)
        except NotFound:
            return name

    return steps.read(find)


def _cases(cases: Any, mapping: ColumnMapping) -> Iterator[NewCase]:
    if not isinstance(cases, Mapping):
        yield from _rows("cases", cases, mapping)
        return
    if cases.keys() & {"input", "workflow_input", *mapping.inputs}:
        refuse("cases", "a list of dicts, even for one case", cases)
    for key, part in cases.items():
        split = whole_split(key)
        for case in _rows(f"cases[{key!r}]", part, mapping):
            yield case._replace(split=split)


def _rows(source: str, cases: Any, mapping: ColumnMapping) -> Iterator[NewCase]:
    table = frames.rows(cases)
    if table is None:
        if isinstance(cases, str | os.PathLike) and source == "cases":
            raise InvalidInput("cases is a path or text. Use datasets.import_file().", "cases")
        if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
            refuse(source, "an iterable of dicts, a DataFrame or a Hugging Face dataset", cases)
    located = ((f"{source}[{index}]", row) for index, row in enumerate(table or cases))
    return mapping.cases(located, strict=table is None)


def _inheriting(steps: Steps, cases: Iterable[NewCase], old_id: str) -> Iterator[NewCase]:
    old = steps.read(lambda db: rows.load(db, RECORDS, old_id))
    inherited = {"rubric": old.rubric, "output_schema_json": old.output_schema_json}
    return (case._replace(fields=inherited | case.fields) for case in cases)
