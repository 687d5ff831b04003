"""Reads a dataset's cases: those of a version or a split, and those that are still to be run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._core.operation import store_method
from lucky_local._datasets.records import DATASET_VERSIONS, DATASETS, RECORDS, list_versions
from lucky_local._readers import columns
from lucky_local._recording import version_names
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query, page_bounds
from lucky_schema.errors import InvalidInput, NotFound
from lucky_schema.ids import derived_id
from lucky_schema.kinds import ID, JSON, Stored
from lucky_schema.tables import DataSet, DatasetRecord, DatasetVersion

ALL = "all"
"""The `split` that asks for every case, pooled. No split may have this name."""

# Imported records have derived IDs, which are UUIDs of version 8. Having no membership would not
# tell them apart, since a record arrives before its membership does.
_UNVERSIONED = """dataset_version_id IS NULL
    AND dataset_record_id NOT GLOB '????????-????-8???-????-????????????'"""

_MEMBERS = '"DatasetVersionRecord" AS it WHERE dataset_version_id = ?'
_IN_SPLIT = '"DatasetCaseDetail" AS it WHERE dataset_version_id = ? AND split = ?'
_CREATED_SINGLY = f""""DatasetRecord" AS it
    WHERE dataset_id = ? AND (? IS NULL OR dataset_version_id = ? OR ? AND {_UNVERSIONED})
    AND dataset_record_id NOT IN (SELECT dataset_record_id FROM {_MEMBERS})"""
_PENDING = """NOT EXISTS (SELECT 1 FROM "WorkflowInvocation" AS run INDEXED BY invocation_by_case
    WHERE run.dataset_record_id = it.dataset_record_id
    AND run.wf_version_id = ? AND run.status = 'completed')"""
_ALL_SPLITS = '"DatasetCaseDetail" WHERE dataset_version_id = ? AND split IS NOT NULL'


@dataclass(frozen=True)
class Case:
    """One case of a dataset version, with its split and metadata."""

    dataset_record_id: str
    input: Any
    expected: Any
    split: str | None
    """The split that was asked for, or else the first that the case is in."""
    splits: tuple[str, ...]
    """Every split that the case is in."""
    metadata: dict[str, Any]


class Entry(NamedTuple):
    """A case's place in a version. A case that is in two splits has two."""

    dataset_record_id: str
    split: str | None
    metadata: str | None
    """As stored JSON."""


def dataset_id_for(name: str) -> str:
    return derived_id("DataSet", DATASETS.encode("name", name))


def find(db: Connection, name: str) -> DataSet:
    """The imported dataset of that name, else the one with that ID, else the one so named."""
    for dataset_id in (dataset_id_for(name), name):
        if dataset := Query(DATASETS).where("dataset_id = ?", dataset_id).first(db, "rowid"):
            return dataset
    named = Query(DATASETS, name=name).rows(db, "rowid", 5)
    if len(named) > 1:
        ids = ", ".join(dataset.dataset_id for dataset in named)
        raise InvalidInput(f"Several datasets are named {name!r}. Give an ID: {ids}.", "name")
    if not named:
        raise NotFound(
            f"Dataset {name!r} does not exist. See `lucky datasets list`, or import it with "
            "`lucky datasets import`."
        )
    return named[0]


def _import_note(version: DatasetVersion, key: str) -> object:
    """A value that an import put in `snapshot_metadata`. Other versions have none."""
    notes = version.snapshot_metadata
    return notes.get(key) if isinstance(notes, dict) and "lucky_digest" in notes else None


def content_id(version: DatasetVersion) -> str:
    """The ID of the version that lists this one's cases: another, if the file was changed back."""
    return str(_import_note(version, "same_as") or version.dataset_version_id)


def digest_of(version: DatasetVersion) -> object:
    """Equal for versions with the same cases, order, splits and metadata."""
    return _import_note(version, "lucky_digest")


