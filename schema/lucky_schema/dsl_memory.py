"""The parts of a DSL that are memory, and so may change after a version has run."""

from typing import Any


def without_memory(dsl: object) -> object:
    """A DSL less its own memory and its nodes'."""
    if not isinstance(dsl, dict):
        return dsl
    rest = _less_memory(dsl)
    if isinstance(rest.get("nodes"), list):
        rest["nodes"] = [_less_memory(n) if isinstance(n, dict) else n for n in rest["nodes"]]
    return rest


def _less_memory(members: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in members.items() if key != "memory"}


def with_memory_of(dsl: Any, source: Any) -> Any:
    """`dsl` with the memory of `source`, which has the same nodes."""
    if not (isinstance(dsl, dict) and isinstance(source, dict)):
        return dsl
    result = _less_memory(dsl) | ({"memory": source["memory"]} if "memory" in source else {})
    if isinstance(dsl.get("nodes"), list):
        result["nodes"] = list(map(with_memory_of, dsl["nodes"], source["nodes"]))
    return result
