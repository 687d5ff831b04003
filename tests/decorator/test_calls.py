"""`@record` on functions, methods and coroutines, and `current()`."""

import asyncio
import inspect
import pickle
from functools import partial
from pathlib import Path

import pytest

import lucky_local
from lucky_local import InvalidInput, current
from lucky_local._core.operation import job_for
from lucky_local._recording import pending_nodes
from lucky_local._recording.current_block import inside
from tests.otel.spans import leaf, real, tracing


def tree(store):
    """Each node's name, its parent's and its output, oldest first."""
    nodes = store.nodes.list_invocations()
    names = {node.node_invocation_id: node.node_id for node in nodes}
    return [(n.node_id, names.get(n.parent_node_invocation_id), n.output) for n in nodes]


@lucky_local.record
def add(a: int, b: int = 1) -> int:
    """Adds."""
    return a + b


@lucky_local.record
async def double(number):
    await asyncio.sleep(0)
    return add(number, number)


def test_the_outermost_call_is_an_invocation_and_calls_inside_it_are_nodes(store):
    @lucky_local.record(store=real(store))
    def agent(question):
        return asyncio.run(double(add(2)))

    assert agent("2+1, doubled") == 6
    [row] = store.list_invocations(workflow_id="agent", status="completed")
    assert (row.workflow_input, row.workflow_output) == ({"question": "2+1, doubled"}, 6)
    assert tree(store) == [("add", None, 3), ("double", None, 6), ("add", "double", 6)]
    assert store.nodes.list_invocations()[2].metadata_ == {"input": {"a": 3, "b": 3}}
    assert current() is None


def test_the_default_store_is_opened_on_first_use():
    assert not Path(".lucky").exists()
    assert (add(1), add(2)) == (2, 3)
    with lucky_local.open() as store:
        assert [row.workflow_output for row in store.list_invocations()] == [3, 2]
        assert len(store.list_versions("add")) == 1


async def test_calls_join_an_async_block_and_parallel_ones_are_siblings(astore, on_file):
    async with astore.invocation("x", "v1") as run, run.node("solver"):
        assert add(1) == 2
        await asyncio.gather(double(2), asyncio.to_thread(add, 4))
    assert {node.wf_invocation_id for node in on_file.nodes.list_invocations()} == {"x"}
    assert set(tree(on_file)) == {
        *[("solver", None, None), ("add", "solver", 2), ("add", "solver", 5)],
        *[("double", "solver", 4), ("add", "double", 4)],
    }
    assert not Path(".lucky").exists()


async def test_concurrent_outermost_calls_each_get_their_own_nodes(record, file_store):
    @record
    async def agent(number):
        return await double(number)

    await asyncio.gather(*map(agent, range(8)))
    rows = file_store.list_invocations()
    assert len(rows) == 8
    for row in rows:
        outputs = [node.output for node in file_store.nodes.list_invocations(row.wf_invocation_id)]
        assert outputs == [row.workflow_input["number"] * 2] * 2


def test_a_call_with_a_store_of_its_own_does_not_join_another_files_block(on_file):
    with lucky_local.open("other.db") as other, lucky_local.open("lab.db") as same:
        with on_file.invocation("x", "v1"):
            for store in (other, same):
                lucky_local.record(abs, store=store)(-1)
        assert [row.workflow_output for row in other.list_invocations()] == [1]
    assert tree(on_file) == [("abs", None, 1)]


def test_an_error_is_recorded_and_goes_on_unchanged(record, file_store):
    with pytest.raises(TypeError, match="concatenate") as caught:
        record(lambda: add("1"))()
    [row], [node] = file_store.list_invocations(), file_store.nodes.list_invocations()
    assert (row.status, node.status, node.metadata_) == ("failed", "failed", {"input": {"a": "1"}})
    assert row.extras["error"]["message"] == node.error["message"] == str(caught.value)
    with pytest.raises(TypeError, match=r"add\(\) missing"):
        add()


