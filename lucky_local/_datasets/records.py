"""Datasets, their versions and their records."""

from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import Write
from lucky_schema.catalog import table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.kinds import Timestamp
from lucky_schema.tables import DataSet, DatasetRecord, DatasetVersion

DATASETS = table_of(DataSet)
DATASET_VERSIONS = table_of(DatasetVersion)
RECORDS = table_of(DatasetRecord)


def create(
    *,
    name: str,
    dataset_id: str | None = None,
    description: str | None = None,
    data_format: str | None = None,
    status: str | None = None,
    clerk_id: str | None = None,
    created_at: Timestamp | None = None,
    updated_at: Timestamp | None = None,
) -> Write[DataSet]:
    draft = DATASETS.new(locals())
    db = yield
    return rows.create(db, DATASETS, draft)


def create_version(
    *,
    dataset_id: str,
    dataset_version_id: str | None = None,
    name: str | None = None,
    version_label: str | None = None,
    snapshot_metadata: Any = None,
    created_at: Timestamp | None = None,
) -> Write[DatasetVersion]:
    draft = DATASET_VERSIONS.new(locals())
    db = yield
    return rows.create(db, DATASET_VERSIONS, draft)


def create_record(
    *,
    dataset_id: str,
    dataset_record_id: str | None = None,
    dataset_version_id: str | None = None,
    workflow_input: Any = None,
    ground_truth: Any = None,
    output_schema_json: Any = None,
    rubric: Any = None,
    created_at: Timestamp | None = None,
) -> Write[DatasetRecord]:
    draft = RECORDS.new(locals())
    db = yield
    return rows.create(db, RECORDS, draft)


def load(db: Connection, dataset_id: str) -> DataSet:
    return rows.load(db, DATASETS, dataset_id)


def load_record(db: Connection, dataset_record_id: str) -> DatasetRecord:
    return rows.load(db, RECORDS, dataset_record_id)


def list_datasets(
    db: Connection, *, name: str | None = None, limit: int | None = None, offset: int = 0
) -> list[DataSet]:
    """By name."""
    return Query(DATASETS, name=name).rows(db, "name, rowid", limit, offset)


def list_versions(
    db: Connection, dataset_id: str, *, limit: int | None = None, offset: int = 0
) -> list[DatasetVersion]:
    """Newest first."""
    query = Query(DATASET_VERSIONS, dataset_id=dataset_id)
    return query.rows(db, "created_at DESC, dataset_version_id DESC", limit, offset)