def _has_all(db: Connection, version: DatasetVersion, table: str, note: str) -> bool:
    expected = _import_note(version, note)
    sql = f'SELECT count(*) FROM "{table}" WHERE dataset_version_id = ?'
    return expected is None or expected == db.execute(sql, (content_id(version),)).fetchone()[0]


def is_whole(db: Connection, version: DatasetVersion) -> bool:
    """False while its import or pull is under way, or if that was interrupted."""
    return _has_all(db, version, "DatasetVersionRecord", "cases")


def has_details(db: Connection, version: DatasetVersion) -> bool:
    """Whether its splits and metadata are all here. A pull by release 0.1 leaves them out."""
    return _has_all(db, version, "DatasetCaseDetail", "details")


def latest(db: Connection, dataset_id: str) -> DatasetVersion | None:
    return next((each for each in list_versions(db, dataset_id) if is_whole(db, each)), None)


def _choose(db: Connection, dataset: DataSet, version_id: str | None) -> DatasetVersion | None:
    if version_id is None:
        version = latest(db, dataset.dataset_id)
        if version or not list_versions(db, dataset.dataset_id, limit=1):
            return version
    else:
        version = rows.get(db, DATASET_VERSIONS, version_id)
        if version is None or version.dataset_id != dataset.dataset_id:
            raise NotFound(
                f"Dataset {dataset.name!r} has no version {version_id!r}. "
                "`lucky datasets show` lists its versions."
            )
        if is_whole(db, version):
            return version
    raise NotFound(
        f"Only a part of dataset {dataset.name!r} is here. Import it again, or pull again."
    )


class _Source(NamedTuple):
    sql: str
    """A table named `it` that has `dataset_record_id`, and its WHERE clause."""
    parameters: tuple[Stored, ...]
    order: str


