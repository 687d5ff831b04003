"""Reads what a span reports about a model call: the model, tokens, cost and response ID."""

from typing import Any, NamedTuple

from lucky_local._recording.prices import Tokens
from lucky_local._traces import sanitize
from lucky_local._traces.model import Attributes

Usage = dict[str, float]
"""Some of `usd_cost` and the fields of `Tokens`."""

# In each of these, the first attribute that is present counts.
_MODELS = (
    *("llm.response.model_name", "llm.model_name", "gen_ai.response.model", "ai.response.model"),
    *("llm.request.model_name", "gen_ai.request.model", "ai.model.id"),
    *("embedding.model_name", "reranker.model_name"),
)
_PROVIDERS = (
    *("llm.provider", "gen_ai.provider.name", "gen_ai.system", "llm.system", "ai.model.provider"),
)
_RESPONSE_IDS = ("gen_ai.response.id", "ai.response.id", "llm.response.id")
_TOKENS = {
    "input_tokens": (
        *("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    ),
    "output_tokens": (
        *("llm.token_count.completion", "gen_ai.usage.output_tokens"),
        *("gen_ai.usage.completion_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    "cache_read_tokens": (
        *("llm.token_count.prompt_details.cache_read", "gen_ai.usage.cache_read.input_tokens"),
        *("gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.details.cache_read_tokens"),
        *("gen_ai.usage.input_tokens.cached", "ai.usage.cachedInputTokens"),
    ),
    "cache_write_tokens": (
        *("llm.token_count.prompt_details.cache_write", "gen_ai.usage.cache_creation.input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        "gen_ai.usage.details.cache_write_tokens",
    ),
}
# The attributes within an entry add up.
_COSTS = (
    ("llm.cost.total",),
    ("llm.cost.prompt", "llm.cost.completion"),
    ("gen_ai.usage.cost",),
    ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"),
    ("operation.cost",),
    ("gen_ai.cost.total_cost",),
)
_COST_KEYS = frozenset(name for names in _COSTS for name in names)
_ALL_KEYS = _COST_KEYS.union(_MODELS, _RESPONSE_IDS, *_TOKENS.values())
# Agent spans name a model too, without calling it themselves.
_NOT_CALLS = ("invoke_agent", "create_agent", "execute_tool", "AGENT", "CHAIN", "TOOL")
# Where the response's ID is in the JSON that OpenInference stores as a call's output.
_ID_PATHS = (
    ("id",),
    ("llm_output", "id"),
    ("generations", 0, 0, "message", "kwargs", "response_metadata", "id"),
)


class ModelCall(NamedTuple):
    model: str | None
    provider: str | None
    usage: Usage
    response_id: str | None
    is_call: bool
    """Whether the span itself called a model, and so has a cost even if it reports no usage."""


_NO_CALL = ModelCall(None, None, {}, None, False)


def read_call(attributes: Attributes, output: Any) -> ModelCall:
    if _ALL_KEYS.isdisjoint(attributes):
        return _NO_CALL
    model = first_identifier(attributes, _MODELS)
    kind = attributes.get("gen_ai.operation.name") or attributes.get("openinference.span.kind")
    response_id = first_identifier(attributes, _RESPONSE_IDS)
    if not response_id and kind == "LLM":
        response_id = _id_in(output)
    provider = first_identifier(attributes, _PROVIDERS)
    is_call = model is not None and kind not in _NOT_CALLS
    return ModelCall(model, provider, _usage(attributes), response_id, is_call)


def first_identifier(attributes: Attributes, names: tuple[str, ...]) -> str | None:
    for name in names:
        if (value := attributes.get(name)) not in (None, ""):
            return sanitize.identifier(value, "") or None
    return None


def tokens_of(usage: Usage) -> Tokens:
    return Tokens(
        int(usage.get("input_tokens", 0)),
        int(usage.get("output_tokens", 0)),
        int(usage.get("cache_read_tokens", 0)),
        int(usage.get("cache_write_tokens", 0)),
    )


def _usage(attributes: Attributes) -> Usage:
    usage: Usage = {}
    for measure, names in _TOKENS.items():
        for name in names:
            if name in attributes and (count := _number(attributes[name])) is not None:
                if count or not measure.startswith("cache"):
                    usage[measure] = int(count)
                break
    if "cache_read_tokens" in usage or "cache_write_tokens" in usage:
        usage["input_tokens"] = tokens_of(usage).including_cache().input_tokens
    for names in () if _COST_KEYS.isdisjoint(attributes) else _COSTS:
        parts = [_number(attributes[name]) for name in names if name in attributes]
        if costs := [part for part in parts if part is not None]:
            usage["usd_cost"] = sum(costs)
            break
    return usage


def _number(value: Any) -> float | None:
    value = sanitize.parse_json(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and 0 <= value < 1e15 else None


def _id_in(output: Any) -> str | None:
    for path in _ID_PATHS:
        value = output
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            continue
        if isinstance(value, str) and value:
            return sanitize.identifier(value, "") or None
    return None
