"""Decision lag over one hour: by the indexed columns, against the same rows by their payloads."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import lucky_local
from benchmarks.harness import Comparison, alternate, scratch, seconds
from lucky_local._audits.values import AUDIT_OF
from lucky_schema.jsonvalue import dumps
from lucky_schema.kinds import stamp

START, SPAN = datetime(2026, 1, 1, tzinfo=UTC), timedelta(days=7)
HOUR = {"since": START + timedelta(days=3), "until": START + timedelta(days=3, hours=1)}


def decisions(count: int, with_columns: bool) -> Iterator[tuple[str | None, ...]]:
    kinds = list(AUDIT_OF.items())
    for number in range(count):
        decision_type, (event_type, level) = kinds[number % len(kinds)]
        moment = START + SPAN / count * number
        source = stamp(moment)
        processed = stamp(moment + timedelta(milliseconds=number * 7919 % 2000))
        payload = {
            "decision_id": f"decision-{number}",
            "decision_type": decision_type,
            "reason": "The estimate was compared with the budget.",
            "findings": [],
            "actions": [],
            "timestamp": processed,
            "source_event_ts": source,
            "supervisor_processed_at": processed,
        }
        times = (source, processed) if with_columns else (None, None)
        task_id = f"task-{number // 3:07}"
        yield f"{number:07}", task_id, level, event_type, dumps(payload), processed, *times


def filled(path: Path, count: int, with_columns: bool) -> lucky_local.Store:
    """By SQL, since the store's own methods never leave a decision's columns null."""
    store = lucky_local.open(path, durability="process")
    sql = "INSERT INTO task_audits VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    store._database.write(lambda db: db.executemany(sql, decisions(count, with_columns)).rowcount)
    return store


def payload_by_sql(store: lucky_local.Store) -> list[tuple[str, float]]:
    """The least that a query of payloads can do: it trusts one spelling, and ranks nothing."""
    sql = """SELECT event_type, julianday(json_extract(payload, '$.supervisor_processed_at'))
            - julianday(json_extract(payload, '$.source_event_ts'))
        FROM task_audits WHERE json_extract(payload, '$.source_event_ts') BETWEEN ? AND ?"""
    window = [stamp(moment) for moment in HOUR.values()]
    return store._database.read(lambda db: db.execute(sql, window).fetchall())


def measure(quick: bool) -> Iterator[Comparison]:
    count, rounds = (50_000, 3) if quick else (1_000_000, 5)
    with (
        scratch() as folder,
        filled(folder / "columns.db", count, with_columns=True) as columns,
        filled(folder / "payloads.db", count, with_columns=False) as payloads,
    ):
        by_columns = partial(columns.audits.decision_lag, **HOUR)
        by_payload = partial(payloads.audits.decision_lag, **HOUR)
        if by_columns() != by_payload() or not by_columns().count:
            raise AssertionError("The two ways must give the same figures.")
        queries = (by_columns, by_payload, partial(payload_by_sql, payloads))
        ours, fallback, plain = alternate(rounds, *(partial(seconds, query) for query in queries))
    name = f"Decision lag of one hour in a week of {count:,} audits"
    yield Comparison(name, "the same call on payloads alone", "s", ours, fallback, at_most=0.1)
    yield Comparison(name, "plain json_extract on payloads", "s", ours, plain, at_most=0.1)