class CaseSet:
    """The cases of one dataset version, or of one of its splits. Each is there once.

    The version's members come in their order, and then the records made with `create_record`.
    """

    def __init__(
        self,
        dataset: DataSet,
        version: DatasetVersion | None,
        *,
        split: str | None = None,
        pending_for: str | None = None,
        with_unversioned: bool = True,
    ) -> None:
        self.dataset, self.split = dataset, split
        self.dataset_version_id = version_id = version.dataset_version_id if version else None
        self._version = version
        self._content_id = content = content_id(version) if version else None
        self._details_are_here = False
        if split is None:
            singly = (dataset.dataset_id, version_id, version_id, with_unversioned, content)
            self._sources = [
                _Source(_MEMBERS, (content,), "position"),
                _Source(_CREATED_SINGLY, singly, "created_at, rowid"),
            ]
        else:
            self._sources = [_Source(_IN_SPLIT, (content, split), "position")]
        if pending_for is not None:
            self._sources = [
                _Source(f"{sql} AND {_PENDING}", (*parameters, pending_for), order)
                for sql, parameters, order in self._sources
            ]

    def condition(self, column: str) -> tuple[str, tuple[Stored, ...]]:
        """SQL that is true where `column` holds the ID of one of the cases, and its parameters."""
        ids = " UNION ALL ".join(f"SELECT dataset_record_id FROM {it.sql}" for it in self._sources)
        return f"{column} IN ({ids})", sum((it.parameters for it in self._sources), ())

    def count(self, db: Connection) -> int:
        return sum(_count(db, source) for source in self._sources)

    def contains(self, db: Connection, record_id: str) -> bool:
        condition, parameters = self.condition("?")
        return bool(db.execute(f"SELECT {condition}", (record_id, *parameters)).fetchone()[0])

    def count_missing_from(self, db: Connection, other: "CaseSet") -> int:
        """How many of these cases `other` lacks."""
        shared, more = other.condition("it.dataset_record_id")
        return sum(
            _count(db, _Source(f"{sql} AND NOT {shared}", parameters + more, order))
            for sql, parameters, order in self._sources
        )

    def ids(self, db: Connection, limit: int | None = None, offset: int = 0) -> list[str]:
        found: list[str] = []
        page_bounds(limit, offset)  # refuses a limit that is no number
        for source in self._sources:
            sql = f"SELECT dataset_record_id FROM {source.sql} ORDER BY {source.order}"
            bounds = page_bounds(None if limit is None else limit - len(found), offset)
            page = db.execute(f"{sql} LIMIT ? OFFSET ?", source.parameters + bounds)
            found += (record_id for (record_id,) in page)
            if len(found) == limit:
                break
            offset = max(0, offset - _count(db, source)) if offset and not found else 0
        return found

    def records(self, db: Connection, limit: int | None, offset: int) -> list[DatasetRecord]:
        return _load_records(db, self.ids(db, limit, offset))

    def cases(self, db: Connection, limit: int | None = None, offset: int = 0) -> list[Case]:
        return self.load(db, self.ids(db, limit, offset))

    def load(self, db: Connection, ids: Sequence[str]) -> list[Case]:
        """The cases with these IDs, in the order given."""
        details = self._details(db, ids)
        found = []
        for record in _load_records(db, ids):
            by_split = details.get(record.dataset_record_id, {})
            split = self.split or next(iter(by_split), None)
            metadata = by_split.get(split)
            case = Case(
                dataset_record_id=record.dataset_record_id,
                input=record.workflow_input,
                expected=record.ground_truth,
                split=split,
                splits=tuple(filter(None, by_split)),
                metadata=JSON.decode(metadata) if metadata else {},
            )
            found.append(case)
        return found

    def _details(self, db: Connection, ids: Sequence[str]) -> dict[str, dict[str | None, Any]]:
        """Each case's stored metadata, by split."""
        self.require_details(db)
        sql = """SELECT dataset_record_id, split, metadata
            FROM "DatasetCaseDetail" INDEXED BY detail_by_case WHERE dataset_version_id = ?
            AND dataset_record_id IN (SELECT value FROM json_each(?)) ORDER BY position"""
        details: dict[str, dict[str | None, Any]] = defaultdict(dict)
        for record_id, split, metadata in db.execute(
            sql, (self._content_id, json.dumps(list(ids)))
        ):
            details[record_id][split] = metadata
        return details

    def entries(self, db: Connection) -> Iterator[Entry]:
        """The whole version, in order. Cases with no split or metadata fill the other positions."""
        self.require_details(db)
        details = '"DatasetCaseDetail" WHERE dataset_version_id = ?'
        is_plain = f"dataset_record_id NOT IN (SELECT dataset_record_id FROM {details})"
        plain = (
            Entry(record_id, None, None)
            for sql, parameters, order in self._sources
            for (record_id,) in db.execute(
                f"SELECT dataset_record_id FROM {sql} AND {is_plain} ORDER BY {order}",
                (*parameters, self._content_id),
            )
        )
        query = f"SELECT position, dataset_record_id, split, metadata FROM {details} ORDER BY 1"
        filled = 0
        for position, *entry in db.execute(query, (self._content_id,)):
            yield from islice(plain, max(0, position - filled))
            yield Entry(*entry)
            filled = position + 1
        yield from plain

    def named_splits(self, db: Connection) -> dict[str, int]:
        """The size of each split of the whole version, or nothing if they are not here yet."""
        sql = f"SELECT split, count(*) FROM {_ALL_SPLITS} GROUP BY split ORDER BY min(position)"
        return dict(db.execute(sql, (self._content_id,))) if self.has_details(db) else {}

    def splits(self, db: Connection) -> dict[str | None, int]:
        """Like `named_splits`, but None counts the cases that are in no split."""
        self.require_details(db)
        sizes: dict[str | None, int] = dict(self.named_splits(db).items())
        sql = f"SELECT count(DISTINCT dataset_record_id) FROM {_ALL_SPLITS}"
        assigned = db.execute(sql, (self._content_id,)).fetchone()[0]
        if rest := CaseSet(self.dataset, self._version).count(db) - assigned:
            sizes[None] = rest
        return sizes

    def has_details(self, db: Connection) -> bool:
        if not self._details_are_here:
            self._details_are_here = self._version is None or has_details(db, self._version)
        return self._details_are_here

    def require_details(self, db: Connection) -> None:
        if not self.has_details(db):
            raise NotFound(
                f"The splits and metadata of dataset {self.dataset.name!r} are not in this file "
                "yet. Run `lucky pull`."
            )


