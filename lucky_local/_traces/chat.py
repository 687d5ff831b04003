"""One shape for a chat message, however a convention spells it."""

from dataclasses import dataclass
from typing import Any

from lucky_local._traces.sanitize import parsed

_ROLES = {role: role for role in ("user", "assistant", "system", "function", "tool", "developer")}
_ROLES |= {"human": "user", "ai": "assistant", "model": "assistant", "chatbot": "assistant"}


@dataclass(frozen=True)
class Said:
    role: str
    payload: dict[str, Any]


def said(message: Any, usual_role: str) -> Said:
    """`text`, `tool_calls`, `tool_call_id` and other `parts`. Unknown fields are kept."""
    fields = _unwrapped(message, "message") if isinstance(message, dict) else {"content": message}
    given_role = fields.pop("role", None)
    role = _ROLES.get(str(given_role).lower())
    if given_role and not role:
        fields["role"] = given_role

    texts: list[str] = []
    calls = _listed(parsed(fields.pop("tool_calls", None)))
    others = []
    for name in ("content", "contents", "parts"):
        for part in _listed(fields.pop(name, None)):
            part = _unwrapped(part, "message_content") if isinstance(part, dict) else part
            if (words := _text_of(part)) is not None:
                texts.append(words)
            elif isinstance(part, dict) and part.get("type") == "tool_call":
                calls.append(part)
            else:
                others.append(part)
    if "function_call_name" in fields:
        arguments = fields.pop("function_call_arguments_json", None)
        calls.append({"name": fields.pop("function_call_name"), "arguments": arguments})

    payload: dict[str, Any] = {}
    if not texts and len(others) == 1 and _is_tool_response(others[0]):
        response = others.pop()
        result = response.get("response", response.get("result"))
        payload["text" if isinstance(result, str) else "result"] = result
        fields.setdefault("tool_call_id", response.get("id"))
    if any(texts):
        payload["text"] = "\n".join(texts)
    if calls:
        payload["tool_calls"] = [_tool_call(call) for call in calls]
    if others:
        payload["parts"] = others
    if role == "tool" and "id" in fields and "tool_call_id" not in fields:
        fields["tool_call_id"] = fields.pop("id")
    rest = {name: value for name, value in fields.items() if value is not None}
    return Said(role or usual_role, payload | rest)


def _unwrapped(fields: dict[str, Any], wrapper: str) -> dict[str, Any]:
    if isinstance(inner := fields.get(wrapper), dict):
        return {name: value for name, value in fields.items() if name != wrapper} | inner
    return dict(fields)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _text_of(part: Any) -> str | None:
    if isinstance(part, dict) and part.get("type", "text") in ("text", "input_text", "output_text"):
        part = part.get("text", part.get("content"))
    return part if isinstance(part, str) else None


def _is_tool_response(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_call_response"


def _tool_call(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    fields = _unwrapped(_unwrapped(call, "tool_call"), "function")
    fields["arguments"] = parsed(fields.get("arguments"))
    return {name: value for name, value in fields.items() if name != "type" and value is not None}
