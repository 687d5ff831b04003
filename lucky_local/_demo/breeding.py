"""Mutation and crossover for the demo, whose workflows are sets of traits."""

from collections.abc import Iterator
from random import Random
from typing import Any

from lucky_local._demo.rules import RULES

Traits = frozenset[str]

CALCULATOR = "Give the solver a calculator."
CHECKER = "Have a checker round the answer."
_LARGE_MODEL = {node_id: f"Run the {node_id} on the large model." for node_id in RULES}
_BY_NODE = {
    **{node_id: [*RULES[node_id], _LARGE_MODEL[node_id]] for node_id in RULES},
    "solver": [CALCULATOR],
    "checker": [CHECKER],
}
_ALL = [trait for traits in _BY_NODE.values() for trait in traits]
_ROLES = {
    "reader": "You tidy a question.",
    "translator": "You turn words into signs.",
    "solver": "You work out the expression.",
    "checker": "You round the answer to two places.",
}


def dsl_of(traits: Traits) -> dict[str, Any]:
    return {"entryNodeId": "reader", "nodes": list(_nodes(traits))}


def _nodes(traits: Traits) -> Iterator[dict[str, Any]]:
    names = [name for name in _ROLES if name != "checker" or CHECKER in traits]
    for name, following in zip(names, [*names[1:], "end"], strict=True):
        rules = [rule for rule in RULES.get(name, ()) if rule in traits]
        yield {
            "nodeId": name,
            "modelName": "made-up-large" if _LARGE_MODEL.get(name) in traits else "made-up-small",
            "systemPrompt": "\n".join([_ROLES[name], *rules]),
            "codeTools": ["calculator"] if name == "solver" and CALCULATOR in traits else [],
            "handOffs": [following],
        }


def random_traits(random: Random, size: int) -> Traits:
    return frozenset(random.sample(_ALL, size))


def mutate(random: Random, parent: Traits) -> tuple[Traits, str]:
    """A child with one trait more or fewer, and a commit message that says which."""
    # Gains are drawn more often than losses, so that a short run gets somewhere.
    (trait,) = random.choices(_ALL, [1 if each in parent else 4 for each in _ALL])
    return parent ^ {trait}, f"{'Drop' if trait in parent else 'Add'}: {trait}"


def cross(random: Random, one: Traits, other: Traits) -> tuple[Traits, str]:
    """A child that has some nodes from each parent."""
    taken = sorted(random.sample(list(_BY_NODE), 2), key=list(_BY_NODE).index)
    theirs = {trait for node_id in taken for trait in _BY_NODE[node_id]}
    return (one - theirs) | (other & theirs), f"Take the {' and '.join(taken)} from parent 2."
