from contextlib import suppress

import pytest

from tests.recorded import add_node, at, ran
from tests.samples import add_invocation, add_version


@pytest.fixture
def started(store):
    add_version(store)
    ran(store, "v1", name="wfi_1", status="running")
    return store


def shape(trace):
    return [(step.node.node_id, step.depth) for step in trace.nodes]


def test_nodes_nest_under_their_parents_in_order_of_starting(started):
    for name, parent, second in (("late", None, 9), ("b", "top", 3), ("a", "top", 2)):
        add_node(started, name, parent, start_time=at(second))
    add_node(started, "top", start_time=at(1))
    add_node(started, "inner", "a", start_time=at(4))
    assert shape(started.trace("wfi_1")) == [
        ("top", 0),
        ("a", 1),
        ("inner", 2),
        ("b", 1),
        ("late", 0),
    ]


def test_missing_parents_and_cycles_lose_no_node(started):
    links = {"orphan": "gone", "own": "own", "tail": "x", "x": "y", "y": "x"}
    for second, (name, parent) in enumerate(links.items()):
        add_node(started, name, parent, start_time=at(second))
    assert shape(started.trace("wfi_1")) == [
        ("orphan", 0),
        ("own", 0),
        ("x", 0),
        ("tail", 1),
        ("y", 1),
    ]


def test_very_deep_nesting_is_traced_and_printed_in_linear_space(file_store, command):
    add_version(file_store)
    ran(file_store, "v1", name="wfi_1")
    with file_store.transaction():
        for depth in range(1500):
            add_node(file_store, f"n{depth}", f"n{depth - 1}")
    assert command("show", "wfi_1", "--json").json["trace"]["nodes"][-1]["depth"] == 1499
    lines = command("show", "wfi_1").out.splitlines()
    assert "(depth 1499) n1499" in lines[-1]
    assert max(map(len, lines)) < 150


def test_only_an_attempt_after_a_failure_is_a_retry(started):
    for number, status in enumerate(("failed", "completed", "completed")):
        add_node(started, f"n{number}", node_id="solver", status=status)
    steps = started.trace("wfi_1").nodes
    assert [(step.retry, step.attempts) for step in steps] == [(False, 3), (True, 3), (False, 3)]


def test_messages_go_under_their_origin_or_to_the_top(started):
    ran(started, "v1", name="other")
    add_node(started, "here")
    add_node(started, "elsewhere", invocation="other")
    for origin in (None, "here", "elsewhere"):
        started.messages.save(
            wf_invocation_id="wfi_1", role="user", payload=str(origin), origin_invocation_id=origin
        )
    trace = started.trace("wfi_1")
    assert [message.payload for message in trace.messages] == ["None", "elsewhere"]
    assert [message.payload for message in trace.nodes[0].messages] == ["here"]


def test_a_running_invocation_has_the_cost_and_tokens_of_its_nodes_so_far(started):
    usage = {"usage": {"input_tokens": 7, "output_tokens": 2}}
    for name in "ab":
        add_node(started, name, usd_cost=0.25, metadata=usage, start_time=at(0), end_time=at(1.5))
    trace = started.trace("wfi_1")
    assert (trace.usd_cost, trace.input_tokens, trace.output_tokens) == (0.5, 14, 4)
    assert (trace.seconds, trace.nodes[0].seconds, trace.pruned) == (None, 1.5, False)


def test_a_pruned_invocation_says_so_and_keeps_its_cost(mine, lucky):
    add_version(mine.store)
    add_invocation(mine.store)
    mine.sync()
    lucky("prune", "--older-than", "0s", env=mine.env)
    trace = mine.store.trace("wfi_1")
    assert (trace.pruned, trace.nodes, trace.usd_cost) == (True, [], 0.002)
    (line,) = mine.store.cost("workflow")
    assert (line.key, line.usd_cost, line.unitemized_usd_cost) == ("qa", 0.002, 0.002)
    assert "pruned" in lucky("show", "wfi_1", env=mine.env).stdout


def test_the_command_draws_messages_retries_errors_and_cost(file_store, command):
    add_version(file_store)
    with suppress(KeyError), file_store.invocation("wfi_1", "v1") as run:
        run.message("user", {"text": "2+2?\n" + "long " * 50}, to_node_id="solver")
        with suppress(TimeoutError), run.node("solver"):
            raise TimeoutError("too slow")
        with run.node("solver", model="small") as node:
            with run.node("tool"):
                pass
            node.message("assistant", "4")
            node.usd_cost = 0.25
        raise KeyError("score")
    printed = command("show", "wfi").out
    facts, tree = printed.split("\n\n")
    assert "KeyError: 'score'" in facts
    assert [line.split("  at ")[0][:45] for line in tree.splitlines()] == [
        "├─ #1 user to solver: 2+2? long long long lon",
        "├─ solver  (attempt 1)  failed",
        "│  └─ error: TimeoutError: too slow",
        "└─ solver  (retry, attempt 2)  completed",
        "   ├─ tool  completed",
        "   └─ #2 assistant: 4",
    ]
    assert "small  $0.2500" in tree
    assert printed.count("long") < 50
    assert "long " * 49 in command("show", "wfi", "--full").out
