"""What a span says, by OpenInference and by each generation of OpenTelemetry's GenAI rules."""

import re
from collections.abc import Callable
from typing import Any

from lucky_local._traces import sanitize
from lucky_local._traces.chat import Said, said
from lucky_local._traces.model import Attributes, Span
from lucky_local._traces.sanitize import parsed

Usage = dict[str, float]
"""Some of `usd_cost`, `input_tokens` and `output_tokens`."""

_MODELS = (
    *("llm.response.model_name", "llm.model_name", "gen_ai.response.model"),
    *("llm.request.model_name", "gen_ai.request.model"),
    *("embedding.model_name", "reranker.model_name"),
)
# The first entry that is reported counts, and the attributes within an entry add up.
_USAGE = {
    "usd_cost": (
        ("llm.cost.total",),
        ("llm.cost.prompt", "llm.cost.completion"),
        ("gen_ai.usage.cost",),
        ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"),
    ),
    "input_tokens": (
        ("llm.token_count.prompt",),
        ("gen_ai.usage.input_tokens",),
        ("gen_ai.usage.prompt_tokens",),
    ),
    "output_tokens": (
        ("llm.token_count.completion",),
        ("gen_ai.usage.output_tokens",),
        ("gen_ai.usage.completion_tokens",),
    ),
}
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)
_INPUT_EVENT = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")
_OUTPUT_EVENT = re.compile(r"gen_ai\.(choice)")
_INDEX = re.compile("[0-9]{1,9}")
_LONGEST_ERROR_TEXT = 20_000


class Reading:
    """`attributes` and `events` are what is left once messages and the output are taken out."""

    def __init__(self, span: Span) -> None:
        self.attributes = dict(span.attributes)
        self._events = [(event, dict(event.attributes)) for event in span.events]
        self.model = next((self.attributes[n] for n in _MODELS if self.attributes.get(n)), None)
        self.usage = _usage(span.attributes)
        self.error = _error(span)
        self.inputs = self._instructions() + self._first(
            "user",
            lambda: _indexed(self.attributes, "llm.input_messages."),
            lambda: self._whole("gen_ai.input.messages"),
            lambda: _indexed(self.attributes, "gen_ai.prompt."),
            lambda: self._from_events(_INPUT_EVENT),
            lambda: self._whole("gen_ai.prompt"),
            lambda: self._plain_texts("llm.prompts", "prompt"),
        )
        self.outputs = self._first(
            "assistant",
            lambda: _indexed(self.attributes, "llm.output_messages."),
            lambda: self._whole("gen_ai.output.messages"),
            lambda: _indexed(self.attributes, "gen_ai.completion."),
            lambda: self._from_events(_OUTPUT_EVENT),
            lambda: self._whole("gen_ai.completion"),
            lambda: self._plain_texts("llm.choices", "completion"),
        )
        self.output = self._output()
        self.events = [
            (event, rest)
            for event, rest in self._events
            if rest or event.name not in _CONTENT_EVENTS
        ]

    @property
    def input(self) -> Any:
        if "input.value" in self.attributes:
            return _typed(self.attributes["input.value"], self.attributes.get("input.mime_type"))
        questions = [message.payload for message in self.inputs if message.role == "user"]
        return questions[-1] if questions else None

    def _output(self) -> Any:
        attributes = self.attributes
        if "output.value" in attributes:
            return _typed(attributes.pop("output.value"), attributes.get("output.mime_type"))
        if "gen_ai.tool.call.result" in attributes:
            return parsed(attributes.pop("gen_ai.tool.call.result"))
        answers = [message.payload for message in self.outputs]
        return answers[0] if len(answers) == 1 else answers or None

    def _first(self, usual_role: str, *sources: Callable[[], list[Any]]) -> list[Said]:
        """A span may say the same in two conventions. The others stay among its attributes."""
        for source in sources:
            if messages := source():
                return [said(message, usual_role) for message in messages]
        return []

    def _instructions(self) -> list[Said]:
        parts = self._whole("gen_ai.system_instructions")
        return [said({"parts": parts}, "system")] if parts else []

    def _whole(self, name: str) -> list[Any]:
        """A list in one attribute of the span or of an event, structured or as JSON text."""
        holders = [rest for event, rest in self._events if event.name in _CONTENT_EVENTS]
        for holder in (self.attributes, *holders):
            if holder.get(name) not in (None, ""):
                value = parsed(given := holder.pop(name))
                items = list(value) if isinstance(value, list | tuple) else [value]
                # A plain prompt may happen to be JSON.
                return items if all(map(_is_message_or_part, items)) else [{"content": given}]
        return []

    def _plain_texts(self, name: str, wrapper: str) -> list[Any]:
        """The prompts or choices of a completions API."""
        if isinstance(self.attributes.get(name), list | tuple):
            return list(self.attributes.pop(name))
        items = _indexed(self.attributes, f"{name}.")
        return [{"content": i.get(wrapper, i) if isinstance(i, dict) else i} for i in items]

    def _from_events(self, pattern: re.Pattern[str]) -> list[Any]:
        messages, others = [], []
        for event, fields in self._events:
            if not (match := pattern.fullmatch(event.name)):
                others.append((event, fields))
                continue
            # Span events have no body, so its fields are attributes, or JSON in one attribute.
            body = parsed(fields.pop("gen_ai.event.content", {}))
            fields |= body if isinstance(body, dict) else {"content": body}
            fields = {k: v for k, v in fields.items() if not k.startswith(("gen_ai.", "event."))}
            if "message" in fields:
                inner = parsed(message := fields.pop("message"))
                fields |= inner if _is_message_or_part(inner) else {"content": message}
            messages.append(fields if match[1] == "choice" else {"role": match[1]} | fields)
        self._events = others
        return messages