def _count(db: Connection, source: _Source) -> int:
    return int(db.execute(f"SELECT count(*) FROM {source.sql}", source.parameters).fetchone()[0])


def _load_records(db: Connection, ids: Sequence[str]) -> list[DatasetRecord]:
    sql = f"""SELECT {RECORDS.select_list} FROM json_each(?) AS wanted
        CROSS JOIN "DatasetRecord" ON dataset_record_id = wanted.value"""
    return list(map(RECORDS.load, db.execute(sql, (json.dumps(list(ids)),))))


def cases_of(
    db: Connection,
    name: str,
    version_id: str | None = None,
    not_run_by: str | None = None,
    *,
    split: str | None = None,
) -> CaseSet:
    """The cases of a dataset's version, by default the latest. An unknown split is an error."""
    dataset = find(db, name)
    version = _choose(db, dataset, version_id)
    if not_run_by is not None:
        not_run_by = version_names.resolve(db, not_run_by)
    split = None if split in (None, ALL) else ID.encode(split, "split")[1]
    if split is not None:
        _require_split(db, CaseSet(dataset, version, split=split))
    return CaseSet(
        dataset, version, split=split, pending_for=not_run_by, with_unversioned=version_id is None
    )


def splits_of(db: Connection, record_id: str) -> tuple[str, ...]:
    """The splits that a case is in, in the latest version of its dataset."""
    dataset = rows.load(db, DATASETS, rows.load(db, RECORDS, record_id).dataset_id)
    return CaseSet(dataset, latest(db, dataset.dataset_id)).load(db, [record_id])[0].splits


def is_unversioned(db: Connection, record_id: str) -> bool:
    """Whether `create_record` made it with no version, which puts it in the latest."""
    sql = f'SELECT 1 FROM "DatasetRecord" WHERE dataset_record_id = ? AND {_UNVERSIONED}'
    return db.execute(sql, (record_id,)).fetchone() is not None


def _require_split(db: Connection, cases: CaseSet) -> None:
    cases.require_details(db)
    if not cases.ids(db, 1):
        known = columns.listed(cases.named_splits(db))
        advice = f"It has {known}." if known else "Import it with --split or --split-column."
        raise NotFound(f"Dataset {cases.dataset.name!r} has no split {cases.split!r}. {advice}")


@store_method("datasets.cases")
def cases(
    db: Connection,
    name: str,
    *,
    split: str | None = None,
    dataset_version_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Case]:
    """List a dataset's cases in order, each with its `input`, `expected`, `split` and `metadata`.

    They are those of the latest version, unless `dataset_version_id` names another.
    """
    return cases_of(db, name, dataset_version_id, split=split).cases(db, limit, offset)


@store_method("datasets.records")
def records(
    db: Connection,
    name: str,
    *,
    split: str | None = None,
    dataset_version_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[DatasetRecord]:
    """List the same cases as `cases()` does, as rows of the `DatasetRecord` table."""
    return cases_of(db, name, dataset_version_id, split=split).records(db, limit, offset)


@store_method("datasets.pending_cases")
def pending_cases(
    db: Connection,
    name: str,
    wf_version_id: str,
    *,
    split: str | None = None,
    dataset_version_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[DatasetRecord]:
    """List the `records()` that have no completed invocation of that workflow version."""
    not_run_by = version_names.resolve(db, wf_version_id)
    pending = cases_of(db, name, dataset_version_id, not_run_by, split=split)
    return pending.records(db, limit, offset)
