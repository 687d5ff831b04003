"""Workflows and versions: rules 3, 4 and 5, derived IDs and memory."""

import copy

import pytest

import lucky_local
from lucky_local import Conflict, LuckyWarning, NotFound
from tests.samples import DSL, add_version
from tests.support import day, refused, unchanged

GIVEN = {"workflow_id": "qa", "dsl": {"a": 1, "b": [2]}, "commit_message": "first"}


def with_node_memory(memory):
    dsl = copy.deepcopy(DSL)
    dsl["nodes"][0]["memory"] = memory
    return dsl


def test_ensuring_a_workflow_never_changes_it(store):
    first = store.ensure_workflow_exists("qa", "Answers")
    with unchanged(store):
        assert store.ensure_workflow_exists("qa", "Other") == first
    assert store.list_workflows() == [first]


def test_a_version_comes_back_with_its_defaults(store):
    version = add_version(store)
    assert store.load_workflow_version("v1") == version
    assert store.load_workflow_config("v1") == {**DSL, "__schema_version": 1}
    assert (version.iteration_budget, version.time_budget_seconds) == (10, 3600)
    assert (version.input_schema, version.output_schema) == ({}, None)
    assert store.workflow_version_exists("v1")
    assert not store.workflow_version_exists("v2")


def test_a_dsl_keeps_its_own_schema_version(store):
    assert add_version(store, dsl={"__schema_version": 0}).dsl == {"__schema_version": 0}


def test_a_missing_workflow_is_created_with_a_warning(store):
    with pytest.warns(LuckyWarning, match="'qa' did not exist"):
        store.create_workflow_version(**GIVEN)
    store.create_workflow_version(**GIVEN | {"commit_message": "second"})
    assert [(w.wf_id, w.description) for w in store.list_workflows()] == [("qa", "first")]


def test_a_warning_points_at_the_callers_line(file_store):
    with pytest.warns(LuckyWarning) as caught:
        file_store.create_workflow_version(**GIVEN)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("link", ["parent1_id", "parent2_id", "parent_id", "generation_id"])
def test_a_refused_version_leaves_no_workflow_behind(store, link):
    with unchanged(store), pytest.raises(NotFound, match="'absent' does not exist"):
        store.create_workflow_version(**GIVEN, **{link: "absent"})


def test_equal_content_gives_one_id_whatever_the_times_and_spelling(store):
    store.ensure_workflow_exists("qa")
    first = store.create_workflow_version(**GIVEN)
    alike = GIVEN | {"dsl": {"b": [2.0], "a": 1}, "created_at": day(1)}
    with unchanged(store):
        assert store.create_workflow_version(**alike) == first
    other = store.create_workflow_version(**GIVEN | {"dsl": {"a": True, "b": [2]}})
    assert other.wf_version_id != first.wf_version_id


def test_derived_ids_never_change():
    """Teammates on other releases must arrive at the same ones."""
    with lucky_local.open(":memory:") as store:
        version = add_version(store, None, dsl={"nodes": [{"nodeId": "é"}], "rate": 0.50})
        [node] = store.nodes.list_versions(version.wf_version_id)
    assert version.wf_version_id == "wf_ver_a24b7b1d-134d-8819-af2d-5aa9caf5f493"
    assert node.node_version_id == "5d99e079-ca6c-8307-9cd2-0acb26ad4689"


def test_creating_a_version_differently_updates_it_and_replaces_its_nodes(store):
    add_version(store)
    dsl = {"nodes": [{"nodeId": "judge"}, {"nodeId": "solver", "systemPrompt": "New."}]}
    with pytest.warns(LuckyWarning, match="different dsl"):
        version = add_version(store, dsl=dsl)
    assert store.list_versions() == [version]
    nodes = [(n.node_id, n.system_prompt, n.handoffs) for n in store.nodes.list_versions("v1")]
    assert nodes == [("judge", "", None), ("solver", "New.", None)]


@pytest.mark.parametrize(
    "change",
    [{"dsl": {}}, {"operation": "mutation"}, {"iteration_budget": 3}, {"input_schema": {"a": 1}}],
    ids=lambda change: next(iter(change)),
)
def test_a_version_that_has_run_is_frozen(running, change):
    with unchanged(running), pytest.raises(Conflict) as caught:
        add_version(running, commit_message="free", **change)
    assert caught.value.fields == tuple(change)


def test_a_version_that_has_run_may_change_message_knowledge_and_memory(running):
    with pytest.warns(LuckyWarning):
        version = add_version(
            running, commit_message="new", knowledge=[1], dsl=with_node_memory({"k": "v"})
        )
    assert running.load_workflow_version("v1") == version
    assert (version.commit_message, version.knowledge) == ("new", [1])
    assert [node.memory for node in running.nodes.list_versions("v1")] == [{"k": "v"}, None]


def test_a_restarted_script_does_not_wipe_what_was_learnt(running):
    running.update_workflow_memory("v1", memory={"learnt": 1})
    with unchanged(running):
        add_version(running)
    with pytest.warns(LuckyWarning, match="different commit_message,"):
        add_version(running, commit_message="reworded")
    assert add_version(running, commit_message="reworded").dsl["memory"] == {"learnt": 1}


def test_memory_can_come_as_a_whole_dsl(running):
    running.update_workflow_memory("v1", dsl=with_node_memory({"k": "v"}))
    assert running.load_workflow_config("v1")["nodes"][0]["memory"] == {"k": "v"}
    assert running.nodes.list_versions("v1")[0].memory == {"k": "v"}
    with unchanged(running), pytest.raises(Conflict, match="more than its memory"):
        running.update_workflow_memory("v1", dsl={"nodes": []})
    with refused(running, "memory"):
        running.update_workflow_memory("v1")


def test_workflow_memory_leaves_a_nodes_own_memory_alone(running):
    solver = running.nodes.list_versions("v1")[0]
    running.nodes.update_node_memory(solver.node_version_id, {"own": 1})
    running.update_workflow_memory("v1", memory={"shared": 1})
    assert running.nodes.list_versions("v1")[0].memory == {"own": 1}


def test_a_version_cannot_become_its_own_ancestor(store):
    add_version(store)
    add_version(store, "v2", parent_id="v1")
    with refused(store, "parent1_id", "own ancestor"):
        add_version(store, parent1_id="v2")
    with refused(store, "parent2_id", "own ancestor"):
        add_version(store, "v3", parent2_id="v3")


def test_the_latest_config_is_the_newest_of_one_workflow_or_of_any(store):
    with pytest.raises(NotFound):
        store.load_latest_workflow_config()
    add_version(store, "new", dsl={"n": 2}, created_at=day(2))
    add_version(store, "old", dsl={"n": 1}, created_at=day(1))
    add_version(store, "other", "maths", dsl={"n": 3}, created_at=day(3))
    assert store.load_latest_workflow_config("qa")["n"] == 2
    assert store.load_latest_workflow_config()["n"] == 3
