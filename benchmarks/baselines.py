"""The unit of work without lucky-local: the same tables, indexes and durability; no triggers."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import Field, Session, SQLModel
from sqlmodel.ext.asyncio.session import AsyncSession
from uuid_utils import uuid7

from benchmarks.workload import NODES, PAYLOAD, QUESTION, VERSION, WRITES, empty_file

PRAGMAS = ("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON")


def bare_file(folder):
    """Returns it with the IDs of its node versions."""
    path = empty_file(folder)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for (name,) in db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            db.execute(f'DROP TRIGGER "{name}"')
        return path, dict(db.execute('SELECT node_id, node_version_id FROM "NodeVersion"'))


def now():
    return datetime.now(UTC).isoformat()


def new_id():
    return str(uuid7())


def plain_sqlite(folder, units):
    """One statement to a write. It checks nothing, looks nothing up and returns nothing."""
    path, node_versions = bare_file(folder)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for pragma in PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        start = time.perf_counter()
        for _ in range(units):
            name = f"wfi_{new_id()}"
            db.execute(
                'INSERT INTO "WorkflowInvocation" (wf_invocation_id, wf_version_id, start_time, '
                "workflow_input) VALUES (?, ?, ?, ?)",
                (name, VERSION, now(), json.dumps(QUESTION)),
            )
            for seq, node_id in enumerate(NODES, 1):
                node, began = new_id(), now()
                db.execute(
                    'INSERT INTO "NodeInvocation" (node_invocation_id, wf_version_id, node_id, '
                    "node_version_id, wf_invocation_id, start_time, updated_at, attempt_no) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, 1)",
                    (node, VERSION, node_id, node_versions[node_id], name, began, began),
                )
                db.execute(
                    'INSERT INTO "Message" (msg_id, wf_invocation_id, payload, role, seq, '
                    "created_at) VALUES (?, ?, ?, 'assistant', ?, ?)",
                    (new_id(), name, json.dumps(PAYLOAD), seq, now()),
                )
                db.execute(
                    """UPDATE "NodeInvocation" SET status = 'completed', usd_cost = 0.002,
                    end_time = ?1, updated_at = ?1 WHERE node_invocation_id = ?2""",
                    (now(), node),
                )
            db.execute(
                """UPDATE "WorkflowInvocation" SET status = 'completed', end_time = ?, fitness = ?
                WHERE wf_invocation_id = ?""",
                (now(), json.dumps({"score": 1}), name),
            )
        return units * WRITES / (time.perf_counter() - start)


def _json():
    return Field(None, sa_column=sa.Column(sa.JSON(none_as_null=True)))


class WorkflowInvocation(SQLModel, table=True):
    __tablename__ = "WorkflowInvocation"
    wf_invocation_id: str = Field(primary_key=True)
    wf_version_id: str = VERSION
    status: str = "running"
    start_time: str = Field(default_factory=now)
    end_time: str | None = None
    workflow_input: Any = _json()
    fitness: Any = _json()


class NodeInvocation(SQLModel, table=True):
    __tablename__ = "NodeInvocation"
    node_invocation_id: str = Field(default_factory=new_id, primary_key=True)
    wf_version_id: str = VERSION
    node_id: str
    node_version_id: str
    wf_invocation_id: str
    status: str = "running"
    start_time: str = Field(default_factory=now)
    end_time: str | None = None
    usd_cost: float = 0
    attempt_no: int = 1
    updated_at: str = Field(default_factory=now)


class Message(SQLModel, table=True):
    __tablename__ = "Message"
    msg_id: str = Field(default_factory=new_id, primary_key=True)
    wf_invocation_id: str
    payload: Any = _json()
    role: str = "assistant"
    seq: int
    created_at: str = Field(default_factory=now)


def _changed_rows(units, node_versions):
    """The object to add and commit, for each write."""
    for _ in range(units):
        name = f"wfi_{new_id()}"
        yield (invocation := WorkflowInvocation(wf_invocation_id=name, workflow_input=QUESTION))
        for seq, node_id in enumerate(NODES, 1):
            version = node_versions[node_id]
            node = NodeInvocation(wf_invocation_id=name, node_id=node_id, node_version_id=version)
            yield node
            yield Message(wf_invocation_id=name, payload=PAYLOAD, seq=seq)
            node.status, node.usd_cost = "completed", 0.002
            node.end_time = node.updated_at = now()
            yield node
        invocation.status, invocation.end_time = "completed", now()
        invocation.fitness = {"score": 1}
        yield invocation


def _set_pragmas(connection, _):
    for pragma in PRAGMAS:
        connection.cursor().execute(f"PRAGMA {pragma}")


def sqlmodel_session(folder, units):
    path, node_versions = bare_file(folder)
    engine = sa.create_engine(f"sqlite:///{path}")
    sa.event.listen(engine, "connect", _set_pragmas)
    with Session(engine, expire_on_commit=False) as session:
        start = time.perf_counter()
        for row in _changed_rows(units, node_versions):
            session.add(row)
            session.commit()
        elapsed = time.perf_counter() - start
    engine.dispose()
    return units * WRITES / elapsed


async def sqlmodel_async_session(folder, units):
    path, node_versions = bare_file(folder)
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}")
    sa.event.listen(engine.sync_engine, "connect", _set_pragmas)
    async with AsyncSession(engine, expire_on_commit=False) as session:
        start = time.perf_counter()
        for row in _changed_rows(units, node_versions):
            session.add(row)
            await session.commit()
        elapsed = time.perf_counter() - start
    await engine.dispose()
    return units * WRITES / elapsed
