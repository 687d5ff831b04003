"""Invocations and nodes: rules 6, 7 and 8."""

import pytest

from lucky_local import AlreadyFinished, Conflict, NotFound
from tests.samples import add_version
from tests.support import day, refused, start_node, unchanged

FINISHED = ["completed", "failed", "rolled_back"]


def invoke(store, **columns):
    columns = {"wf_invocation_id": "x", "wf_version_id": "v1", **columns}
    return store.create_workflow_invocation(**columns)


def test_an_invocation_starts_running_at_no_cost(running):
    row = invoke(running, workflow_input={"q": 1})
    assert running.load_workflow_invocation("x") == row
    assert (row.status, row.usd_cost, row.end_time) == ("running", 0, None)


def test_an_invocation_needs_its_version(store):
    with pytest.raises(NotFound) as caught:
        invoke(store, wf_invocation_id="wfi_1", wf_version_id="v9")
    assert str(caught.value) == (
        "Version 'v9' does not exist. Create it with create_workflow_version() before "
        "invocation 'wfi_1'."
    )


def test_run_and_generation_come_together_exist_and_match(running):
    for run_id in ("a", "b"):
        running.evolution.create_run(run_id=run_id, goal_text="", config={})
    running.evolution.create_generation(run_id="a", generation_id="g")
    with refused(running, "generation_id", "together"):
        invoke(running, run_id="a")
    with refused(running, "run_id", "together"):
        invoke(running, generation_id="g")
    with refused(running, "generation_id", "belongs to run 'a'"):
        invoke(running, run_id="b", generation_id="g")
    for absent in ({"run_id": "z", "generation_id": "g"}, {"run_id": "a", "generation_id": "z"}):
        with pytest.raises(NotFound, match="'z' does not exist"):
            invoke(running, **absent)
    assert invoke(running, run_id="a", generation_id="g").generation_id == "g"


@pytest.mark.parametrize("status", FINISHED)
def test_ending_sets_end_time_and_the_status_stays(running, status):
    node = running.nodes.update_node_invocation_end(
        node_id := start_node(running).node_invocation_id, status=status
    )
    row = running.update_workflow_invocation("wfi_1", status=status)
    assert row.start_time <= node.start_time <= node.end_time <= row.end_time
    for other in {"queued", "running", *FINISHED} - {status}:
        with unchanged(running), pytest.raises(AlreadyFinished, match="status cannot change"):
            running.update_workflow_invocation("wfi_1", status=other)
        with pytest.raises(AlreadyFinished, match="status cannot change"):
            running.nodes.update_node_invocation_end(node_id, status=other)


def test_callers_may_give_their_own_times(running):
    assert invoke(running, start_time=day(1)).start_time == day(1)
    ended = running.update_workflow_invocation("x", status="failed", end_time=day(2))
    assert ended.end_time == day(2)


def test_a_row_that_is_created_finished_has_an_end_time(running):
    assert invoke(running, status="completed").end_time
    assert start_node(running, status="failed").end_time


def test_status_moves_only_forward(running):
    invoke(running, status="queued")
    assert running.update_workflow_invocation("x", status="running").end_time is None
    with pytest.raises(Conflict, match="queued again"):
        running.update_workflow_invocation("x", status="queued")


def test_a_finished_invocation_can_be_judged_and_nothing_else(running):
    invoke(running, status="completed")
    running.evaluators.create(evaluator_id="e", name="exact")
    free = {"fitness": 0, "actual_output": "", "evaluator_id": "e", "feedback": "f", "extras": []}
    row = running.update_workflow_invocation("x", **free)
    assert {name: getattr(row, name) for name in free} == free
    frozen = {"usd_cost": 1, "workflow_output": 1, "expected_output": "", "end_time": day(1)}
    with unchanged(running), pytest.raises(AlreadyFinished) as caught:
        running.update_workflow_invocation("x", fitness=1, **frozen)
    assert set(caught.value.fields) == set(frozen)


def test_an_update_names_a_missing_parent(running):
    with pytest.raises(NotFound, match="Evaluator 'e' does not exist"):
        running.update_workflow_invocation("wfi_1", evaluator_id="e")


def test_a_node_is_linked_to_its_version_and_node_version(running):
    solver = running.nodes.list_versions("v1")[0]
    node = start_node(running)
    assert (node.wf_version_id, node.node_version_id) == ("v1", solver.node_version_id)
    assert start_node(running, "unlisted").node_version_id is None


def test_a_node_ends_with_its_results_and_is_then_frozen(running):
    node_id = start_node(running).node_invocation_id
    usage = {"usage": {"input_tokens": 3, "output_tokens": 1}}
    node = running.nodes.update_node_invocation_end(node_id, files=["a.txt"], metadata=usage)
    assert running.nodes.list_invocations("wfi_1") == [node]
    assert (node.status, node.files, node.metadata_) == ("completed", ["a.txt"], usage)
    assert node.model_dump()["metadata"] == usage
    with unchanged(running), pytest.raises(AlreadyFinished, match="extras"):
        running.nodes.update_node_invocation_end(node_id, extras={})


def test_attempts_count_from_one_within_an_invocation_and_node(running):
    invoke(running)
    places = [("wfi_1", "a"), ("wfi_1", "a"), ("wfi_1", "b"), ("x", "a"), ("wfi_1", "a")]
    attempts = [start_node(running, node, wf_invocation_id=at).attempt_no for at, node in places]
    assert attempts == [1, 2, 1, 1, 3]
    with pytest.raises(Conflict, match="already has attempt_no 2"):
        start_node(running, "a", attempt_no=2)
    with refused(running, "attempt_no"):
        start_node(running, attempt_no=0)


def test_a_node_needs_an_invocation_or_a_version_and_they_must_agree(running):
    add_version(running, "v2")
    assert start_node(running, wf_invocation_id=None, wf_version_id="v2").attempt_no == 1
    with refused(running, "wf_invocation_id"):
        start_node(running, wf_invocation_id=None)
    with refused(running, "wf_version_id", "runs version 'v1'"):
        start_node(running, wf_version_id="v2")
    with pytest.raises(NotFound, match="Invocation 'x' does not exist"):
        start_node(running, wf_invocation_id="x")


def test_total_cost_includes_failed_attempts(running):
    invoke(running)
    start_node(running, usd_cost=1, status="failed")
    start_node(running, "checker", usd_cost=2)
    start_node(running, usd_cost=4, wf_invocation_id="x")
    cost = running.nodes.total_cost
    assert (cost("wfi_1"), cost(node_id="solver"), cost(wf_version_id="v1")) == (3, 5, 7)
    assert cost("absent") == 0
