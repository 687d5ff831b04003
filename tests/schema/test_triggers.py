"""Writes that bypass the store keep the rules, and are noted for sync."""

import json
import sqlite3

import pytest

from tests.samples import DSL, add_invocation, add_version
from tests.support import shell, unchanged


@pytest.fixture(autouse=True)
def recorded(file_store):
    add_version(file_store, dsl={**DSL, "memoryLimit": 1})
    add_invocation(file_store)
    file_store.create_workflow_invocation(wf_invocation_id="open", wf_version_id="v1")
    file_store.evolution.create_run(run_id="r", goal_text="", config={}, status="completed")
    file_store.evolution.create_generation(run_id="r", generation_id="g")
    file_store.evals.create(wf_inv_id="wfi_1")
    shell("INSERT INTO DataSet (dataset_id, name) VALUES ('d', 'd')")
    shell("INSERT INTO DatasetRecord (dataset_record_id, dataset_id) VALUES ('c', 'd')")
    shell(
        "INSERT INTO task_audits (audit_id, task_id, level, event_type, payload) "
        "VALUES ('a', 't', 'info', 'e', '{}')"
    )
    shell("DELETE FROM lucky_outbox")


APPEND_ONLY = ["Message", "WorkflowInvocationEval", "DatasetRecord", "task_audits"]
NEW_MESSAGE = "INSERT INTO Message (msg_id, wf_invocation_id, role, payload, seq) VALUES "
FORBIDDEN = [
    *[f"DELETE FROM {table}" for table in APPEND_ONLY],
    *[f"UPDATE {table} SET created_at = '2020-01-01T00:00:00Z'" for table in APPEND_ONLY],
    *[
        f"INSERT OR REPLACE INTO {table} SELECT * FROM {table}"
        for table in [*APPEND_ONLY, "WorkflowInvocation", "NodeInvocation"]
        if table != "DatasetRecord"
    ],
    "UPDATE Workflow SET wf_id = 'other'",
    "UPDATE WorkflowVersion SET operation = 'mutation'",
    "UPDATE WorkflowVersion SET dsl = json_set(dsl, '$.nodes[0].systemPrompt', 'other')",
    "UPDATE WorkflowVersion SET dsl = json_set(dsl, '$.memoryLimit', 2)",
    "UPDATE NodeVersion SET system_prompt = 'other'",
    "UPDATE WorkflowInvocation SET status = 'failed' WHERE wf_invocation_id = 'wfi_1'",
    "UPDATE WorkflowInvocation SET end_time = NULL",
    "UPDATE WorkflowInvocation SET status = 'queued' WHERE wf_invocation_id = 'open'",
    "UPDATE WorkflowInvocation SET run_id = 'r' WHERE wf_invocation_id = 'open'",
    "UPDATE WorkflowInvocation SET usd_cost = 'free' WHERE wf_invocation_id = 'open'",
    "UPDATE NodeInvocation SET output = '5'",
    "UPDATE EvolutionRun SET status = 'running'",
    "INSERT INTO Generation (generation_id, run_id, number) VALUES ('again', 'r', 0)",
    "INSERT INTO NodeInvocation (node_invocation_id, wf_version_id, wf_invocation_id, node_id, "
    "attempt_no) VALUES ('n', 'v1', 'wfi_1', 'solver', 1)",
    NEW_MESSAGE + "('m', 'open', 'human', '1', 1)",
    NEW_MESSAGE + "('m', 'open', 'user', 'not JSON', 1)",
    NEW_MESSAGE + "('m', 'open', 'user', '1', 2147483648)",
    NEW_MESSAGE + "('', 'open', 'user', '1', 1)",
    "UPDATE Workflow SET created_at = 'yesterday'",
]


@pytest.mark.parametrize("sql", FORBIDDEN)
def test_a_write_against_the_rules_is_refused(file_store, sql):
    with unchanged(file_store), pytest.raises(sqlite3.IntegrityError):
        shell(sql)


@pytest.mark.parametrize(
    ("sql", "table", "row_id"),
    [
        (NEW_MESSAGE + "('m', 'open', 'user', '1', 1)", "Message", "m"),
        ("UPDATE Workflow SET description = 'new'", "Workflow", "qa"),
        (
            "UPDATE WorkflowVersion SET dsl = json_set(dsl, '$.memory', json('{\"a\": [1]}'), "
            "'$.nodes[1].memory', 'b'), knowledge = '1', commit_message = ''",
            "WorkflowVersion",
            "v1",
        ),
        (
            "UPDATE WorkflowInvocation SET fitness = '0' WHERE status = 'completed'",
            "WorkflowInvocation",
            "wfi_1",
        ),
    ],
)
def test_a_write_within_the_rules_is_noted_in_the_outbox(sql, table, row_id):
    shell(sql)
    assert shell("SELECT tbl, row_id FROM lucky_outbox") == [(table, row_id)]


def test_each_change_gets_a_new_token_in_one_outbox_entry():
    tokens = []
    for description in "abc":
        shell("UPDATE Workflow SET description = ?", description)
        tokens += shell("SELECT change FROM lucky_outbox")
    assert len(tokens) == len(set(tokens)) == 3


def test_the_target_of_a_message_is_filled_in_once():
    shell("UPDATE Message SET target_invocation_id = origin_invocation_id")
    with pytest.raises(sqlite3.IntegrityError, match="once"):
        shell("UPDATE Message SET target_invocation_id = NULL")


def test_ending_a_row_sets_its_end_time(file_store):
    shell("UPDATE WorkflowInvocation SET status = 'failed' WHERE wf_invocation_id = 'open'")
    shell(
        "INSERT INTO NodeInvocation (node_invocation_id, wf_version_id, wf_invocation_id, node_id, "
        "attempt_no, status) VALUES ('n', 'v1', 'open', 'solver', 1, 'completed')"
    )
    assert file_store.load_workflow_invocation("open").end_time
    assert file_store.nodes.list_invocations("open")[0].end_time


def test_the_store_reads_and_continues_from_a_row_that_the_shell_wrote(file_store):
    shell(NEW_MESSAGE + "('m', 'open', 'user', ?, 1)", json.dumps({"a": 1}, indent=2))
    again = {"wf_invocation_id": "open", "role": "user", "payload": {"a": 1}}
    assert [file_store.messages.save(msg_id="m", **again)] == file_store.messages.history("open")
    assert file_store.messages.save(**again).seq == 2


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE WorkflowInvocation SET feedback = 'mine' WHERE wf_invocation_id = 'open'",
        NEW_MESSAGE + "('m', 'open', 'user', '1', 1)",
    ],
)
def test_a_teammates_row_is_read_only(sql):
    shell(
        "INSERT INTO lucky_ledger (tbl, row_id, relation) "
        "VALUES ('WorkflowInvocation', 'open', 'pulled')"
    )
    with pytest.raises(sqlite3.IntegrityError, match="teammate"):
        shell(sql)
