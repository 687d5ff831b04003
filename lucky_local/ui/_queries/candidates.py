"""Everything whose ID or name a search text may stand for."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._recording import version_names
from lucky_local._recording.lookup import SEARCHED, matching
from lucky_schema.catalog import TABLES
from lucky_schema.engine import rows
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import ID

CONVERSATION, TASK = "conversation", "task"
MOST = 20

# Rows that have a page of their own come first, so that messages do not crowd them out.
_FIRST = ("Workflow", "DataSet", "EvolutionRun", "WorkflowVersion", "WorkflowInvocation")


class Candidate(NamedTuple):
    """`kind` is a table, or CONVERSATION or TASK, which have no row. `label` is what matched."""

    kind: str
    id: str
    label: str
    row: Any = None

    @property
    def noun(self) -> str:
        return (TABLES[self.kind].noun if self.row else self.kind).capitalize()


def candidates(db: Connection, text: str) -> list[Candidate]:
    """Whole matches first. There are more than MOST only if some were left out."""
    try:
        ID.encode(text, "q")
    except InvalidInput:
        return []
    found: dict[tuple[str, str], Candidate] = {}
    for each in sorted(_matches(db, text), key=lambda each: each.label != text):
        is_invocation = each.kind == TASK and ("WorkflowInvocation", each.id) in found
        if not is_invocation:  # whose page has its audits
            found.setdefault((each.kind, each.id), each)
    return [
        each._replace(row=rows.load(db, TABLES[each.kind], each.id))
        if each.kind in TABLES
        else each
        for each in islice(found.values(), MOST + 1)
    ]


def task_ids(db: Connection, text: str) -> list[str]:
    """The audited tasks that the text may stand for, or only the one that it names in full."""
    found = _matching(db, "task_audits", "task_id", text)
    return [text] if text in found else found


def _matching(db: Connection, table: str, column: str, text: str) -> list[str]:
    return matching(db, TABLES[table], column, text, MOST + 1)


def _matches(db: Connection, text: str) -> Iterator[Candidate]:
    for name in _matching(db, "VersionName", "name", text) or [text]:
        for key in _versions_named(db, name):
            yield Candidate("WorkflowVersion", key, name)
    for name in _matching(db, "DataSet", "name", text):
        for (key,) in db.execute('SELECT dataset_id FROM "DataSet" WHERE name = ?', (name,)):
            yield Candidate("DataSet", key, name)
    for table in dict.fromkeys((*_FIRST, *SEARCHED)):
        for key in _matching(db, table, TABLES[table].key, text):
            yield Candidate(table, key, key)
    for key in _matching(db, "WorkflowInvocation", "conversation_id", text):
        yield Candidate(CONVERSATION, key, key)
    for key in _matching(db, "task_audits", "task_id", text):
        yield Candidate(TASK, key, key)


def _versions_named(db: Connection, name: str) -> Iterator[str]:
    """Several workflows may each have a version of this name."""
    sql = 'SELECT DISTINCT workflow_id FROM "VersionName" WHERE name = ? LIMIT ?'
    for (workflow_id,) in db.execute(sql, (name, MOST + 1)).fetchall() or [(None,)]:
        with suppress(InvalidInput):  # teammates gave it to different versions
            if key := version_names.named(db, name, workflow_id):
                yield key
