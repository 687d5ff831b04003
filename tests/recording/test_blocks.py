"""The `invocation` and `node` blocks."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest

import lucky_local
from lucky_local import AlreadyFinished, Conflict, NotFound
from tests.samples import add_invocation
from tests.support import python, refused, said, say, start_node, unchanged


def statuses(store, wf_invocation_id="x"):
    nodes = store.nodes.list_invocations(wf_invocation_id)
    return [row.status for row in (store.load_workflow_invocation(wf_invocation_id), *nodes)]


def test_a_block_records_times_links_results_and_summed_cost(running):
    version = running.load_workflow_version("v1")
    with running.invocation("x", version, workflow_input={"q": "3+3"}) as run:
        asked = run.message("user", "3+3?", to_node_id="solver")
        for cost in (0.25, 0.5):
            with run.node("solver", model="small") as node:
                answer = node.message("assistant", "6")
                node.output, node.usd_cost, node.metadata = 0, cost, {"usage": {}}
                assert statuses(running)[-1] == "running"
        run.output, run.fitness, run.actual_output = "6", 0, "six"
    row = running.load_workflow_invocation("x")
    last = running.nodes.list_invocations("x")[-1]
    assert (run.row, node.row) == (row, last)
    assert statuses(running) == ["completed"] * 3
    assert (row.workflow_output, row.score, row.actual_output, row.usd_cost) == (
        "6",
        0,
        "six",
        0.75,
    )
    assert (last.attempt_no, last.output, last.metadata_) == (2, 0, {"usage": {}})
    assert row.start_time <= last.start_time <= last.end_time <= row.end_time
    assert (asked.from_node_id, asked.to_node_id) == (None, "solver")
    assert (answer.from_node_id, answer.origin_invocation_id) == ("solver", last.node_invocation_id)


def test_a_cost_that_is_set_replaces_the_sum_even_if_zero(running):
    with running.invocation("x", "v1") as run, run.node("solver") as node:
        node.usd_cost, run.usd_cost = 5, 0
    assert run.row.usd_cost == 0


def test_a_node_inside_another_names_it_as_parent(running):
    with running.invocation("x", "v1") as run:
        with run.node("outer") as outer, run.node("inner") as inner:
            pass
        with run.node("next") as following:
            pass
    parents = [block.row.parent_node_invocation_id for block in (outer, inner, following)]
    assert parents == [None, outer.node_invocation_id, None]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_an_exception_marks_both_failed_is_recorded_and_goes_on(running, kind):
    failure = kind("model: down")

    def work():
        with running.invocation("x", "v1", extras={"seed": 1}) as run, run.node("solver") as node:
            node.message("user", "kept")
            node.usd_cost = 0.5
            raise failure

    with pytest.raises(kind) as caught:
        work()
    assert caught.value is failure
    assert statuses(running) == ["failed", "failed"]
    row, [node] = running.load_workflow_invocation("x"), running.nodes.list_invocations("x")
    assert (row.usd_cost, row.extras["seed"], said(running, "x")) == (0.5, 1, ["kept"])
    for error in (node.error, row.extras["error"]):
        assert (error["type"], error["message"]) == (kind.__name__, "model: down")
        assert "in work" in error["traceback"]


def test_a_failed_node_can_be_tried_again(running):
    with running.invocation("x", "v1") as run:
        with suppress(TimeoutError), run.node("solver"):
            raise TimeoutError
        with run.node("solver"):
            pass
    assert statuses(running) == ["completed", "failed", "completed"]


@pytest.mark.parametrize("extras", [{"error": "mine"}, ["mine"]])
def test_the_error_does_not_overwrite_the_callers_extras(on_file, extras):
    with suppress(KeyError), on_file.invocation("x", "v1", extras=extras) as run:
        raise KeyError
    assert "mine" in str(run.row.extras)
    assert "KeyError" in str(run.row.extras)


@pytest.mark.parametrize(
    "failure", [SyntaxError("bad", ("f.py", 1, 1, "a: b")), ValueError("x" * 10**6)], ids=type
)
def test_the_recorded_message_is_the_exceptions_own_up_to_a_length(on_file, failure):
    with suppress(Exception), on_file.invocation("x", "v1") as run:
        raise failure
    assert run.row.extras["error"]["message"] == str(failure)[:20_000]


def test_the_callers_exception_goes_on_even_if_it_cannot_be_recorded(on_file):
    def work():
        with on_file.invocation("x", "v1"):
            on_file.close()
            Path("lab.db").unlink()
            raise KeyError

    with pytest.raises(KeyError, match="could not record this failure"):
        work()


def test_misspellings_are_errors(running):
    with refused(running, "workflow_inputs"), running.invocation("x", "v1", workflow_inputs=1):
        pass
    with refused(running, "status"), running.invocation("x", "v1", status="completed"):
        pass
    with running.invocation("x", "v1") as run, pytest.raises(AttributeError):
        run.outputs = 1


def test_a_block_needs_its_version(store):
    with unchanged(store), pytest.raises(NotFound), store.invocation("x", "v9"):
        pass


def test_a_finished_invocation_or_node_cannot_be_entered(running):
    add_invocation(running, "x")
    with unchanged(running), pytest.raises(AlreadyFinished, match="'x' has already finished"):
        add_invocation(running, "x")
    with running.invocation("y", "v1") as run:
        with run.node("solver", node_invocation_id="n"):
            pass
        with pytest.raises(AlreadyFinished), run.node("solver", node_invocation_id="n"):
            pass


def test_an_invocation_that_a_crash_left_running_continues_with_new_attempts(running):
    start_node(running, usd_cost=0.5)
    say(running, "before")
    row = add_invocation(running)
    first, second = running.nodes.list_invocations("wfi_1")
    assert (first.status, first.error["type"], second.attempt_no) == ("failed", "Abandoned", 2)
    assert (row.status, row.usd_cost) == ("completed", 0.502)
    assert [message.seq for message in running.messages.history("wfi_1")] == [1, 2]


def test_continuing_with_another_input_is_a_conflict_that_fails_nothing(running):
    with unchanged(running), pytest.raises(Conflict, match="workflow_input"):
        add_invocation(running, workflow_input="other")


def test_entering_starts_what_was_queued(running):
    running.create_workflow_invocation(wf_invocation_id="x", wf_version_id="v1", status="queued")
    start_node(running, wf_invocation_id="x", node_invocation_id="n", status="queued")
    with running.invocation("x", "v1") as run, run.node("solver", node_invocation_id="n"):
        assert statuses(running) == ["running", "running"]


def test_a_status_that_the_body_set_stays(running):
    with running.invocation("x", "v1") as run:
        running.update_workflow_invocation("x", status="rolled_back")
        run.fitness = 0
    assert (run.row.status, run.row.fitness) == ("rolled_back", 0)


async def test_parallel_nodes_are_siblings_and_one_may_outlive_its_invocation(astore, on_file):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def slow(run):
        async with run.node("slow") as node:
            began.set()
            await may_end.wait()
            node.output = "late"
        return node.row

    async with astore.invocation("x", "v1") as run:
        task = asyncio.create_task(slow(run))
        await began.wait()
        async with run.node("quick") as quick:
            pass
    assert quick.row.parent_node_invocation_id is None
    assert statuses(on_file) == ["completed", "running", "completed"]
    may_end.set()
    assert ((await task).status, task.result().output) == ("completed", "late")


@pytest.mark.parametrize("cancellations", [1, 2])
async def test_cancellation_marks_both_failed(astore, on_file, cancellations):
    inside = asyncio.Event()

    async def work():
        async with astore.invocation("x", "v1") as run, run.node("solver"):
            inside.set()
            await asyncio.Future()

    task = asyncio.create_task(work())
    await inside.wait()
    for _ in range(cancellations):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    await astore.close()
    assert statuses(on_file) == ["failed", "failed"]
    assert on_file.nodes.list_invocations("x")[0].error["type"] == "CancelledError"


@pytest.mark.parametrize("write", range(1, 5), ids=["enter", "enter node", "leave node", "leave"])
async def test_cancellation_during_a_blocks_own_write_leaves_nothing_running(
    astore, on_file, monkeypatch, write
):
    database, loop = astore._database.blocking, asyncio.get_running_loop()
    write_each, commits = database.write_each, []

    def cancelling(jobs):
        commits.append(jobs)
        if len(commits) == write:
            loop.call_soon_threadsafe(task.cancel)
        return write_each(jobs)

    async def work():
        async with astore.invocation("x", "v1") as run, run.node("solver"):
            pass

    monkeypatch.setattr(database, "write_each", cancelling)
    task = asyncio.create_task(work())
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    expected = [["failed"], ["failed", "failed"], ["failed", "completed"], ["completed"] * 2]
    assert statuses(on_file) == expected[write - 1]
    assert (on_file.load_workflow_invocation("x").extras is None) == (write == 4)
    assert not hasattr(caught.value, "__notes__")


@pytest.mark.parametrize("turns", range(1, 5))
def test_the_end_of_asyncio_run_fails_every_block_that_it_cancels(on_file, turns):
    async def work(store, name, inside):
        async with store.invocation(name, "v1") as run:
            await inside.wait()
            while True:
                await run.message("user", 1)

    async def main():
        store, inside = await lucky_local.open_async("lab.db"), asyncio.Barrier(9)
        tasks = [asyncio.create_task(work(store, f"x{n}", inside)) for n in range(8)]
        await inside.wait()
        for _ in range(turns - 1):
            await asyncio.sleep(0)
        return tasks

    asyncio.run(main())
    assert len(on_file.list_invocations(status="failed")) == 8


@pytest.mark.posix_only("sends signals")
def test_ctrl_c_at_any_moment_leaves_the_store_usable_and_returned_writes_there(on_file):
    printed = python("""
        import random, signal
        random.seed(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        store, returned = lucky_local.open("lab.db", durability="process"), set()
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                while True:
                    saved = store.messages.save(wf_invocation_id="wfi_1", role="user", payload=1)
                    returned.add(saved.msg_id)
            except KeyboardInterrupt:
                pass
        history = store.messages.history("wfi_1")
        assert returned <= {message.msg_id for message in history}
        print([message.seq for message in history] == list(range(1, len(history) + 1)))
    """)
    assert printed == "True"
