import sqlite3
from contextlib import closing
from dataclasses import astuple

from tests.samples import DSL, add_version

CHANGED = {
    "entryNodeId": "planner",
    "nodes": [
        {"nodeId": "planner", "handOffs": ["solver"]},
        {
            "nodeId": "solver",
            "modelName": "large",
            "systemPrompt": "Solve it.\nShow each step.",
            "mcpTools": ["search"],
            "handOffs": ["end"],
            "temperature": 0,
        },
    ],
}


def changes(diff):
    return [astuple(change) for change in diff.changes]


def test_nodes_are_added_changed_and_removed_field_by_field(store):
    add_version(store, "v1")
    add_version(store, "v2", dsl=CHANGED, iteration_budget=3)
    found = store.diff("v1", "v2")
    assert not found.same
    assert changes(found) == [("dsl.entryNodeId", "solver", "planner"), ("iteration_budget", 10, 3)]
    assert [(node.node_id, node.status) for node in found.nodes] == [
        ("planner", "added"),
        ("solver", "changed"),
        ("checker", "removed"),
    ]
    assert changes(found.nodes[1]) == [
        ("system_prompt", "Solve it.", "Solve it.\nShow each step."),
        ("llm_model", "small", "large"),
        ("tools", None, ["search"]),
        ("handoffs", ["checker"], ["end"]),
        ("dsl.temperature", None, 0),
    ]


def test_another_spelling_of_keys_and_numbers_is_no_difference_but_true_is_not_1(store):
    add_version(store, "v1", dsl={"nodes": [{"nodeId": "a", "modelName": "m"}], "n": 1})
    add_version(store, "v2", dsl={"n": 1.0, "nodes": [{"llm_model": "m", "node_id": "a"}]})
    add_version(store, "v3", dsl={"n": True, "nodes": [{"llm_model": "m", "node_id": "a"}]})
    assert store.diff("v1", "v2").same
    assert [change.field for change in store.diff("v1", "v3").changes] == ["dsl.n"]


def test_order_later_memory_and_nodes_outside_the_dsl_count(store):
    add_version(store, "v1")
    add_version(store, "v2", dsl={**DSL, "nodes": DSL["nodes"][::-1]})
    store.nodes.save_node_version(wf_version_id="v2", node_id="extra")
    store.nodes.update_node_memory(store.nodes.list_versions("v2")[0].node_version_id, {"k": "v"})
    found = store.diff("v1", "v2")
    assert changes(found) == [("node_order", ["solver", "checker"], ["checker", "solver"])]
    assert [node.status for node in found.nodes] == ["changed", "same", "added"]


def test_a_dsl_that_another_program_wrote_is_compared_whole(file_store):
    for name in ("v1", "v2"):
        add_version(file_store, name, dsl={})
    with closing(sqlite3.connect("lab.db")) as db, db:
        db.execute("""UPDATE "WorkflowVersion" SET dsl = '{"nodes": [' || rowid || ']}'""")
    assert changes(file_store.diff("v1", "v2")) == [("dsl.nodes", [1], [2])]


def test_the_command_shows_prompts_line_by_line(file_store, command):
    add_version(file_store, "first")
    add_version(file_store, "second", dsl=CHANGED)
    printed = command("diff", "f", "s").out
    assert "node solver: changed\n  prompt:\n      Solve it.\n    + Show each step.\n" in printed
    assert '  model: "small" -> "large"\n  tools: (none) -> ["search"]\n' in printed
    assert '  hand-offs: ["checker"] -> ["end"]\n' in printed
    assert command("diff", "f", "s", "--json").json["nodes"][0]["status"] == "added"
    assert "do not differ" in command("diff", "f", "f").out


def test_prompts_too_long_to_match_are_shown_whole(file_store, command):
    for name in ("a", "b"):
        add_version(file_store, name, dsl={"nodes": [{"systemPrompt": "line\n" * 3000 + name}]})
    printed = command("diff", "a", "b").out
    assert printed.count("- line") == printed.count("+ line") == 3000
