"""Estimates what a model call cost from its tokens, with the user's prices or `genai-prices`.

Nothing here uses the network. The price list takes a moment to import, so a write calls `load()`
before it takes the write lock, and only if it has tokens to price.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from lucky_schema.errors import InvalidInput, PersistenceError

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

log = logging.getLogger("lucky_local")

_PRICE_NAMES = ("input", "output", "cache_read", "cache_write")
_EXAMPLE = '{"my-model": {"input": 0.5, "output": 1.5}}'
_OFF = ("off", "0", "false", "no")
_PREFIX = re.compile("([a-z_.-]+)[/:](.+)")
# A model that runs on the user's own machine is not billed at its vendor's prices.
_LOCAL_PROVIDER = re.compile("ollama|(hosted_)?vllm|lm[_-]?studio|llama[._-]?cpp|llamafile")
_LOCAL_TAG = re.compile(r":(latest|([0-9]+x)?[0-9.]+b)\b")
# Such as gpt-4o-2024-08-06 and claude-sonnet-4-5-20250929, which a provider answers for an alias.
_SNAPSHOT_DATE = re.compile("[-@]20[0-9]{2}-?[01][0-9]-?[0-3][0-9]$")


class Tokens(NamedTuple):
    """The tokens of one call. Those read from or written to a cache are part of `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def including_cache(self) -> "Tokens":
        """Corrects a report that left cached tokens out of the input, where the counts show it."""
        cached = self.cache_read_tokens + self.cache_write_tokens
        if cached <= self.input_tokens:
            return self
        return self._replace(input_tokens=self.input_tokens + cached)


class _Price(NamedTuple):
    """US dollars per million tokens, and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    request: float = 0.0


@dataclass(frozen=True)
class _Configuration:
    prices: dict[str, _Price]
    """The user's own, by model name in lower case."""
    estimate: bool = True


_configuration: _Configuration | None = None


def set_prices(
    prices: Mapping[str, Mapping[str, float]] | str | os.PathLike[str] | None = None,
    *,
    estimate: bool = True,
) -> None:
    """Give prices for your own models, or turn cost estimates off, for this process.

    `prices` maps a model's name to US dollars per million tokens, or is a JSON file that does:

        lucky_local.set_prices({"my-model": {"input": 0.5, "output": 1.5, "cache_read": 0.05}})

    `cache_read` and `cache_write` default to `input`. These prices come before the built-in ones.
    With `estimate=False`, a call that reports no cost has an unknown cost. Each call replaces the
    previous one, and the LUCKY_PRICES setting. Rows that are already stored do not change.
    """
    global _configuration
    if isinstance(prices, str | os.PathLike):
        checked = _read_file(prices)
    else:
        checked = _checked({} if prices is None else prices, "prices")
    _configuration = _Configuration(checked, estimate)


def _read_file(path: str | os.PathLike[str]) -> dict[str, _Price]:
    import json

    from lucky_local._readers.text import open_text

    with open_text(os.path.expanduser(path)) as text:
        try:
            return _checked(json.loads("".join(text.lines())), str(path))
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}). It should look like {_EXAMPLE}."
            raise text.fault(error.lineno, cause) from None


def _checked(prices: Any, source: str) -> dict[str, _Price]:
    def refuse(cause: str) -> InvalidInput:
        advice = f"Give US dollars per million tokens, as in {_EXAMPLE}."
        return InvalidInput(f"{source}: {cause}. {advice}", "prices")

    if not isinstance(prices, Mapping):
        raise refuse(f"expected prices by model name, and got a {type(prices).__name__}")
    checked = {}
    for model, given in prices.items():
        if not (isinstance(given, Mapping) and {"input", "output"} <= given.keys()):
            raise refuse(f"model {model!r:.60} needs an 'input' and an 'output' price")
        for name, price in given.items():
            if name not in _PRICE_NAMES:
                raise refuse(f"{name!r:.60} of {model!r:.60} is none of {', '.join(_PRICE_NAMES)}")
            if type(price) is bool or not (isinstance(price, int | float) and 0 <= price < 1e9):
                raise refuse(f"the {name} price of {model!r:.60} cannot be {price!r:.60}")
        checked[str(model).lower()] = _Price(*(given.get(n, given["input"]) for n in _PRICE_NAMES))
    return checked


def load() -> _Configuration:
    """Reads LUCKY_PRICES and imports the built-in prices, unless that has been done."""
    global _configuration
    if _configuration is None:
        _configuration = _from_settings()
    if _configuration.estimate:
        _load_built_in()
    return _configuration


def _from_settings() -> _Configuration:
    from lucky_sync import settings

    try:
        setting = (settings.load().prices or "").strip()
        if setting.lower() in _OFF:
            return _Configuration({}, estimate=False)
        return _Configuration(_read_file(setting) if setting else {})
    except PersistenceError as error:
        # The write goes on, and must not store list prices where the user meant others.
        log.error("Costs are not estimated, because LUCKY_PRICES cannot be read: %s", error)
        return _Configuration({}, estimate=False)


@lru_cache(maxsize=1)
def _load_built_in() -> None:
    with suppress(Exception):  # `estimate` meets it again, and logs it
        from genai_prices.data_snapshot import get_snapshot

        get_snapshot()


def estimate(model: str, tokens: Tokens, at: datetime, provider: str | None = None) -> float | None:
    """US dollars at the prices of the time `at`, or None if the model has no known price."""
    configuration = load()
    if not configuration.estimate:
        return None
    model, tokens = model.lower(), tokens.including_cache()
    try:
        price = _own_price(configuration.prices, model) or _built_in_price(
            model, provider, at, tokens.input_tokens
        )
    except Exception as error:  # as from a later genai-prices. It must not fail the row's write.
        _log_once(f"genai-prices failed, so some costs are unknown: {error!r}")
        return None
    if not price:
        return None
    uncached = tokens.input_tokens - tokens.cache_read_tokens - tokens.cache_write_tokens
    per_million = (
        uncached * price.input
        + tokens.output_tokens * price.output
        + tokens.cache_read_tokens * price.cache_read
        + tokens.cache_write_tokens * price.cache_write
    )
    return round(per_million / 1e6 + price.request, 15)


@lru_cache(maxsize=16)
def _log_once(message: str) -> None:
    log.error("%s", message)


def _own_price(own: Mapping[str, _Price], model: str) -> _Price | None:
    """The closest name wins. A price under one provider's prefix is not for another's model."""
    for name in (model, _SNAPSHOT_DATE.sub("", model)) if own else ():
        if price := own.get(name) or own.get(bare := _unprefixed(name)):
            return price
        if bare == name and len(found := [own[n] for n in own if _unprefixed(n) == name]) == 1:
            return found[0]
    return None


def _built_in_price(
    model: str, provider: str | None, at: datetime, input_tokens: int
) -> _Price | None:
    """The package's own `calc_price` would take longer than all else that a span needs."""
    if not (found := _find(model, provider and provider.lower())):
        return None
    listed = vars(found.get_prices(at))

    def rate(name: str, default: float = 0.0) -> float:
        if (price := listed.get(name)) is None:
            return default
        if not hasattr(price, "tiers"):
            return float(price)
        reached = [tier.price for tier in price.tiers if input_tokens > tier.start]
        return float(reached[-1] if reached else price.base)

    given, made = rate("input_mtok"), rate("output_mtok")
    per_request = rate("requests_kcount") / 1000
    if not (given or made or per_request) and any(listed.values()):
        return None  # it is billed by something else, such as seconds of audio
    cached = rate("cache_read_mtok", given), rate("cache_write_mtok", given)
    return _Price(given, made, *cached, per_request)


def _unprefixed(model: str) -> str:
    return match[2] if (match := _PREFIX.fullmatch(model)) else model


@lru_cache(maxsize=1024)
def _find(model: str, provider: str | None) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    if _LOCAL_PROVIDER.match(provider or "") or _LOCAL_PROVIDER.match(model):
        return None
    for name, provider_id in _spellings(model, provider):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
    return None


def _spellings(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Model and provider, the most specific first. One vendor's client may call another's API."""
    if _LOCAL_TAG.search(model):
        return
    if model.endswith(":free"):  # OpenRouter's, whichever client calls it
        yield model.removeprefix("openrouter/"), "openrouter"
        return
    if provider:
        yield model, provider
    if match := _PREFIX.fullmatch(model):  # openai/gpt-4o, openai:gpt-4o, models/gemini-2.5-pro
        yield match[2], match[1]
    # The package does not recognise OpenAI's embeddings or Bedrock's models by name alone.
    for provider_id in (None, "openai", "aws"):
        yield _unprefixed(model), provider_id
