"""A dataset's cases: which version is the latest, what it holds, and what is still to be run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_local._datasets.records import DATASET_VERSIONS, DATASETS, RECORDS, list_versions
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query, page_bounds
from lucky_schema.errors import InvalidInput, NotFound
from lucky_schema.ids import derived_id
from lucky_schema.kinds import ID, Stored
from lucky_schema.tables import DataSet, DatasetRecord, DatasetVersion

_MEMBERS = """FROM "DatasetVersionRecord" AS member JOIN "DatasetRecord" USING (dataset_record_id)
    WHERE member.dataset_version_id = :members"""
# Imported records have derived IDs, which are UUIDs of version 8. Having no membership would not
# tell them apart, since a record arrives before its membership does.
_BY_HAND = """FROM "DatasetRecord" WHERE dataset_id = :dataset AND (
    :version IS NULL OR dataset_version_id = :version OR :with_loose AND dataset_version_id IS NULL
    AND dataset_record_id NOT GLOB '????????-????-8???-????-????????????')
    AND dataset_record_id NOT IN (
        SELECT dataset_record_id FROM "DatasetVersionRecord" WHERE dataset_version_id = :members)"""
_NOT_RUN = """NOT EXISTS (SELECT 1 FROM "WorkflowInvocation" AS run INDEXED BY invocation_by_case
    WHERE run.dataset_record_id = "DatasetRecord".dataset_record_id
    AND run.wf_version_id = :wf_version AND run.status = 'completed')"""


@dataclass(frozen=True)
class DatasetSummary:
    dataset_id: str
    name: str
    dataset_version_id: str | None
    """The latest version, if it has one."""
    versions: int
    cases: int
    updated_at: datetime


@dataclass(frozen=True)
class DatasetVersionSummary:
    dataset_version_id: str
    cases: int
    is_whole: bool
    created_at: datetime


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


def _noted(version: DatasetVersion, key: str) -> object:
    """What an import noted on a version. Versions made by hand have no such notes."""
    notes = version.snapshot_metadata
    return notes.get(key) if isinstance(notes, dict) and "lucky_digest" in notes else None


def members_of(version: DatasetVersion) -> str:
    """The version that lists this one's cases: another, if the file was changed back."""
    return str(_noted(version, "same_as") or version.dataset_version_id)


def is_whole(db: Connection, version: DatasetVersion) -> bool:
    """False while its import or pull is under way, or if that was interrupted."""
    expected = _noted(version, "cases")
    sql = 'SELECT count(*) FROM "DatasetVersionRecord" WHERE dataset_version_id = ?'
    return expected is None or expected == db.execute(sql, (members_of(version),)).fetchone()[0]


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


class _Cases:
    """A version's members in their order, and then the records that were made by hand."""

    def __init__(
        self, dataset: DataSet, version: DatasetVersion | None, *, with_loose: bool
    ) -> None:
        self.dataset_version_id = version.dataset_version_id if version else None
        self._parameters: dict[str, Stored] = {
            "dataset": dataset.dataset_id,
            "version": self.dataset_version_id,
            "members": members_of(version) if version else None,
            "with_loose": with_loose,
        }
        self._condition = "1"

    def not_run_by(self, wf_version_id: str) -> None:
        self._parameters["wf_version"] = wf_version_id
        self._condition = _NOT_RUN

    def _count(self, db: Connection, source: str) -> int:
        sql = f"SELECT count(*) {source} AND {self._condition}"
        return int(db.execute(sql, self._parameters).fetchone()[0])

    def count(self, db: Connection) -> int:
        return self._count(db, _MEMBERS) + self._count(db, _BY_HAND)

    def page(self, db: Connection, limit: int | None, offset: int) -> list[DatasetRecord]:
        found = list(self._rows(db, _MEMBERS, "position", limit, offset))
        if len(found) != limit:
            skip = max(0, offset - self._count(db, _MEMBERS)) if offset and not found else 0
            rest = None if limit is None else limit - len(found)
            found += self._rows(db, _BY_HAND, "created_at, rowid", rest, skip)
        return found

    def _rows(
        self, db: Connection, source: str, order: str, limit: int | None, offset: int
    ) -> Iterator[DatasetRecord]:
        bounds = dict(zip(("limit", "offset"), page_bounds(limit, offset), strict=True))
        sql = f"""SELECT {RECORDS.select_list} {source} AND {self._condition}
            ORDER BY {order} LIMIT :limit OFFSET :offset"""
        return map(RECORDS.load, db.execute(sql, self._parameters | bounds))


def cases_of(
    db: Connection, name: str, version_id: str | None, not_run_by: str | None = None
) -> _Cases:
    dataset = find(db, name)
    cases = _Cases(dataset, _choose(db, dataset, version_id), with_loose=version_id is None)
    if not_run_by is not None:
        cases.not_run_by(rows.load(db, VERSIONS, not_run_by).wf_version_id)
    return cases


@store_method("datasets.records")
def records(
    db: Connection,
    name: str,
    *,
    dataset_version_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[DatasetRecord]:
    """The cases of a version, by default the latest, in the order of their file."""
    return cases_of(db, name, dataset_version_id).page(db, limit, offset)


@store_method("datasets.pending_cases")
def pending_cases(
    db: Connection,
    name: str,
    wf_version_id: str,
    *,
    dataset_version_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[DatasetRecord]:
    """The `records` that have no completed invocation of that version, by anyone."""
    not_run_by = ID.encode(wf_version_id, "wf_version_id")[1]
    return cases_of(db, name, dataset_version_id, not_run_by).page(db, limit, offset)


def version_summaries(db: Connection, dataset: DataSet) -> list[DatasetVersionSummary]:
    return [
        DatasetVersionSummary(
            version.dataset_version_id,
            _Cases(dataset, version, with_loose=False).count(db),
            is_whole(db, version),
            version.created_at,
        )
        for version in list_versions(db, dataset.dataset_id)
    ]


def summary(db: Connection, dataset: DataSet) -> DatasetSummary:
    versions = list_versions(db, dataset.dataset_id)
    version = latest(db, dataset.dataset_id)
    is_partial = versions and not version
    return DatasetSummary(
        dataset_id=dataset.dataset_id,
        name=dataset.name,
        dataset_version_id=version.dataset_version_id if version else None,
        versions=len(versions),
        cases=0 if is_partial else _Cases(dataset, version, with_loose=True).count(db),
        updated_at=version.created_at if version else dataset.updated_at,
    )
