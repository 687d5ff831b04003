"""Finds a span's input and output messages, wherever its convention puts them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from lucky_local._traces.chat import ChatMessage, normalize
from lucky_local._traces.model import EVENT_BODY, Attributes, Event
from lucky_local._traces.sanitize import parse_json

_INDEXED_KEY = re.compile(
    r"(llm\.(?:input_messages|output_messages|prompts|choices)|gen_ai\.(?:prompt|completion))"
    r"\.([0-9]{1,9}(?:\..*)?)",
    re.DOTALL,
)
_WHOLE_KEYS = frozenset(
    (
        *("gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"),
        *("gen_ai.prompt", "gen_ai.completion", "llm.prompts", "llm.choices"),
        *("ai.prompt.messages", "ai.response.text", "ai.response.object", "ai.response.toolCalls"),
    )
)
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)
_INPUT_EVENT = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")
_OUTPUT_EVENT = re.compile(r"gen_ai\.(choice)")


class _Found(NamedTuple):
    """Messages in one convention, and the dicts and keys that hold them."""

    messages: list[Any]
    places: list[tuple[dict[Any, Any], Any]]


_NOTHING = _Found([], [])


class SpanChat:
    """Removes the messages from `attributes`. `events` are those that hold anything else."""

    def __init__(self, attributes: Attributes, events: list[Event]) -> None:
        self.inputs: list[ChatMessage] = []
        self.outputs: list[ChatMessage] = []
        self.events = events
        self._indexed_keys: dict[str, list[tuple[str, tuple[str, ...]]]] = {}
        for key in attributes:
            if parts := _split_key(key):
                self._indexed_keys.setdefault(parts[0], []).append((key, parts[1]))
        if not (self._indexed_keys or events) and _WHOLE_KEYS.isdisjoint(attributes):
            return
        # OpenInference gives each step of a LangChain program the first message of its state.
        is_chain = attributes.get("openinference.span.kind") == "CHAIN"
        if is_chain and "llm.output_messages" not in self._indexed_keys:
            self._indexed_keys.pop("llm.input_messages", None)

        self._attributes = attributes
        self._events = {index: _copy(event) for index, event in enumerate(events)}
        self._holders = [attributes]
        self._holders += [e.attributes for e in self._events.values() if e.name in _CONTENT_EVENTS]
        if parts_found := _take(self._whole("gen_ai.system_instructions")):
            self.inputs += normalize({"parts": parts_found}, "system")
        self.inputs += _first(self._input_sources(), "user")
        self.outputs = _first(self._output_sources(), "assistant")
        self.events = [
            event
            for event in self._events.values()
            if event.attributes or event.name not in _CONTENT_EVENTS
        ]

    def _input_sources(self) -> Iterator[_Found]:
        yield self._indexed("llm.input_messages")
        yield self._whole("gen_ai.input.messages")
        yield self._indexed("gen_ai.prompt")
        yield self._from_events(_INPUT_EVENT)
        yield self._whole("gen_ai.prompt")
        yield self._plain_texts("llm.prompts", "prompt")
        yield self._whole("ai.prompt.messages")

    def _output_sources(self) -> Iterator[_Found]:
        yield self._indexed("llm.output_messages")
        yield self._whole("gen_ai.output.messages")
        yield self._indexed("gen_ai.completion")
        yield self._from_events(_OUTPUT_EVENT)
        yield self._whole("gen_ai.completion")
        yield self._plain_texts("llm.choices", "completion")
        yield self._vercel_answer()

    def _whole(self, name: str) -> _Found:
        """A list in one attribute of the span or of an event, structured or as JSON text."""
        for holder in self._holders:
            if (given := holder.get(name)) not in (None, ""):
                value = parse_json(given)
                items = list(value) if isinstance(value, list | tuple) else [value]
                # A plain prompt may happen to be JSON.
                is_chat = all(map(_is_message_or_part, items))
                return _Found(items if is_chat else [{"content": given}], [(holder, name)])
        return _NOTHING

    def _indexed(self, prefix: str) -> _Found:
        """Rebuilds the list that `<prefix>.0.a.b` and similar attributes spell."""
        if prefix not in self._indexed_keys:
            return _NOTHING
        tree, places, attributes = _Branch(), [], self._attributes
        for key, path in self._indexed_keys[prefix]:
            branch, last = tree, path[-1]
            for step in path[:-1]:
                if step not in branch:
                    branch[step] = _Branch()
                if type(branch := branch[step]) is not _Branch:
                    break
            else:
                if last not in branch:
                    branch[last] = attributes[key]
                    places.append((attributes, key))
        return _Found(_with_lists(tree), places)

    def _plain_texts(self, name: str, wrapper: str) -> _Found:
        """The prompts or choices of a completions API."""
        if isinstance(texts := self._attributes.get(name), list | tuple):
            return _Found(list(texts), [(self._attributes, name)])
        if name not in self._indexed_keys:
            return _NOTHING
        items, places = self._indexed(name)
        texts = [item.get(wrapper, item) if isinstance(item, dict) else item for item in items]
        return _Found([{"content": text} for text in texts], places)

    def _from_events(self, pattern: re.Pattern[str]) -> _Found:
        found = _Found([], [])
        for index, event in self._events.items():
            if not (match := pattern.fullmatch(event.name)):
                continue
            body = parse_json(event.attributes.get(EVENT_BODY, {}))
            fields = event.attributes | (body if isinstance(body, dict) else {"content": body})
            fields = {k: v for k, v in fields.items() if not k.startswith(("gen_ai.", "event."))}
            if "message" in fields:
                inner = parse_json(message := fields.pop("message"))
                is_fields = inner == {} or _is_message_or_part(inner)
                fields |= inner if is_fields else {"content": message}
            found.messages.append(fields if match[1] == "choice" else {"role": match[1]} | fields)
            found.places.append((self._events, index))
        return found

    def _vercel_answer(self) -> _Found:
        attributes = self._attributes
        text = "ai.response.text" if "ai.response.text" in attributes else "ai.response.object"
        keys = {"content": text, "tool_calls": "ai.response.toolCalls"}
        message = {field: attributes[key] for field, key in keys.items() if attributes.get(key)}
        places = [(attributes, keys[field]) for field in message]
        return _Found([message] if message else [], list(places))


@lru_cache(maxsize=8192)
def _split_key(key: str) -> tuple[str, tuple[str, ...]] | None:
    """The list that an attribute is part of, and its path in there."""
    if not (match := _INDEXED_KEY.fullmatch(key)):
        return None
    index, *path = match[2].split(".", 10)
    if path[1:] and path[0] == "message":  # a wrapper that `normalize` would only remove
        del path[0]
    return match[1], (index, *path)


def _copy(event: Event) -> Event:
    attributes = dict(event.attributes)
    if event.name in _CONTENT_EVENTS and isinstance(attributes.get(EVENT_BODY), dict):
        attributes.update(attributes.pop(EVENT_BODY))
    return Event(event.name, event.time, attributes)


def _take(found: _Found) -> list[Any]:
    for holder, key in found.places:
        del holder[key]
    return found.messages


def _first(sources: Iterator[_Found], default_role: str) -> list[ChatMessage]:
    """The messages of the first convention that has any. The others stay among the attributes."""
    messages: list[ChatMessage] = []
    for found in sources:
        if not found.messages:
            continue
        converted = [each for item in found.messages for each in normalize(item, default_role)]
        if messages:
            _fill_gaps(messages, converted)
        else:
            messages = converted
            _take(found)
    return messages


def _fill_gaps(messages: list[ChatMessage], others: list[ChatMessage]) -> None:
    """Adds the text or tool calls that only a second convention has, pairing from the end."""
    for field in ("text", "tool_calls"):
        if len(messages) != len(others) and any(field in each.payload for each in messages):
            continue
        for message, other in zip(reversed(messages), reversed(others), strict=False):
            if field in other.payload and message.role == other.role == "assistant":
                message.payload.setdefault(field, other.payload[field])


def _is_message_or_part(value: Any) -> bool:
    names = ("role", "content", "parts", "tool_calls", "type", "message")
    return isinstance(value, dict) and not value.keys().isdisjoint(names)


class _Branch(dict[str, Any]):
    """Tells the dicts that `_indexed` builds from an attribute's value, which must not change."""


def _with_lists(branch: _Branch) -> Any:
    """Plain dicts, with a list for each branch whose keys are all indexes."""
    built = dict(branch)
    for key, value in branch.items():
        if type(value) is _Branch:
            built[key] = _with_lists(value)
    for key in built:
        if not (key.isdigit() and key.isascii() and len(key) < 10):
            return built
    return [built[key] for key in sorted(built, key=int)]
