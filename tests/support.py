"""Shorthands for the store's tests."""

import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from lucky_local import InvalidInput


def say(store, payload="hello", **columns):
    columns = {"wf_invocation_id": "wfi_1", "role": "user", **columns}
    return store.messages.save(payload=payload, **columns)


def said(store, wf_invocation_id="wfi_1"):
    return [message.payload for message in store.messages.history(wf_invocation_id)]


def start_node(store, node_id="solver", **columns):
    columns = {"wf_invocation_id": "wfi_1", **columns}
    return store.nodes.create_node_invocation_start(node_id=node_id, **columns)


def day(number):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=number)


def database_of(store):
    return getattr(store._database, "blocking", store._database)


def contents(store):
    """Every row of every table, the outbox and its tokens included."""

    def dump(db):
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: db.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in names}

    return database_of(store).read(dump)


@contextmanager
def unchanged(store):
    before = contents(store)
    yield
    assert contents(store) == before


@contextmanager
def refused(store, field, match=None):
    """The block raises InvalidInput for `field`, and writes nothing."""
    with unchanged(store), pytest.raises(InvalidInput, match=match) as caught:
        yield
    assert caught.value.field == field
    assert field in str(caught.value)


def shell(sql, *parameters, path="lab.db"):
    """Run SQL as another program would: without our lock, and with SQLite's defaults."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(sql, parameters).fetchall()


def script(source):
    return [sys.executable, "-c", f"import lucky_local\n{textwrap.dedent(source)}"]


def python(source, **options):
    """Run a script that has `lucky_local`, and return what it printed."""
    done = subprocess.run(script(source), capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
