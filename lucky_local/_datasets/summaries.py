"""Summarizes datasets: their sizes, splits and versions."""

from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_local._datasets import cases
from lucky_local._datasets.cases import Case, CaseSet
from lucky_local._datasets.records import list_datasets, list_versions
from lucky_schema.tables import DataSet, DatasetRecord


@dataclass(frozen=True)
class DatasetSummary:
    """A dataset, with the size of its latest version."""

    dataset_id: str
    name: str
    dataset_version_id: str | None
    """The latest version, if it has one."""
    versions: int
    cases: int
    updated_at: datetime
    splits: dict[str, int]
    """The size of each split."""


@dataclass(frozen=True)
class DatasetVersionSummary:
    """A dataset version's size, and how it differs from the whole version before it."""

    dataset_version_id: str
    cases: int
    is_whole: bool
    created_at: datetime
    added: int | None
    """None, like `removed`, unless the version is whole."""
    removed: int | None


@dataclass(frozen=True)
class DatasetDetails:
    """A dataset's versions, and one page of the cases of one of them."""

    dataset_id: str
    name: str
    dataset_version_id: str | None
    """The version that the other fields describe."""
    cases: int
    splits: dict[str, int]
    versions: list[DatasetVersionSummary]
    records: list[DatasetRecord]
    rows: list[Case] | None
    """The `records` with their splits and metadata, or None until a pull has brought those."""


def version_summaries(db: Connection, dataset: DataSet) -> list[DatasetVersionSummary]:
    """Newest first."""
    found = []
    previous, previous_size = None, 0
    for version in reversed(list_versions(db, dataset.dataset_id)):
        members = CaseSet(dataset, version, with_unversioned=False)
        size, added, removed = members.count(db), None, None
        if is_whole := cases.is_whole(db, version):
            removed = previous.count_missing_from(db, members) if previous else 0
            added = size - previous_size + removed
            previous, previous_size = members, size
        found.append(
            DatasetVersionSummary(
                version.dataset_version_id, size, is_whole, version.created_at, added, removed
            )
        )
    return found[::-1]


def summary(db: Connection, dataset: DataSet) -> DatasetSummary:
    versions = list_versions(db, dataset.dataset_id)
    version = cases.latest(db, dataset.dataset_id)
    is_partial = versions and not version
    latest = CaseSet(dataset, version)
    return DatasetSummary(
        dataset_id=dataset.dataset_id,
        name=dataset.name,
        dataset_version_id=latest.dataset_version_id,
        versions=len(versions),
        cases=0 if is_partial else latest.count(db),
        updated_at=version.created_at if version else dataset.updated_at,
        splits=latest.named_splits(db),
    )


@store_method("datasets.summaries")
def summaries(
    db: Connection, *, owner: str | None = None, limit: int | None = None, offset: int = 0
) -> list[DatasetSummary]:
    """List each dataset, with its number of versions and the size and splits of the latest."""
    return [
        summary(db, each) for each in list_datasets(db, owner=owner, limit=limit, offset=offset)
    ]


@store_method("datasets.describe")
def describe(
    db: Connection,
    name: str,
    *,
    split: str | None = None,
    dataset_version_id: str | None = None,
    pending_for: str | None = None,
    limit: int | None = 10,
    offset: int = 0,
) -> DatasetDetails:
    """Return a dataset's versions, and the size and first cases of one, by default the latest.

    With `pending_for`, only the cases that this workflow version has not completed count.
    """
    chosen = cases.cases_of(db, name, dataset_version_id, pending_for, split=split)
    return DatasetDetails(
        dataset_id=chosen.dataset.dataset_id,
        name=chosen.dataset.name,
        dataset_version_id=chosen.dataset_version_id,
        cases=chosen.count(db),
        splits=chosen.named_splits(db),
        versions=version_summaries(db, chosen.dataset),
        records=chosen.records(db, limit, offset),
        rows=chosen.cases(db, limit, offset) if chosen.has_details(db) else None,
    )
