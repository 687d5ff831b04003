"""Converts a chat message in any convention's format to the one format that is stored."""

from typing import Any, NamedTuple

from lucky_local._traces.sanitize import parse_json

_ROLES = {role: role for role in ("user", "assistant", "system", "function", "tool", "developer")}
_ROLES |= {"human": "user", "ai": "assistant", "model": "assistant", "chatbot": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_CALL_PARTS = ("tool_call", "tool-call")
_RESULT_PARTS = ("tool_call_response", "tool-result")
_VERCEL_NAMES = {"toolCallId": "id", "toolName": "name", "args": "arguments", "input": "arguments"}


class ChatMessage(NamedTuple):
    role: str
    payload: dict[str, Any]
    """`text`, `tool_calls`, `tool_call_id`, `result`, other `parts`, and any unknown fields."""


def normalize(message: Any, default_role: str) -> list[ChatMessage]:
    """Usually one message. Each tool result that it holds becomes a `tool` message of its own."""
    if type(message) is dict and len(message) == 2:  # most messages are just a role and a text
        text, given_role = message.get("content"), message.get("role")
        if text and type(text) is str and type(given_role) is str and given_role in _ROLES:
            return [ChatMessage(_ROLES[given_role], {"text": text})]
    fields = _unwrap(message, "message") if isinstance(message, dict) else {"content": message}
    given_role = fields.pop("role", None)
    role = _ROLES.get(str(given_role).lower())
    if given_role and not role:
        fields["role"] = given_role

    texts: list[str] = []
    calls = _as_list(parse_json(fields.pop("tool_calls", None)))
    results, others = [], []
    for name in ("content", "contents", "parts"):
        if name not in fields:
            continue
        earlier_text, texts = texts, []
        for part in _as_list(fields.pop(name)):
            part = _unwrap(part, "message_content") if isinstance(part, dict) else part
            kind = part.get("type") if isinstance(part, dict) else None
            if (text := _text_of(part)) is not None:
                texts.append(text)
            elif kind in _CALL_PARTS:
                calls.append(part)
            elif kind in _RESULT_PARTS:
                results.append(part)
            else:
                others.append(part)
        # Some instrumentations give the same text both whole and in parts.
        if earlier_text not in (["".join(texts)], ["\n".join(texts)]):
            texts = earlier_text + texts
    if "function_call_name" in fields:
        arguments = fields.pop("function_call_arguments_json", None)
        calls.append({"name": fields.pop("function_call_name"), "arguments": arguments})
    if not calls and isinstance(call := parse_json(fields.get("function_call")), dict):
        calls.append(call)
        del fields["function_call"]

    payload: dict[str, Any] = {}
    if any(texts):
        payload["text"] = "\n".join(texts)
    if calls:
        payload["tool_calls"] = [_tool_call(call) for call in calls]
    if others:
        payload["parts"] = others
    if role == "tool" and "id" in fields and "tool_call_id" not in fields:
        fields["tool_call_id"] = fields.pop("id")
    rest = {name: value for name, value in fields.items() if value is not None}
    if results and not payload:
        return [ChatMessage("tool", _tool_result(result) | rest) for result in results]
    own = ChatMessage(role or default_role, payload | rest)
    return [*(ChatMessage("tool", _tool_result(result)) for result in results), own]


def _unwrap(fields: dict[str, Any], wrapper: str) -> dict[str, Any]:
    """A copy of `fields`, with those inside `wrapper` moved up."""
    fields = dict(fields)
    if isinstance(fields.get(wrapper), dict):
        fields.update(fields.pop(wrapper))
    return fields


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _text_of(part: Any) -> str | None:
    if isinstance(part, dict) and part.get("type", "text") in _TEXT_PARTS:
        part = part.get("text", part.get("content"))
    return part if isinstance(part, str) else None


def _tool_call(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    fields = _unwrap(_unwrap(call, "tool_call"), "function")
    if "toolName" in fields:
        fields = {_VERCEL_NAMES.get(k, k): v for k, v in fields.items() if k != "toolCallType"}
    fields["arguments"] = parse_json(fields.get("arguments"))
    return {name: value for name, value in fields.items() if name != "type" and value is not None}


def _tool_result(part: dict[str, Any]) -> dict[str, Any]:
    result = next((part[name] for name in ("response", "result", "output") if name in part), None)
    if "output" in part and isinstance(result, dict) and result.keys() == {"type", "value"}:
        result = result["value"]
    payload = {"text" if isinstance(result, str) else "result": result}
    if (call_id := part.get("id", part.get("toolCallId"))) is not None:
        payload["tool_call_id"] = call_id
    return payload
