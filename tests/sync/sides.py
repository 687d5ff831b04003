"""Both sides read by plain SQL, so that the sync engine is never its own judge."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

from lucky_schema.catalog import TABLES
from lucky_schema.kinds import TIME

TEAM = [table for table in TABLES.values() if not table.is_system]


def shell(path, sql, parameters=()):
    """One statement from outside the library, as the sqlite3 shell would run it."""
    with closing(sqlite3.connect(path, timeout=60)) as db, db:
        return db.execute(sql, parameters).fetchall()


def _exact(value):
    """Python holds True equal to 1, and JSON does not."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    return (value,) if isinstance(value, bool) else value


def _value(column, value):
    if value is not None and column.kind.holds_json:
        return _exact(json.loads(value, parse_float=Decimal))
    if column.kind is TIME and isinstance(value, str):
        moment = datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return value


def _by_key(table, rows):
    columns = table.columns.values()
    found = {
        (table.name, row[0]): {c.name: _value(c, v) for c, v in zip(columns, row, strict=True)}
        for row in rows
    }
    assert len(found) == len(rows), f"{table.name} holds an ID twice."
    return found


def in_file(path, tables=TEAM):
    found = {}
    with closing(sqlite3.connect(path, timeout=60)) as db:
        for table in tables:
            found |= _by_key(table, db.execute(table.select).fetchall())
    return found


def on_server(server, tables=TEAM):
    found = {}
    with server.connect() as db:
        for table in tables:
            names = [
                f'to_jsonb("{name}")::text' if column.kind.holds_json else f'"{name}"'
                for name, column in table.columns.items()
            ]
            rows = db.execute(f"select {', '.join(names)} from {table.quoted}").fetchall()
            found |= _by_key(table, rows)
    return found


def assert_same(laptop, server):
    assert in_file(laptop.path) == on_server(server)


def ids(server, table):
    return {row_id for _, row_id in on_server(server, [TABLES[table]])}


def set_aside(laptop):
    """By ID: the reason, and the fields at odds."""
    sql = "select row_id, reason, fields from lucky_held where why = 'refused'"
    return {
        row_id: (reason, json.loads(fields)) for row_id, reason, fields in shell(laptop.path, sql)
    }
