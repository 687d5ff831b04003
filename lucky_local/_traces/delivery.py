"""Writes the spans of a running program, so that one bad span does not lose the others."""

import sqlite3
from collections.abc import Mapping
from functools import partial
from sqlite3 import Connection

from lucky_local._traces import logs
from lucky_local._traces.model import Span
from lucky_local._traces.recorder import Added, Group, InBlock, Recorder
from lucky_schema.engine.jobs import all_or_nothing
from lucky_schema.errors import StorageError

Failure = tuple[Span, Exception]


class Delivery:
    """A job for `Database.write`. Make it before taking the write lock: that is the slow part."""

    def __init__(
        self, recorder: Recorder, spans: list[Span], blocks: Mapping[str, InBlock] | None = None
    ) -> None:
        self._prepare = partial(recorder.prepare, blocks=blocks or {})
        self._groups = self._prepare(spans)

    def __call__(self, db: Connection) -> list[Failure]:
        """Returns the spans that cannot be stored. A failure of the file itself is raised."""
        return self._write(db, self._groups)

    def _write(self, db: Connection, groups: list[Group]) -> list[Failure]:
        """Savepoints are slow, so try all at once. After a failure, try each group, then span."""
        try:
            all_or_nothing(db, lambda db: [write_group(group, db) for group in groups])
        except (StorageError, sqlite3.OperationalError):
            raise
        except Exception as error:
            if not db.in_transaction:
                raise
            if len(groups) > 1:
                parts = [[group] for group in groups]
            elif len(spans := groups[0].spans) > 1:
                parts = [self._prepare([span]) for span in spans]
            else:
                return [(spans[0], error)]
            return [failure for part in parts for failure in self._write(db, part)]
        return []


def write_group(group: Group, db: Connection) -> Added:
    """Write the spans together with the log records that were waiting for them."""
    pending = logs.take_pending(db, group.spans)
    return (group.with_events(pending) if pending else group)(db)
