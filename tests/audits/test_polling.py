import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

import lucky_local
from lucky_local.supervisor import Supervisor
from tests.audits.samples import NOON, Policy, event, fail
from tests.samples import add_version

MINUTE = timedelta(minutes=1)


def start(store, task_id, start_time=NOON, **columns):
    store.create_workflow_invocation(
        wf_invocation_id=task_id, wf_version_id="v1", start_time=start_time, **columns
    )


def named(decided):
    return [f"{event.task_id} {event.event_type.removeprefix('TASK_')}" for event, _ in decided]


@pytest.mark.parametrize("has_polled_before", [False, True])
def test_invocations_become_events_with_their_own_times(store, bare, supervise, has_polled_before):
    add_version(store)
    supervisor = supervise(default=Policy(bare))
    if has_polled_before:
        assert supervisor.poll() == []
    expected = []
    endings = {"completed": "COMPLETED", "failed": "FAILED", "rolled_back": "FAILED"}
    for number, status in enumerate(["queued", "running", *endings]):
        at = NOON + 2 * number * MINUTE
        expected.append((status, "TASK_CREATED", at))
        if status in endings:
            start(store, status, at, status=status, end_time=at + MINUTE, usd_cost=2)
            expected.append((status, f"TASK_{endings[status]}", at + MINUTE))
        else:
            start(store, status, at, status=status, usd_cost=2)
    events = [event for event, _ in supervisor.poll()]
    assert [(e.task_id, e.event_type, e.ts) for e in events] == expected
    assert {(e.source, e.payload["usd_cost"]) for e in events} == {("polling", 2)}
    assert [a.source_event_ts for a in store.audits.list("failed")] == [e.ts for e in events[4:6]]
    assert supervisor.poll() == []


def test_an_invocation_that_ends_late_or_arrives_with_old_times_is_not_missed(
    store, bare, supervise
):
    add_version(store)
    supervisor = supervise(default=Policy(bare))
    start(store, "slow")
    start(store, "quick", status="completed")
    assert named(supervisor.poll()) == ["slow CREATED", "quick CREATED", "quick COMPLETED"]
    store.update_workflow_invocation("slow", status="failed", end_time=NOON + MINUTE)
    store.update_workflow_invocation("quick", fitness=1)
    start(store, "old", NOON - 1000 * MINUTE)
    assert named(supervisor.poll()) == ["slow FAILED", "old CREATED"]


def test_an_event_that_comes_both_ways_is_decided_once_whatever_its_id(store, bare, supervise):
    add_version(store)
    policy = Policy(bare)
    supervisor = supervise(default=policy)
    start(store, "a", status="completed")
    assert supervisor.publish(event("bus-1", "a", "TASK_CREATED"))
    ((polled, _),) = supervisor.poll()
    assert polled.event_type == "TASK_COMPLETED"
    assert supervisor.publish(event("bus-2", "a", "TASK_COMPLETED")) is None
    assert supervisor.publish(polled) is None
    assert len(policy.seen) == len(store.audits.list()) == 2


def test_a_policy_added_later_gets_the_events_that_had_none(store, bare, supervise):
    add_version(store)
    start(store, "a", status="completed")
    assert supervise().poll() == []
    assert named(supervise({"TASK_COMPLETED": Policy(bare)}).poll()) == ["a COMPLETED"]
    assert named(supervise(default=Policy(bare)).poll()) == ["a CREATED"]


def test_a_failing_event_holds_up_no_other_and_comes_again(store, bare, supervise):
    add_version(store)
    start(store, "bad")
    start(store, "good", NOON + MINUTE)
    policy = Policy(bare, lambda event: event.task_id == "bad" and fail(event))
    supervisor = supervise(default=policy)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="no model"):
            supervisor.poll()
    assert [(a.task_id, a.level) for a in store.audits.list()] == [
        ("good", "info"),
        ("bad", "error"),
    ]
    policy.think = lambda _: None
    assert named(supervisor.poll()) == ["bad CREATED"]


def test_on_error_takes_the_exceptions_and_limit_counts_decisions(store, bare, supervise):
    add_version(store)
    for number, task_id in enumerate(["bad", "a", "b"]):
        start(store, task_id, NOON + number * MINUTE)
    supervisor = supervise(default=Policy(bare, lambda e: e.task_id == "bad" and fail(e)))
    errors = []
    for expected in (["a CREATED"], ["b CREATED"], []):
        decided = supervisor.poll(
            limit=1, on_error=lambda e, error: errors.append((e.task_id, str(error)))
        )
        assert named(decided) == expected
    assert errors == [("bad", "no model")] * 3


def test_a_poll_ends_though_its_policy_starts_invocations(file_store):
    add_version(file_store)
    start(file_store, "a")
    policy = Policy(file_store, lambda event: start(file_store, event.task_id + "a"))
    supervisor = Supervisor(file_store, default=policy)
    assert named(supervisor.poll() + supervisor.poll()) == ["a CREATED", "aa CREATED"]


def test_changes_by_another_program_are_seen_across_a_vacuum(file_store):
    add_version(file_store)
    supervisor = Supervisor(file_store, default=Policy(file_store))
    start(file_store, "a")
    supervisor.poll()
    start(file_store, "gone")
    with closing(sqlite3.connect("lab.db")) as shell:
        shell.executescript(
            """DELETE FROM WorkflowInvocation WHERE wf_invocation_id = 'gone';
            UPDATE WorkflowInvocation SET status = 'failed', end_time = '2026-01-20T13:00:00Z';
            VACUUM;"""
        )
    assert named(supervisor.poll()) == ["a FAILED"]


def test_the_work_of_a_poll_does_not_grow_with_what_is_decided():
    """Counted in steps of SQLite's virtual machine, by a new Supervisor as after a restart."""

    def steps_of_a_poll(earlier):
        with lucky_local.open(":memory:") as store:
            add_version(store)
            for number in range(earlier):
                start(store, str(number), status="completed" if number % 2 else "running")
            Supervisor(store, default=Policy(store)).poll()
            start(store, "new")
            steps = []
            store._database.writer().set_progress_handler(lambda: steps.append(1), 1)
            assert named(Supervisor(store, default=Policy(store)).poll()) == ["new CREATED"]
            return len(steps)

    assert steps_of_a_poll(400) < 1.2 * steps_of_a_poll(2)


def test_a_file_that_nobody_polls_keeps_no_list(file_store):
    add_version(file_store)
    start(file_store, "a", status="completed")
    waiting = file_store._database.read(
        lambda db: db.execute("SELECT * FROM lucky_unpolled").fetchall()
    )
    assert waiting == []
