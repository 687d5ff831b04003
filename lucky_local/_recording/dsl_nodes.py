"""From a DSL to its NodeVersions."""

from typing import Any

from lucky_schema.catalog import Draft, table_of
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id
from lucky_schema.kinds import TEXT_LIST, refuse
from lucky_schema.tables import NodeVersion

NODE_VERSIONS = table_of(NodeVersion)

_KEYS = {
    "node_id": ("nodeId", "node_id"),
    "llm_model": ("gatewayModelId", "modelName", "llm_model"),
    "system_prompt": ("systemPrompt", "system_prompt"),
    "handoffs": ("handOffs", "handoffs"),
    "waiting_for": ("waitFor", "waitingFor", "waiting_for"),
    "memory": ("memory",),
    "description": ("description",),
}
_TOOL_KEYS = ("mcpTools", "codeTools", "tools")
NODE_COLUMNS = (*_KEYS, "tools")
"""The columns of a NodeVersion that its DSL decides."""
NODE_KEYS = {*_TOOL_KEYS, *(key for keys in _KEYS.values() for key in keys)}
"""The keys of a DSL's node that fill those columns."""


def with_schema_version(dsl: object) -> dict[str, Any]:
    if not isinstance(dsl, dict):
        refuse("dsl", "a JSON object", dsl)
    return dsl if "__schema_version" in dsl else {**dsl, "__schema_version": 1}


def node_version_id(wf_version_id: str, node_id: str, version: int = 1) -> str:
    return derived_id("NodeVersion", wf_version_id, node_id, version)


def node_drafts(wf_version_id: str, dsl: dict[str, Any]) -> dict[str, Draft]:
    """A draft for each entry of `nodes`, by node ID."""
    nodes = dsl.get("nodes")
    drafts: dict[str, Draft] = {}
    for position, node in enumerate(nodes if isinstance(nodes, list) else []):
        try:
            columns = _columns(node, position)
            draft = NODE_VERSIONS.new(
                {**columns, "wf_version_id": wf_version_id}, NODE_VERSIONS.key
            )
        except InvalidInput as error:
            raise InvalidInput(f"dsl['nodes'][{position}]: {error}", "dsl") from None
        node_id = draft.values["node_id"]
        if node_id in drafts:
            raise InvalidInput(f"dsl has two nodes with the ID {node_id!r}. Rename one.", "dsl")
        draft.put(NODE_VERSIONS.key, node_version_id(wf_version_id, node_id))
        drafts[node_id] = draft
    return drafts


def places(dsl: Any) -> dict[str, int]:
    """Where a stored DSL lists each node. Another writer's may have any shape."""
    nodes = dsl.get("nodes") if isinstance(dsl, dict) else None
    return {
        str(node.get("nodeId") or node.get("node_id") or f"node_{position}"): position
        for position, node in enumerate(nodes if isinstance(nodes, list) else [])
        if isinstance(node, dict)
    }


def _columns(node: object, position: int) -> dict[str, Any]:
    if not isinstance(node, dict):
        refuse("a node", "a JSON object", node)
    columns: dict[str, Any] = {"node_id": f"node_{position}", "llm_model": "", "system_prompt": ""}
    for name, keys in _KEYS.items():
        if given := [node[key] for key in keys if node.get(key) is not None]:
            columns[name] = next(filter(None, given), given[0])  # an empty one hides no other
    lists = [TEXT_LIST.encode(node[key], key)[1] for key in _TOOL_KEYS if node.get(key) is not None]
    return {**columns, "tools": [tool for tools in lists for tool in tools]}
