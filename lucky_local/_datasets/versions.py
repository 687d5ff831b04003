"""Adding a version of a dataset.

Every row comes from the dataset's name and its cases alone, so that two laptops make the same rows
and the server shares them. Stored files hold these IDs: their derivation must never change.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from sqlite3 import Connection
from typing import Any

from lucky_local._core.long_running import REPORT_EVERY, Progress, Steps
from lucky_local._core.operation import store_method
from lucky_local._datasets import cases as dataset_cases
from lucky_local._datasets.records import DATASET_VERSIONS, DATASETS, RECORDS, list_versions
from lucky_local._readers.scratch import Scratch, batches, scratch
from lucky_schema.catalog import check_size
from lucky_schema.engine import rows
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id
from lucky_schema.kinds import ID, Stored, now, refuse, stamp

_FIELDS = ("workflow_input", "ground_truth", "output_schema_json", "rubric")
_COLUMNS = ", ".join(_FIELDS)
_STAGE = f"CREATE TABLE cases (position INTEGER PRIMARY KEY, id TEXT UNIQUE, {_COLUMNS})"
_ADD_RECORD = f"""INSERT INTO "DatasetRecord"
    (dataset_id, created_at, dataset_record_id, {_COLUMNS})
    VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_ADD_MEMBER = """INSERT INTO "DatasetVersionRecord"
    (membership_id, dataset_version_id, dataset_record_id, position)
    VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"""

_Insert = tuple[str, tuple[Stored, ...]]


@dataclass(frozen=True)
class DatasetImport:
    """What adding or importing a dataset did."""

    name: str
    dataset_id: str
    dataset_version_id: str
    is_new_version: bool
    cases: int
    added: int
    """Cases that the dataset did not have before."""
    duplicates: int
    """Repeats of an earlier case, which count once."""


@store_method("datasets.add")
def add(
    steps: Steps,
    name: str,
    cases: Iterable[Mapping[str, Any]],
    *,
    progress: Progress | None = None,
) -> DatasetImport:
    """Make `cases` the latest version of a dataset. Adding the same again changes nothing.

    A case has `workflow_input`, and may have `ground_truth`, `rubric` and `output_schema_json`.
    """
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        refuse("cases", "an iterable of dicts", cases)
    placed = ((f"cases[{position}]", case) for position, case in enumerate(cases))
    return add_placed(steps, name, placed, "cases", progress)


def add_placed(
    steps: Steps,
    name: str,
    cases: Iterable[tuple[str, Mapping[str, Any]]],
    source: str,
    progress: Progress | None,
) -> DatasetImport:
    """Each case comes with its place, and all with their `source`, for errors to name."""
    report = steps.reporter(progress)
    with scratch(_STAGE) as stage:
        version = _Version(ID.encode(name, "name")[1], stage)
        # Every case is checked before the first write, and with no lock held.
        for done, (place, case) in enumerate(cases, 1):
            try:
                version.take(case)
            except InvalidInput as error:
                raise InvalidInput(f"{place}: {error}", error.field) from None
            if done % REPORT_EVERY == 0:
                report("Reading", done, None)
        if not version.cases:
            raise InvalidInput(f"{source} holds no case, so nothing was imported.", "cases")
        return version.store(steps, report)


