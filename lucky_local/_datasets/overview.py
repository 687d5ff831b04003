"""Overviews of datasets: their sizes and versions."""

from dataclasses import dataclass
from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_local._datasets import cases
from lucky_local._datasets.cases import DatasetSummary, DatasetVersionSummary
from lucky_local._datasets.records import list_datasets
from lucky_schema.tables import DatasetRecord


@dataclass(frozen=True)
class DatasetDetails:
    dataset_id: str
    name: str
    dataset_version_id: str | None
    """The version that `cases` and `records` are of."""
    cases: int
    versions: list[DatasetVersionSummary]
    records: list[DatasetRecord]
    """One page of the cases."""


@store_method("datasets.summaries")
def summaries(db: Connection, *, limit: int | None = None, offset: int = 0) -> list[DatasetSummary]:
    """Each dataset, with its number of versions and the size of the latest."""
    return [cases.summary(db, each) for each in list_datasets(db, limit=limit, offset=offset)]


@store_method("datasets.describe")
def describe(
    db: Connection,
    name: str,
    *,
    dataset_version_id: str | None = None,
    pending_for: str | None = None,
    limit: int | None = 10,
    offset: int = 0,
) -> DatasetDetails:
    """A dataset's versions, and the size and first cases of one of them, by default the latest.

    With `pending_for`, only the cases that this workflow version has not completed count.
    """
    dataset = cases.find(db, name)
    chosen = cases.cases_of(db, name, dataset_version_id, not_run_by=pending_for)
    return DatasetDetails(
        dataset_id=dataset.dataset_id,
        name=dataset.name,
        dataset_version_id=chosen.dataset_version_id,
        cases=chosen.count(db),
        versions=cases.version_summaries(db, dataset),
        records=chosen.page(db, limit, offset),
    )
