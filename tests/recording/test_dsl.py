"""From a DSL to NodeVersions."""

import pytest

from lucky_local import Conflict, NotFound
from tests.samples import add_version
from tests.support import refused, start_node, unchanged

COLUMNS = {
    "node_id": "a",
    "llm_model": "big",
    "system_prompt": "Think.",
    "tools": ["search", "calculator"],
    "handoffs": ["end"],
    "waiting_for": ["b"],
    "memory": {"k": "v"},
    "description": "Thinks",
}
CAMEL = {
    "nodeId": "a",
    "gatewayModelId": "big",
    "modelName": "small",
    "systemPrompt": "Think.",
    "codeTools": ["calculator"],
    "mcpTools": ["search"],
    "handOffs": ["end"],
    "waitFor": ["b"],
    "memory": {"k": "v"},
    "description": "Thinks",
}


def nodes_of(store, *nodes):
    add_version(store, dsl={"nodes": list(nodes)})
    return store.nodes.list_versions("v1")


@pytest.mark.parametrize("entry", [CAMEL, COLUMNS], ids=["camelCase", "column names"])
def test_each_key_fills_its_column(store, entry):
    [node] = nodes_of(store, entry)
    assert {name: getattr(node, name) for name in COLUMNS} == COLUMNS
    assert (node.version, node.extras) == (1, {})


def test_an_absent_or_empty_key_gives_way_to_its_alternative(file_store):
    entry = {"gatewayModelId": "", "modelName": "small", "waitFor": None, "waitingFor": ["b"]}
    [node] = nodes_of(file_store, entry)
    assert (node.llm_model, node.waiting_for) == ("small", ["b"])


def test_a_bare_node_is_named_by_position_and_has_no_tools_or_prompt(file_store):
    nodes = nodes_of(file_store, {}, {"handOffs": []})
    assert [(n.node_id, n.tools, n.system_prompt, n.handoffs) for n in nodes] == [
        ("node_0", [], "", None),
        ("node_1", [], "", []),
    ]


@pytest.mark.parametrize("dsl", [{}, {"nodes": []}, {"nodes": {"a": {}}}, {"nodes": 3}])
def test_any_object_is_a_dsl(file_store, dsl):
    add_version(file_store, dsl=dsl)
    assert file_store.nodes.list_versions("v1") == []


@pytest.mark.parametrize(
    ("dsl", "cause"),
    [
        (None, "JSON object"),
        ([], "JSON object"),
        ('{"nodes": []}', "JSON object"),
        ({"nodes": ["a"]}, r"\[0\]: a node must be a JSON object"),
        ({"nodes": [{"nodeId": "a"}, {"node_id": "a"}]}, "two nodes with the ID 'a'"),
        ({"nodes": [{}, {"nodeId": ""}]}, r"\[1\]: node_id"),
        ({"nodes": [{"mcpTools": "search"}]}, "mcpTools must be a list of text"),
        ({"nodes": [{"systemPrompt": 3}]}, "system_prompt must be text"),
    ],
)
def test_a_bad_dsl_is_refused_with_its_place(file_store, dsl, cause):
    with refused(file_store, "dsl", cause):
        file_store.create_workflow_version(workflow_id="qa", dsl=dsl, commit_message="")


def test_a_later_form_of_a_node_is_the_one_that_runs(running):
    later = running.nodes.save_node_version(wf_version_id="v1", node_id="solver", version=2)
    with unchanged(running):
        running.nodes.save_node_version(wf_version_id="v1", node_id="solver", version=2)
    assert start_node(running).node_version_id == later.node_version_id
    order = [(n.node_id, n.version) for n in running.nodes.list_versions("v1")]
    assert order == [("solver", 1), ("solver", 2), ("checker", 1)]


def test_saving_a_node_does_not_overwrite_the_dsls(running):
    with unchanged(running), pytest.raises(Conflict, match="system_prompt"):
        running.nodes.save_node_version(wf_version_id="v1", node_id="solver", system_prompt="x")
    with pytest.raises(NotFound, match="Version 'v9'"):
        running.nodes.save_node_version(wf_version_id="v9", node_id="solver")


def test_node_memory_changes_after_the_version_has_run(running):
    before = running.nodes.list_versions("v1")[0]
    after = running.nodes.update_node_memory(before.node_version_id, {"k": "v"})
    assert running.nodes.list_versions("v1")[0] == after
    assert after.memory == {"k": "v"}
    assert after.updated_at > before.updated_at
    with refused(running, "memory"):
        running.nodes.update_node_memory(before.node_version_id, None)