class _Version:
    """Cases that wait on disk, since their version's ID depends on the last of them."""

    def __init__(self, name: str, stage: Scratch) -> None:
        self.cases = self._duplicates = self._added = 0
        self._name, self._stage = name, stage
        self._dataset_id = dataset_cases.dataset_id_for(name)
        self._dataset = DATASETS.new({"dataset_id": self._dataset_id, "name": name})
        self._digest = hashlib.sha256()

    def take(self, case: Mapping[str, Any]) -> None:
        if not isinstance(case, Mapping):
            refuse("case", "a dict with workflow_input and ground_truth", case)
        for key in case.keys() - _FIELDS:
            raise InvalidInput(f"a case has no {key!r}. Its keys are {_COLUMNS}.", "cases")
        draft = RECORDS.draft(case)
        if "workflow_input" not in draft.stored:
            raise InvalidInput("workflow_input is required; got None.", "workflow_input")
        record_id = derived_id("DatasetRecord", self._name, draft.values)
        check_size(draft.stored | {"dataset_record_id": record_id, "dataset_id": self._dataset_id})
        sql = "INSERT OR IGNORE INTO cases VALUES (?, ?, ?, ?, ?, ?)"
        if self._stage.execute(
            sql, self.cases, record_id, *map(draft.stored.get, _FIELDS)
        ).rowcount:
            self.cases += 1
            self._digest.update(record_id.encode())
        else:
            self._duplicates += 1

    @property
    def _id(self) -> str:
        return derived_id("DatasetVersion", self._name, self._digest.hexdigest())

    def store(self, steps: Steps, report: Progress) -> DatasetImport:
        """A big version takes many commits. Readers pass over it until it is whole."""
        before = steps.read(lambda db: dataset_cases.latest(db, self._dataset_id))
        stored = steps.read(lambda db: rows.get(db, DATASET_VERSIONS, self._id))
        if not (stored and steps.read(lambda db: dataset_cases.is_whole(db, stored))):
            done = 0
            for batch in batches(chain(self._records(), self._members()), _size):
                steps.write(partial(self._write, batch))
                done += len(batch)
                report("Storing", done // 2, self.cases)
        version_id = steps.write(self._make_latest)
        return DatasetImport(
            name=self._name,
            dataset_id=self._dataset_id,
            dataset_version_id=version_id,
            is_new_version=before is None or before.dataset_version_id != version_id,
            cases=self.cases,
            added=self._added,
            duplicates=self._duplicates,
        )

    def _records(self) -> Iterator[_Insert]:
        """In order of ID, so that each commit touches few pages of the indexes."""
        shared = (self._dataset_id, stamp(now()))
        for case in self._stage.execute(f"SELECT id, {_COLUMNS} FROM cases ORDER BY id"):
            yield _ADD_RECORD, shared + case

    def _members(self) -> Iterator[_Insert]:
        version_id = self._id
        for position, record_id in self._stage.execute("SELECT position, id FROM cases ORDER BY 1"):
            membership_id = f"{version_id[:-8]}{position:08x}"
            yield _ADD_MEMBER, (membership_id, version_id, record_id, position)

    def _write(self, batch: list[_Insert], db: Connection) -> None:
        if not rows.exists(db, DATASETS, self._dataset_id):
            rows.create(db, DATASETS, self._dataset)
        if not rows.exists(db, DATASET_VERSIONS, self._id):
            self._create_version(db, self._id)
        self._added += db.executemany(
            _ADD_RECORD, [values for sql, values in batch if sql is _ADD_RECORD]
        ).rowcount
        db.executemany(_ADD_MEMBER, [values for sql, values in batch if sql is _ADD_MEMBER])

    def _make_latest(self, db: Connection) -> str:
        """A file that was changed back gets a version that points at the earlier one.

        Unlike a new time on the earlier one, which may be a teammate's row, this syncs.
        """
        latest = dataset_cases.latest(db, self._dataset_id)
        version_id = latest.dataset_version_id if latest else self._id
        if latest and dataset_cases.members_of(latest) != self._id:
            while rows.exists(db, DATASET_VERSIONS, version_id):
                version_id = derived_id("DatasetVersion", self._name, self._id, version_id)
            self._create_version(db, version_id, same_as=self._id)
        return version_id

    def _create_version(self, db: Connection, version_id: str, **notes: str) -> None:
        digest = self._digest.hexdigest()
        version = {
            "dataset_version_id": version_id,
            "dataset_id": self._dataset_id,
            "name": self._name,
            "snapshot_metadata": {"cases": self.cases, "lucky_digest": digest, **notes},
            "created_at": self._after_every_version(db),
        }
        rows.create(db, DATASET_VERSIONS, DATASET_VERSIONS.new(version))

    def _after_every_version(self, db: Connection) -> datetime:
        """Now, unless a teammate's clock runs ahead of ours."""
        newest = list_versions(db, self._dataset_id, limit=1)
        return max([now(), *(each.created_at + timedelta(microseconds=1) for each in newest)])


def _size(insert: _Insert) -> int:
    return sum(len(value) for value in insert[1] if isinstance(value, str))
