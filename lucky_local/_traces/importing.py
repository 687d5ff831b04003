"""Importing files of spans: all of them, or nothing."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection

from lucky_local._readers.scratch import Scratch, scratch
from lucky_local._readers.text import FilePath
from lucky_local._traces.model import Span
from lucky_local._traces.otlp import read_spans
from lucky_local._traces.recorder import Recorder

_SCHEMA = "CREATE TABLE span (trace_id, span_id, body, UNIQUE (trace_id, span_id))"
_HOME = """SELECT wf_invocation_id, workflow_id, wf_version_id, invocation.status
    FROM "NodeInvocation" JOIN "WorkflowInvocation" AS invocation
        USING (wf_invocation_id, wf_version_id)
    JOIN "WorkflowVersion" USING (wf_version_id) WHERE node_invocation_id = ?"""


@dataclass(frozen=True)
class ImportedTrace:
    trace_id: str
    wf_invocation_id: str
    workflow_id: str
    wf_version_id: str
    status: str
    spans: int
    new_nodes: int
    new_messages: int


@contextmanager
def traces_in(paths: Iterable[FilePath]) -> Iterator[Iterator[list[Span]]]:
    """Checks every file, and then gives one trace at a time.

    A trace's spans may be anywhere in the files, so they wait on disk and not in memory.
    """
    with scratch(_SCHEMA) as room:
        for path in paths:
            for span in read_spans(path):
                values = (span.trace_id, span.span_id, pickle.dumps(span))
                room.execute("INSERT OR IGNORE INTO span VALUES (?, ?, ?)", *values)
        yield _by_trace(room)


def _by_trace(room: Scratch) -> Iterator[list[Span]]:
    found = room.execute("SELECT trace_id, body FROM span ORDER BY trace_id")
    for _, trace in groupby(found, itemgetter(0)):
        yield [pickle.loads(body) for _, body in trace]


def record(recorder: Recorder, traces: Iterable[list[Span]], db: Connection) -> list[ImportedTrace]:
    recorder.naming.check(db)
    imported = []
    for spans in traces:
        added = recorder.record_trace(db, spans)
        # A span that was recorded live may belong to a block's invocation.
        invocation, workflow, version, status = db.execute(
            _HOME, (spans[0].node_invocation_id,)
        ).fetchone()
        counts = (len(spans), added.nodes, added.messages)
        imported.append(
            ImportedTrace(spans[0].trace_id, invocation, workflow, version, status, *counts)
        )
    return imported
