"""Blocks are plain classes, which editors, mocks and type checkers can read."""

import pydoc
from typing import get_type_hints
from unittest import mock

import jedi
import pytest

from lucky_local import AsyncInvocation, AsyncNode, Invocation, Node
from lucky_local._evaluation import scores
from lucky_local._recording import block_columns, invocations, messages, nodes

CLASSES = (Invocation, Node, AsyncInvocation, AsyncNode)


def classes_of(block):
    return [cls for cls in CLASSES if isinstance(block, cls)]


async def test_each_block_is_an_instance_of_its_own_class_alone(on_file, astore):
    with on_file.invocation("x", "v1") as run, run.node("solver") as node:
        assert (classes_of(run), classes_of(node)) == ([Invocation], [Node])
    async with astore.invocation("y", "v1") as run, run.node("solver") as node:
        assert (classes_of(run), classes_of(node)) == ([AsyncInvocation], [AsyncNode])


async def test_an_autospec_can_be_called_and_checks_its_arguments():
    run = mock.create_autospec(Invocation, instance=True, spec_set=True)
    with run.node("solver", model="small"):
        run.output = 1
    run.node.assert_called_once_with("solver", model="small")
    with pytest.raises(TypeError):
        run.message("user")
    node = mock.create_autospec(AsyncNode, instance=True)
    await node.message("user", "hello")
    node.message.assert_awaited_once_with("user", "hello")


@pytest.mark.parametrize("cls", CLASSES)
def test_help_shows_the_methods(cls):
    text = pydoc.plaintext.docclass(cls)
    assert "message(self, role: str, payload: " in text
    assert "Save a message" in text


def test_jedi_shows_signatures_as_in_a_notebook(on_file, monkeypatch, tmp_path):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    with on_file.invocation("x", "v1") as run:
        [signature] = jedi.Interpreter("run.node(", [{"run": run}]).get_signatures()
    assert signature.params[0].name == "node_id"
    assert "one attempt" in signature.docstring(raw=True)


@pytest.mark.parametrize(
    ("columns", "operation", "set_by_the_block"),
    [
        ("InvocationColumns", invocations.create_workflow_invocation, ["wf_version_id"]),
        ("NodeColumns", nodes.create_node_invocation_start, ["node_id"]),
        ("MessageColumns", messages.save, ["role", "payload"]),
        ("ScoreColumns", scores.add, ["name", "value"]),
    ],
)
def test_the_typed_keywords_are_those_of_the_operation(columns, operation, set_by_the_block):
    keywords = get_type_hints(operation)
    for name in ("return", "wf_invocation_id", *set_by_the_block):
        del keywords[name]
    assert get_type_hints(getattr(block_columns, columns)) == keywords
