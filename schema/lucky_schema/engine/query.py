"""Lists of rows: filters, order and paging."""

from sqlite3 import Connection
from typing import Generic, Self

from lucky_schema.catalog import R, Table
from lucky_schema.kinds import TIME, Integer, Stored, Timestamp

OF_WORKFLOW = 'wf_version_id IN (SELECT wf_version_id FROM "WorkflowVersion" WHERE workflow_id = ?)'
_COUNT = Integer(least=0)


def page_bounds(limit: int | None, offset: int = 0) -> tuple[Stored, Stored]:
    """Checked parameters for `LIMIT ? OFFSET ?`."""
    most = -1 if limit is None else _COUNT.encode(limit, "limit")[0]
    return most, _COUNT.encode(offset, "offset")[0]


class Query(Generic[R]):
    """`Query(table, status="failed")` matches the columns given; a None matches anything."""

    def __init__(self, table: Table[R], **equal: object) -> None:
        self.table = table
        self.conditions = ["1"]
        self.parameters: list[Stored] = []
        for name, value in equal.items():
            if value is not None:
                self.where(f'{table.quoted}."{name}" = ?', table.encode(name, value))

    def where(self, condition: str, *parameters: Stored) -> Self:
        self.conditions.append(f"({condition})")
        self.parameters.extend(parameters)
        return self

    def between(self, column: str, since: Timestamp | None, until: Timestamp | None) -> Self:
        """From `since` inclusive to `until` exclusive."""
        if since is not None:
            self.where(f"{column} >= ?", TIME.encode(since, "since")[0])
        if until is not None:
            self.where(f"{column} < ?", TIME.encode(until, "until")[0])
        return self

    @property
    def condition(self) -> str:
        return " AND ".join(self.conditions)

    def rows(
        self, db: Connection, order: str, limit: int | None = None, offset: int = 0
    ) -> list[R]:
        sql = f"{self.table.select} WHERE {self.condition} ORDER BY {order} LIMIT ? OFFSET ?"
        found = db.execute(sql, (*self.parameters, *page_bounds(limit, offset)))
        return [self.table.load(row) for row in found]

    def first(self, db: Connection, order: str) -> R | None:
        return next(iter(self.rows(db, order, 1)), None)