def _usage(attributes: Attributes) -> Usage:
    found: Usage = {}
    for measure, choices in _USAGE.items():
        for names in choices:
            if numbers := [n for name in names if (n := _number(attributes.get(name))) is not None]:
                found[measure] = sum(numbers) if measure == "usd_cost" else int(numbers[0])
                break
    return found


def _number(value: Any) -> float | None:
    value = parsed(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and 0 <= value < 1e15 else None


def _is_message_or_part(value: Any) -> bool:
    names = ("role", "content", "parts", "tool_calls", "type", "message")
    return isinstance(value, dict) and any(name in value for name in names)


def _typed(value: Any, mime_type: Any) -> Any:
    return parsed(value) if mime_type == "application/json" else value


def _indexed(attributes: Attributes, prefix: str) -> list[Any]:
    """Takes out `<prefix>0.a.b` and its like, and puts the list that they spell together again."""
    tree = _Branch()
    for key in [key for key in attributes if key.startswith(prefix)]:
        *path, last = steps = key.removeprefix(prefix).split(".", 10)
        if not _INDEX.fullmatch(steps[0]):
            continue
        branch: Any = tree
        for step in path:
            branch = branch.setdefault(step, _Branch()) if isinstance(branch, _Branch) else None
        if isinstance(branch, _Branch) and last not in branch:
            branch[last] = attributes.pop(key)
    return [_with_lists(tree[index]) for index in sorted(tree, key=int)]


class _Branch(dict[str, Any]):
    """Tells our own dicts from an attribute's value, which must not be changed."""


def _with_lists(value: Any) -> Any:
    if not isinstance(value, _Branch):
        return value
    if all(_INDEX.fullmatch(key) for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}


def _error(span: Span) -> dict[str, str] | None:
    """An exception event alone is no failure: the span may have handled it."""
    error_type = span.attributes.get("error.type")
    if span.status == "ok" or not (span.status == "error" or error_type):
        return None
    raised = next((e.attributes for e in reversed(span.events) if e.name == "exception"), {})
    error = {
        "type": raised.get("exception.type") or error_type or "Error",
        "message": raised.get("exception.message") or span.status_message,
    }
    error = {name: sanitize.text(value)[:_LONGEST_ERROR_TEXT] for name, value in error.items()}
    if traceback := raised.get("exception.stacktrace"):
        error["traceback"] = sanitize.text(traceback)[-_LONGEST_ERROR_TEXT:]
    return error
