"""Sets `usd_cost` and `cost_status` on a node that a block or a store method writes."""

from collections.abc import Mapping
from sqlite3 import Connection
from typing import Any

from lucky_local._recording import prices
from lucky_local._recording.prices import Tokens
from lucky_schema.catalog import Draft, Record
from lucky_schema.kinds import JSON, TIME

_DEFINED_MODEL = 'SELECT llm_model FROM "NodeVersion" WHERE node_version_id = ?'


def load_prices_for(draft: Draft) -> None:
    """Call it before the write takes the lock."""
    if "usd_cost" not in draft.stored and _tokens(draft.values.get("metadata_")):
        prices.load()


def cost_columns(db: Connection, stored: Record, given: Record) -> Record:
    """What to set on a node that has the columns `stored`, when the caller writes `given`."""
    status = stored.get("cost_status")
    if (reported := given.get("usd_cost")) is not None:
        return {"cost_status": None if reported else "zero"}
    if status == "zero" or (stored.get("usd_cost") and status != "estimated"):
        return {}  # reported earlier
    if status == "estimated" and "metadata" not in given and "model" not in given:
        return {}
    metadata, model = (given.get(name) or stored.get(name) for name in ("metadata", "model"))
    if not (metadata and '"usage"' in str(metadata) and (tokens := _tokens(JSON.decode(metadata)))):
        is_call = model and not status and given.get("status") == "completed"
        return {"cost_status": "unknown"} if is_call else {}
    if not model and (defined := stored.get("node_version_id")):
        (model,) = db.execute(_DEFINED_MODEL, (defined,)).fetchone() or (None,)
    cost = prices.estimate(str(model), tokens, TIME.decode(stored["start_time"])) if model else None
    return {"usd_cost": cost or 0.0, "cost_status": "unknown" if cost is None else "estimated"}


def _tokens(metadata: Any) -> Tokens | None:
    """From `usage`, under our names or as OpenAI's, Anthropic's or LangChain's objects dump."""
    if not (isinstance(metadata, dict) and isinstance(usage := metadata.get("usage"), dict)):
        return None
    # Anthropic alone leaves cached tokens out of its input_tokens.
    read = _count(usage, "cache_read_input_tokens")
    written = _count(usage, "cache_creation_input_tokens")
    tokens = Tokens(
        (_count(usage, "input_tokens") or _count(usage, "prompt_tokens"))
        + (read + written if "input_tokens" in usage else 0),
        _count(usage, "output_tokens") or _count(usage, "completion_tokens"),
        read
        or _count(usage, "cache_read_tokens")
        or _count(usage.get("input_tokens_details"), "cached_tokens")
        or _count(usage.get("prompt_tokens_details"), "cached_tokens")
        or _count(usage.get("input_token_details"), "cache_read"),
        written
        or _count(usage, "cache_write_tokens")
        or _count(usage.get("input_token_details"), "cache_creation"),
    )
    return tokens if any(tokens) else None


def _count(fields: Any, name: str) -> int:
    value = fields.get(name) if isinstance(fields, Mapping) else None
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return round(value) if is_number and 0 < value < 1e15 else 0  # type: ignore[arg-type,operator]