def test_it_keeps_the_functions_signature_kind_and_name():
    assert str(inspect.signature(add)) == "(a: int, b: int = 1) -> int"
    assert (add.__doc__, pickle.loads(pickle.dumps(add))) == ("Adds.", add)
    assert inspect.iscoroutinefunction(double)


async def test_methods_and_other_callables_are_named_and_leave_out_self(record, file_store):
    class Agent:
        @record
        def run(self, n):
            return n

        @record
        @classmethod
        def make(cls, n):
            return n

        @record
        @staticmethod
        def check(n):
            return n

        async def __call__(self, n):
            return n

    agent = Agent()
    assert [agent.run(1), Agent.make(1), agent.check(1), await record(agent)(1)] == [1] * 4
    assert record(partial(lambda m, n: n, 0), name="bound")(1) == 1
    names = {"Agent.run", "Agent.make", "Agent.check", "Agent", "bound"}
    assert {workflow.wf_id for workflow in file_store.list_workflows()} == names
    assert [row.workflow_input for row in file_store.list_invocations()] == [{"n": 1}] * 5


@pytest.mark.parametrize("is_outermost", [True, False])
def test_current_takes_the_same_results_wherever_the_function_is_called(
    record, file_store, is_outermost
):
    @record
    def ask(question):
        block = current()
        block.usd_cost, block.model, block.metadata = 0.5, "small", {"usage": {"input_tokens": 3}}
        block.fitness, block.conversation_id, block.output = 1, 42, "shown"
        block.message("assistant", "6")
        block.score("helpful", True, comment="short")
        with block.node("tool") as node:
            node.usd_cost = 0.25
        return "hidden"

    assert (ask if is_outermost else record(lambda question: ask(question)))("3+3") == "hidden"
    [row], [node] = file_store.list_invocations(), file_store.nodes.list_invocations(node_id="ask")
    assert (row.usd_cost, row.fitness, row.conversation_id) == (0.75, 1, "42")
    assert (node.model, node.metadata_["usage"]) == ("small", {"input_tokens": 3})
    arguments = row.workflow_input if is_outermost else node.metadata_["input"]
    output = row.workflow_output if is_outermost else node.output
    assert (arguments, output) == ({"question": "3+3"}, "shown")
    assert [m.payload for m in file_store.messages.history(row.wf_invocation_id)] == ["6"]
    assert [(s.name, s.value) for s in file_store.scores.list()] == [("helpful", 1)]


def test_current_is_the_innermost_block_and_any_block_can_score(running):
    with running.invocation("x", "v1") as run, run.node("solver") as node:
        run.score("one", 1)
        node.score("two", 2)
    assert {score.name for score in running.scores.list("x")} == {"one", "two"}


async def test_in_a_coroutine_messages_and_scores_are_awaited(record, file_store):
    @record
    async def agent():
        assert isinstance(current(), lucky_local.AsyncInvocation)
        await current().message("user", "hello")
        return (await current().score("helpful", 0.5)).value

    assert await agent() == 0.5


def test_spans_join_the_call_that_they_start_in(record, file_store):
    with tracing(file_store) as tracer:
        call = record(lambda: leaf(tracer, "llm", {"llm.cost.total": 0.5}), name="step")
        record(lambda: call())()
    assert [row.usd_cost for row in file_store.list_invocations()] == [0.5]
    assert tree(file_store) == [("step", None, None), ("llm", "step", None)]


def test_calls_in_a_scorers_node_belong_to_no_invocation(on_file):
    node = pending_nodes.new(on_file._database, "v1", "judge")
    assert not pending_nodes.is_used(node)
    with inside(node):
        add(1)
        assert pending_nodes.is_used(node)
        current().message("assistant", "good")
    row = on_file._database.write(job_for(pending_nodes.store(node)))
    assert row.extras == {"messages": [{"role": "assistant", "payload": "good"}]}
    assert tree(on_file) == [("judge", None, None), ("add", "judge", 2)]
    assert on_file.nodes.list_invocations("wfi_1") == []


