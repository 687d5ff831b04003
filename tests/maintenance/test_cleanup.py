"""`cleanup_stale_records` and `lucky cleanup`."""

from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import pytest

import lucky_local
from tests.samples import add_version
from tests.support import database_of, day, refused, say, start_node, unchanged

OLD = {"start_time": day(0)}


@pytest.fixture
def crashed(store):
    return crash(store)


def crash(store):
    """A run, its invocation `wfi_1` and that one's node, all left running long ago."""
    add_version(store)
    store.evolution.create_run(run_id="r", goal_text="", config={}, **OLD)
    store.evolution.create_generation(run_id="r", generation_id="g", **OLD)
    invoke(store, "wfi_1", **OLD)
    start_node(store, usd_cost=0.5, **OLD)
    return store


def invoke(store, name, **columns):
    store.create_workflow_invocation(
        wf_invocation_id=name, wf_version_id="v1", run_id="r", generation_id="g", **columns
    )


def test_what_a_crash_left_is_ended_once(crashed):
    assert astuple(crashed.cleanup_stale_records()) == (1, 1, 1)
    row, [node] = crashed.load_workflow_invocation("wfi_1"), crashed.nodes.list_invocations()
    assert (row.status, row.usd_cost, row.extras["error"]["type"]) == ("failed", 0.5, "Stale")
    assert (node.status, node.error["type"]) == ("failed", "Stale")
    assert crashed.evolution.list_runs()[0].status == "interrupted"
    with unchanged(crashed):
        assert astuple(crashed.cleanup_stale_records()) == (0, 0, 0)


@pytest.mark.parametrize("activity", [say, start_node])
def test_a_long_invocation_that_is_still_active_is_left_alone(crashed, activity):
    activity(crashed)
    with unchanged(crashed):
        assert astuple(crashed.cleanup_stale_records()) == (0, 0, 0)


def test_a_run_whose_long_invocation_just_ended_goes_on_but_its_old_node_is_ended(crashed):
    crashed.update_workflow_invocation("wfi_1", status="completed")
    assert astuple(crashed.cleanup_stale_records()) == (0, 1, 0)


def test_what_is_queued_or_a_teammates_is_left_alone(crashed):
    invoke(crashed, "later", status="queued", **OLD)
    pulled = """INSERT INTO lucky_ledger (tbl, row_id, relation)
        SELECT tbl, row_id, 'pulled' FROM lucky_outbox WHERE row_id != 'later'"""
    database_of(crashed).write(lambda db: db.execute(pulled).rowcount)
    with unchanged(crashed):
        crashed.cleanup_stale_records()


def test_the_age_is_the_callers_to_choose(crashed):
    age = datetime.now(UTC) - day(0)
    assert crashed.cleanup_stale_records(age + timedelta(days=1)).invocations == 0
    assert crashed.cleanup_stale_records(age - timedelta(days=1)).invocations == 1
    for bad in (600, timedelta(-1), timedelta.max):
        with refused(crashed, "older_than"):
            crashed.cleanup_stale_records(bad)


def test_rows_end_at_their_last_activity_and_counting_them_changes_nothing(crashed):
    say(crashed, created_at=day(1))
    invoke(crashed, "done", status="completed", end_time=day(2), **OLD)
    late = start_node(crashed, wf_invocation_id="done", **OLD).node_invocation_id
    say(crashed, wf_invocation_id="done", origin_invocation_id=late, created_at=day(3))
    with unchanged(crashed):
        counted = crashed.count_stale_records()
    assert astuple(counted) == astuple(crashed.cleanup_stale_records()) == (1, 2, 1)
    assert crashed.load_workflow_invocation("wfi_1").end_time == day(1)
    assert [node.end_time for node in crashed.nodes.list_invocations()] == [day(1), day(3)]
    assert crashed.evolution.load_run("r").end_time == day(2)


def test_continuing_an_invocation_ends_its_old_nodes_at_their_last_activity(crashed):
    with crashed.invocation("wfi_1", "v1"):
        pass
    assert crashed.nodes.list_invocations()[0].end_time == day(0)


def test_a_slow_block_that_was_taken_for_a_crashed_one_keeps_its_results(running):
    def work():
        with running.invocation("x", "v1") as run, run.node("solver") as node:
            running.cleanup_stale_records(timedelta(0))
            run.output = node.output = "42"

    with pytest.warns(lucky_local.LuckyWarning, match="kept in a message"):
        work()
    kept = [message.payload for message in running.messages.history("x", role="result")]
    assert kept == [{"output": "42"}, {"workflow_output": "42"}]


def test_status_and_doctor_point_to_the_command_until_it_has_run(file_store, command):
    crash(file_store)
    counts = {"invocations": 1, "nodes": 1, "runs": 1}
    assert command("status", "--json").json["stale"] == counts
    for name in ("status", "doctor"):
        assert "`lucky cleanup`" in command(name).out
    with unchanged(file_store):
        assert command("cleanup", "--dry-run").out == "Would end 1 invocation, 1 node, 1 run.\n"
        assert "Nothing" in command("cleanup", "--older-than", "5000w").out
    assert command("cleanup", "--json").json == counts
    for name in ("status", "doctor"):
        assert "`lucky cleanup`" not in command(name).out
