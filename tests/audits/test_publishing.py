import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lucky_local
from lucky_local.supervisor import Supervisor
from tests.audits.samples import Policy, allow, event, fail
from tests.samples import add_invocation, add_version


def test_events_go_to_their_types_policy_or_else_the_default(bare, supervise):
    steps, others = Policy(bare), Policy(bare)
    supervisor = supervise({"STEP": steps}, default=others)
    step, other = event("e1"), event("e2", event_type="OTHER")
    assert supervisor.publish(step).decision_type == "allow"
    supervisor.publish(other)
    assert (steps.seen, others.seen) == ([step], [other])


def test_an_event_with_no_policy_stays_undecided(store, bare, supervise):
    assert supervise().publish(event()) is None
    assert store.audits.list() == []
    assert supervise(default=Policy(bare)).publish(event())


def test_an_event_that_comes_twice_is_decided_once(store, bare, supervise):
    policy = Policy(bare)
    assert supervise(default=policy).publish(event())
    assert supervise(default=policy).publish(event()) is None
    assert len(policy.seen) == len(store.audits.list()) == 1


def test_events_that_differ_in_id_task_or_type_are_each_decided(bare, supervise):
    """Also by a policy that always returns one Decision object."""
    always = allow()
    supervisor = supervise(default=Policy(bare, lambda _: always))
    failures = [event(event_id, event_type="TASK_FAILED") for event_id in ("e1", "e2")]
    events = [event(), event("e2"), event(task_id="u"), *failures]
    assert [supervisor.publish(each) for each in events] == [always] * 5


def test_an_event_whose_policy_raised_is_not_decided(store, bare, supervise):
    policy = Policy(bare, fail)
    supervisor = supervise(default=policy)
    with pytest.raises(RuntimeError):
        supervisor.publish(event())
    policy.think = lambda _: None
    assert supervisor.publish(event())
    assert [audit.level for audit in store.audits.list("t")] == ["error", "info"]


def test_a_restart_decides_nothing_again():
    for expected in (3, 0):
        with lucky_local.open("lab.db") as store:
            if expected:
                add_version(store)
                add_invocation(store)
            policy = Policy(store)
            supervisor = Supervisor(store, default=policy)
            supervisor.publish(event())
            supervisor.poll()
            assert (len(policy.seen), len(store.audits.list())) == (expected, 3)


def test_of_supervisors_that_evaluate_at_once_only_one_decides(file_store):
    together = threading.Barrier(4)

    def wait_for_the_others(event):
        together.wait(60)

    def publish(_):
        policy = Policy(file_store, wait_for_the_others)
        return Supervisor(file_store, default=policy).publish(event())

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(publish, range(4)))
    assert [a.payload["decision_id"] for a in file_store.audits.list()] == [winner.decision_id]


POLLER = """
import sys, lucky_local
from lucky_local.supervisor import Supervisor
from tests.audits.samples import Policy
with lucky_local.open(sys.argv[1]) as store:
    print("ready", flush=True)
    sys.stdin.read()
    print(len(Supervisor(store, default=Policy(store)).poll()))
"""


def test_processes_that_poll_one_file_share_its_events(file_store, tmp_path):
    add_version(file_store)
    with file_store.transaction():
        for number in range(50):
            add_invocation(file_store, f"wfi_{number}")
    command = [sys.executable, "-c", POLLER, tmp_path / "lab.db"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    pollers = [subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) for _ in range(3)]
    for poller in pollers:
        poller.stdout.readline()
    for poller in pollers:
        poller.stdin.close()
    decided = 0
    for poller in pollers:
        with poller:
            decided += int(poller.stdout.read())
    audits = file_store.audits.list()
    assert decided == len(audits) == len({a.payload["event"]["event_id"] for a in audits}) == 100