def test_version_is_a_row_an_id_a_name_or_a_config(record, file_store):
    base = file_store.version("qa", {"prompt": "Think."}, name="base")
    for version in (base, base.wf_version_id, "base"):
        record(abs, version=version)(1)
    record(abs, workflow_id="qa", version={"prompt": "Think."})(1)
    assert len(file_store.list_invocations(wf_version_id=base.wf_version_id)) == 4


def test_a_new_name_makes_a_version_of_each_workflow_that_uses_it(record, file_store):
    for name in ("one", "two", "three", "one"):
        record(abs, name=name, version="v1")(1)
    counts = [len(file_store.list_invocations(wf_version_id=f"{n}/v1")) for n in ("one", "two")]
    assert (counts, len(file_store.list_versions())) == ([2, 1], 3)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("agent", {}),
        (dict, {}),
        *[(add, {name: bad}) for name, bad in [("store", "lab.db"), ("name", ""), ("version", 1)]],
        (add, {"exclude": ["c"]}),
    ],
)
def test_a_wrong_option_is_refused_when_the_function_is_defined(function, options):
    with pytest.raises(InvalidInput) as caught:
        lucky_local.record(function, **options)
    assert caught.value.field == next(iter(options), "function")


@pytest.mark.filterwarnings("error")
def test_a_failure_to_record_is_logged_and_never_raised(record, file_store, caplog):
    @record
    def agent(result, during=lambda: None):
        current().usd_cost = 0.5
        current().message("no such role", "hello")
        during()
        return result

    def remove_the_store():
        file_store.close()
        Path("lab.db").unlink()

    odd = object()
    assert agent(odd) is odd
    assert file_store.list_invocations()[0].status == "completed"
    assert agent(1, remove_the_store) == 1
    assert agent(2, partial(add, 1)) == 2
    assert asyncio.run(record(double)(2)) == 4
    logged = [entry.message for entry in caplog.records if entry.name == "lucky_local.record"]
    for start in ("In a call of agent: workflow_output", "Could not record a message: role"):
        assert any(message.startswith(start) for message in logged)
    failures = [message.split(":")[0] for message in logged if "a call of" in message][1:]
    assert failures == [
        "Could not record the end of a call of agent",
        "Could not record a call of agent",
        "Could not record a call of double",
    ]
    assert not Path(".lucky").exists()


def test_a_node_of_a_recorded_call_logs_its_failures_too(record, file_store, caplog):
    @record
    def agent():
        with current().node("") as unnamed:
            unnamed.output = 1
        file_store.close()
        with current().node("late") as late:
            late.message("user", "hello")
        return 2

    assert agent() == 2
    assert "Could not record a call of late" in caplog.text
    with lucky_local.open("lab.db") as store:
        assert (store.list_invocations()[0].workflow_output, tree(store)) == (2, [])


def test_a_coroutine_is_recorded_under_an_event_loop_other_than_asyncios(record, file_store):
    @record
    async def agent():
        await current().message("user", "hello")
        return await double(2)

    steps = agent()
    steps.send(None)
    with pytest.raises(StopIteration):
        steps.send(None)
    assert [row.workflow_output for row in file_store.list_invocations()] == [4]
    assert tree(file_store) == [("double", None, 4), ("add", "double", 4)]


@pytest.mark.posix_only("Windows cannot move or remove an open file")
def test_the_default_store_is_opened_anew_after_its_folder_has_moved(caplog):
    add(1)
    Path(".lucky").rename("moved")
    add(2)
    assert "opened anew" in caplog.text
    for path, outputs in (("moved/lucky.db", [2]), (".lucky/lucky.db", [3])):
        with lucky_local.open(path) as store:
            assert [row.workflow_output for row in store.list_invocations()] == outputs
