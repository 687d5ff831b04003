"""Seeing and settling rows that were set aside."""

import json

import pytest

from tests.samples import add_invocation, add_version


@pytest.fixture
def clash(mine, theirs):
    """Two members used one invocation ID, and the teammate was first."""
    for laptop, question in ((theirs, "a"), (mine, "b")):
        add_version(laptop.store)
        add_invocation(laptop.store, workflow_input=question)
        laptop.sync()


@pytest.fixture
def restored(lucky, mine, laptop, accounts, tmp_path):
    """A backup that was restored and edited, after the original had pushed another edit."""
    add_version(mine.store)
    add_invocation(mine.store)
    mine.sync()
    lucky("backup", tmp_path / "old.db", env=mine.env)
    mine.store.update_workflow_invocation("wfi_1", feedback="on the server")
    mine.sync()
    old = laptop(accounts[0].settings(), "old")
    old.store.update_workflow_invocation("wfi_1", feedback="in the backup")
    assert old.sync().set_aside == 1
    return old


def feedback(server, laptop):
    [(there,)] = server.sql('select feedback from "WorkflowInvocation"')
    return laptop.store.load_workflow_invocation("wfi_1").feedback, there


def test_listing_gives_the_reason_the_fields_and_the_rows_waiting(lucky, mine, clash):
    assert "1 row set aside, and 2 waiting" in lucky("sync", code=3, env=mine.env).stdout
    [row] = json.loads(lucky("conflicts", "--json", env=mine.env).stdout)
    assert (row["table"], row["id"], row["waiting"]) == ("WorkflowInvocation", "wfi_1", 2)
    assert "workflow_input" in row["fields"]
    assert "Someone else" in lucky("conflicts", env=mine.env).stdout


def test_retry_sends_the_row_and_its_waiters_once_the_cause_is_gone(lucky, mine, server, clash):
    lucky("conflicts", "retry", "wfi_1", code=3, env=mine.env)
    server.sql('truncate "WorkflowInvocation" cascade')
    assert "Sent 3 rows" in lucky("conflicts", "retry", env=mine.env).stdout
    assert server.sql('select workflow_input from "WorkflowInvocation"') == [("b",)]


def test_a_row_kept_local_stays_so_when_it_changes(lucky, mine, server, clash):
    lucky("conflicts", "--db", mine.path, "keep-local", "wfi_1")
    mine.store.update_workflow_invocation("wfi_1", feedback="later")
    mine.store.messages.save(wf_invocation_id="wfi_1", role="user", payload="later")
    report = mine.sync()
    assert (report.complete, report.sent, report.kept_local) == (True, 0, 4)
    assert server.sql('select count(*) from "Message"') == [(1,)]


@pytest.mark.parametrize("choice", ["keep-mine", "keep-theirs"])
def test_neither_copy_replaces_someone_elses(lucky, mine, server, clash, choice):
    assert "someone else's" in lucky("conflicts", choice, "wfi_1", code=1, env=mine.env).stderr
    assert server.sql('select workflow_input from "WorkflowInvocation"') == [("a",)]
    assert mine.store.load_workflow_invocation("wfi_1").workflow_input == "b"


def test_deleting_the_clashing_row_lets_the_teammates_be_pulled(lucky, mine, clash):
    assert "Left" in lucky("pull", code=3, env=mine.env).stdout
    lucky("delete", "wfi_1", env=mine.env)
    assert "Pulled 3 new rows" in lucky("pull", env=mine.env).stdout
    assert mine.store.load_workflow_invocation("wfi_1").workflow_input == "a"


@pytest.mark.parametrize(
    ("choice", "winner"), [("keep-mine", "in the backup"), ("keep-theirs", "on the server")]
)
def test_either_copy_of_ones_own_row_can_win(lucky, server, restored, choice, winner):
    lucky("conflicts", choice, "wfi_1", env=restored.env)
    assert feedback(server, restored) == (winner, winner)
    restored.store.update_workflow_invocation("wfi_1", feedback="and on")
    assert restored.sync().complete
    assert feedback(server, restored) == ("and on", "and on")


def test_an_unknown_id_is_named(lucky, mine):
    assert "'nope'" in lucky("conflicts", "retry", "nope", code=1, env=mine.env).stderr


def test_verify_lists_what_is_wrong_and_repairs_it(lucky, mine, server):
    add_version(mine.store)
    add_invocation(mine.store)
    mine.sync()
    server.sql("""delete from "Message"; update "WorkflowInvocation" set feedback = 'by hand'""")
    said = lucky("verify", code=3, env=mine.env).stdout
    assert "1 missing, 1 differing" in said
    assert "feedback" in said
    assert "Repaired 2" in lucky("verify", "--repair", env=mine.env).stdout
    assert json.loads(lucky("verify", "--json", env=mine.env).stdout)["problems"] == []
