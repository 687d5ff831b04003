"""Policies, events and old rows that these tests share."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

from lucky_local.supervisor import BasePolicy, Decision, SupervisorEvent

NOON = datetime(2026, 1, 20, 12, tzinfo=UTC)


def allow(**fields):
    return Decision(**{"decision_type": "allow", "reason": "fine", **fields})


def event(event_id="e1", task_id="t", event_type="STEP"):
    return SupervisorEvent(event_id, "eventbus", task_id, event_type, NOON, {})


class Policy(BasePolicy):
    """Notes each event, and answers what `think` returns, or else allows."""

    def __init__(self, store, think=lambda event: None):
        super().__init__(store)
        self.think, self.seen = think, []

    def evaluate(self, event):
        self.seen.append(event)
        return self.think(event) or allow()


def fail(event):
    raise RuntimeError("no model")


def decide(store, lag_ms, decision_type="allow", source=NOON):
    return store.audits.write_decision(
        task_id="t",
        decision=allow(decision_type=decision_type),
        source_event_ts=source,
        supervisor_processed_at=source + timedelta(milliseconds=lag_ms),
    )


def add_raw(store, payload, created_at="2026-01-20T12:00:00.000000Z", source=None, processed=None):
    """A decision as another writer might leave it."""
    sql = """INSERT INTO task_audits
        VALUES (hex(randomblob(8)), 't', 'info', 'SUPERVISOR_ALLOWED', ?, ?, ?, ?)"""
    values = (json.dumps(payload), created_at, source, processed)
    store._database.write(lambda db: db.execute(sql, values).rowcount)


V20 = """CREATE TABLE IF NOT EXISTS task_audits (
    audit_id INTEGER PRIMARY KEY AUTOINCREMENT, task_id TEXT, level TEXT DEFAULT 'info',
    event_type TEXT, payload TEXT, created_at TIMESTAMP);"""
TO_V21 = """ALTER TABLE task_audits ADD source_event_ts TIMESTAMP;
    ALTER TABLE task_audits ADD supervisor_processed_at TIMESTAMP;"""


def old_database(path, *rows, script=V20):
    """Run `script`, and add rows that are given by how they differ from a plain one."""
    plain = {
        "task_id": "t",
        "event_type": "SUPERVISOR_ALLOWED",
        "payload": {"timestamp": "2026-01-20T12:00:00"},
        "created_at": "2026-01-20 12:00:00",
    }
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(script)
        for changes in rows:
            row = plain | changes
            values = [json.dumps(v) if isinstance(v, dict) else v for v in row.values()]
            marks = ", ".join("?" * len(row))
            db.execute(f"INSERT INTO task_audits ({', '.join(row)}) VALUES ({marks})", values)
    return path
