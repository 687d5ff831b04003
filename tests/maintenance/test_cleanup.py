"""`cleanup_stale_records`."""

from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import pytest

from tests.samples import add_version
from tests.support import database_of, day, refused, say, start_node, unchanged

OLD = {"start_time": day(0)}


@pytest.fixture
def crashed(store):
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
