import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import lucky_local
from lucky_local import InvalidInput
from lucky_local.supervisor import BasePolicy, Finding, Supervisor
from tests.audits.samples import NOON, Policy, allow, event, fail


class AsyncPolicy(Policy):
    async def evaluate(self, event):
        await asyncio.sleep(0)
        return super().evaluate(event)


def test_calling_a_policy_evaluates_and_audits_every_time(store, bare, call):
    policy = Policy(bare)
    decisions = [call(policy, event()), call(policy, event())]
    first, second = store.audits.list("t")
    assert [a.payload["decision_id"] for a in (first, second)] == [d.decision_id for d in decisions]
    assert (first.event_type, first.source_event_ts) == ("SUPERVISOR_ALLOWED", NOON)
    assert first.payload["event"] == {"event_id": "e1", "event_type": "STEP", "source": "eventbus"}
    assert first.payload["policy"] == "Policy"


def test_a_policy_that_raises_leaves_an_error_and_the_exception_goes_on(store, bare, call):
    with pytest.raises(RuntimeError, match="no model"):
        call(Policy(bare, fail), event())
    (audit,) = store.audits.list("t")
    assert (audit.event_type, audit.level) == ("SUPERVISOR_ERROR", "error")
    assert (audit.payload["error_type"], audit.payload["error"]) == ("RuntimeError", "no model")
    assert audit.source_event_ts == NOON


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("allow", r"Policy.evaluate\(\) must be a Decision"),
        (allow(findings=[Finding("risk", "low", "x", object())]), "evidence.* is not JSON"),
    ],
)
def test_an_answer_that_cannot_be_stored_is_the_policys_error(file_store, answer, message):
    with pytest.raises(InvalidInput, match=message):
        Policy(file_store, lambda _: answer)(event())
    assert [audit.event_type for audit in file_store.audits.list()] == ["SUPERVISOR_ERROR"]


def test_an_error_too_long_for_a_row_is_cut(file_store):
    def shout(event):
        raise ValueError("x" * 20_000_000)

    with pytest.raises(ValueError, match="x"):
        Policy(file_store, shout)(event())
    assert file_store.audits.list()[0].payload["error"] == "x" * 2000


def test_a_failure_to_record_the_error_does_not_hide_it(file_store):
    file_store.close()
    with pytest.raises(RuntimeError, match="no model") as caught:
        Policy(file_store, fail)(event())
    assert "could not be recorded" in caught.value.__notes__[0]


def test_a_decision_is_undone_with_the_callers_transaction(store, bare, supervise):
    supervisor = supervise(default=Policy(bare))

    def decide_and_fail():
        with store.transaction():
            assert supervisor.publish(event())
            raise KeyError

    with pytest.raises(KeyError):
        decide_and_fail()
    assert store.audits.list() == []
    assert supervisor.publish(event())


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("outermost_commits", [False, True])
def test_the_error_outlives_the_transactions_it_undoes(store, bare, call, depth, outermost_commits):
    def fail_inside(levels):
        with store.transaction():
            store.audits.write_audit_event(task_id="t", event_type="UNDONE")
            fail_inside(levels - 1) if levels > 1 else call(Policy(bare, fail), event())

    with store.transaction() if outermost_commits else nullcontext(), pytest.raises(RuntimeError):
        fail_inside(depth)
    assert [audit.event_type for audit in store.audits.list()] == ["SUPERVISOR_ERROR"]
    assert store.sync_status().pending == 1


def test_others_can_write_while_a_policy_thinks(file_store):
    def write_from_another_thread(event):
        write = file_store.audits.write_audit_event
        pool.submit(write, task_id="t", event_type="NOTE").result(timeout=60)

    with ThreadPoolExecutor() as pool:
        Supervisor(file_store, default=Policy(file_store, write_from_another_thread)).publish(
            event()
        )
    assert [a.event_type for a in file_store.audits.list("t")] == ["NOTE", "SUPERVISOR_ALLOWED"]


async def test_an_async_policy_is_awaited_and_audited():
    async with lucky_local.open_async(":memory:") as store:
        assert (await AsyncPolicy(store)(event())).decision_type == "allow"
        with pytest.raises(RuntimeError, match="no model"):
            await AsyncPolicy(store, fail)(event())
        assert [audit.level for audit in await store.audits.list("t")] == ["info", "error"]


async def test_tasks_that_publish_one_event_run_the_policy_once():
    async with lucky_local.open_async("lab.db") as store:
        policy = AsyncPolicy(store)
        supervisor = Supervisor(store, default=policy)
        results = await asyncio.gather(*(supervisor.publish(event()) for _ in range(20)))
        assert len(list(filter(None, results))) == len(policy.seen) == 1


async def test_a_cancelled_policy_records_nothing_and_its_event_can_come_again():
    class Waits(BasePolicy):
        async def evaluate(self, event):
            started.set()
            await go_on.wait()
            return allow()

    started, go_on = asyncio.Event(), asyncio.Event()
    async with lucky_local.open_async("lab.db") as store:
        supervisor = Supervisor(store, default=Waits(store))
        task = asyncio.create_task(supervisor.publish(event()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await store.audits.list() == []
        go_on.set()
        assert await supervisor.publish(event())


def test_an_async_policy_on_a_blocking_store_names_the_remedy(file_store):
    with pytest.raises(InvalidInput, match="open_async"):
        Supervisor(file_store, default=AsyncPolicy(file_store))
    with pytest.raises(InvalidInput, match="open_async"):
        AsyncPolicy(file_store)(event())


def test_a_policy_needs_a_store_of_its_own_only_to_be_called(file_store):
    class Storeless(BasePolicy):
        def __init__(self):
            pass

        def evaluate(self, event):
            return allow()

    assert Supervisor(file_store, default=Storeless()).publish(event())
    with pytest.raises(InvalidInput, match=r"super\(\).__init__\(store\)"):
        Storeless()(event())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda store: Supervisor("lab.db"), "store must be"),
        (lambda store: Supervisor(store, {"X": Policy}), "an instance"),
        (lambda store: Supervisor(store, [Policy(store)]), "a mapping"),
        (lambda store: Supervisor(store).publish({}), "a SupervisorEvent"),
        (lambda store: Supervisor(store).poll(limit=-1), "limit"),
    ],
)
def test_misuse_is_named(file_store, misuse, message):
    with pytest.raises(InvalidInput, match=message):
        misuse(file_store)
