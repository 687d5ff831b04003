"""What the review of an invocation needs: thumbs, authors, and the case that it corrects."""

import json
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

from lucky_local._datasets import cases
from lucky_local._datasets.records import RECORDS
from lucky_local._evaluation.scores import IS_LATEST_SQL
from lucky_schema.engine import rows
from lucky_schema.errors import NotFound
from lucky_schema.jsonvalue import dumps
from lucky_schema.tables import DatasetRecord, WorkflowInvocation
from lucky_sync.local import owners, state

THUMB = "thumb"
"""The name of the score that a thumb gives: 1 for up, and 0 for down."""


class Thumbs(NamedTuple):
    up: int
    down: int


def thumbs(db: Connection, ids: Iterable[str]) -> dict[str, Thumbs]:
    """How many people last gave each thumb, for those of these invocations that have any."""
    sql = f"""SELECT wf_invocation_id, count(*) FILTER (WHERE value = 1),
            count(*) FILTER (WHERE value = 0)
        FROM "InvocationScore" WHERE wf_invocation_id IN (SELECT value FROM json_each(?))
        AND name = '{THUMB}' AND {IS_LATEST_SQL} GROUP BY wf_invocation_id"""
    return {key: Thumbs(*counts) for key, *counts in db.execute(sql, (json.dumps(list(ids)),))}


def member_emails(db: Connection) -> dict[str, str]:
    return {member["user_id"]: member["email"] for member in owners.saved_members(db)}


def own_author(db: Connection) -> str | None:
    """The `author` of the scores that were given in this file, once there is one."""
    author: str | None = state.get(db, "author")
    return author


def case_to_correct(
    db: Connection, dataset: str, invocation: WorkflowInvocation
) -> DatasetRecord | None:
    """The dataset's case that the invocation ran, or else its only case with that input."""
    try:
        current = cases.cases_of(db, dataset)
    except NotFound:
        return None

    def can_be_replaced(record_id: str) -> bool:
        return current.contains(db, record_id) and not cases.is_unversioned(db, record_id)

    if (own := invocation.dataset_record_id) and can_be_replaced(own):
        return rows.load(db, RECORDS, own)
    sql = """SELECT dataset_record_id FROM "DatasetRecord"
        WHERE dataset_id = ? AND workflow_input = ?"""
    alike = db.execute(sql, (current.dataset.dataset_id, dumps(case_input(db, invocation))))
    found = [record_id for (record_id,) in alike.fetchall() if can_be_replaced(record_id)]
    return rows.load(db, RECORDS, found[0]) if len(found) == 1 else None


def case_input(db: Connection, invocation: WorkflowInvocation) -> object:
    """The input of the case that the invocation ran, or else its own."""
    if invocation.dataset_record_id:
        given = rows.load(db, RECORDS, invocation.dataset_record_id).workflow_input
        if given is not None:
            return given
    return invocation.workflow_input
