"""queued → running → finished, as invocations and nodes share it."""

from typing import Any

from lucky_schema.catalog import Draft, Record, Table
from lucky_schema.engine import rows
from lucky_schema.errors import AlreadyFinished, Conflict
from lucky_schema.kinds import now, stamp
from lucky_schema.tables.workflows import FINISHED


def end_if_finished(draft: Draft) -> None:
    """A row that is created finished has an end time too."""
    if draft.stored.get("status") in FINISHED and "end_time" not in draft.stored:
        draft.put_now("end_time")


def advance(table: Table[Any], stored: Record, changes: Record) -> None:
    """Refuse what the row's status forbids, and set `end_time` on one that ends."""
    status = stored["status"]
    if status in FINISHED:
        still_free = [name for name in table.declared.writable if name != "updated_at"]
        if frozen := [name for name in changes if name not in still_free]:
            free = f" Only {', '.join(still_free)} may still be set." if still_free else ""
            raise AlreadyFinished(
                f"{rows.describe(table, stored[table.key])} has finished ({status}), so its "
                f"{', '.join(frozen)} cannot change.{free}",
                frozen,
                table.load(stored.values()),
            )
    elif changes.get("status") == "queued":
        raise Conflict(
            f"{rows.describe(table, stored[table.key])} is running, and cannot be queued again.",
            ["status"],
        )
    elif changes.get("status") in FINISHED and not (stored["end_time"] or "end_time" in changes):
        changes["end_time"] = stamp(now())
