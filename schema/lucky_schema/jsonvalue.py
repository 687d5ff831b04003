"""What counts as JSON, how it is written, and when two values are equal."""

import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from lucky_schema import json_forms
from lucky_schema.errors import InvalidInput, warn
from lucky_schema.json_forms import NotJson

MAX_DEPTH = 200
MAX_VALUES = 1_000_000
MAX_ROW_BYTES = 16 * 1024 * 1024
MAX_DIGITS = 4000  # Python reads no integer of more than 4,300 digits
_TOO_MANY_DIGITS = 10**MAX_DIGITS
REPLACEMENT = "\ufffd"


class Checked(NamedTuple):
    """A private copy in plain JSON and its stored text, which a column takes as they are."""

    text: str
    copy: Any


def dumps(value: object) -> str:
    """The stored text of a value that is already plain JSON."""
    try:
        return to_json(value).decode()
    except PydanticSerializationError:  # on Windows, pydantic stops at 99 levels
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: object) -> str:
    """Text as it is, and any other plain JSON value as its JSON text."""
    return value if isinstance(value, str) else dumps(value)


def plain(value: object, field: str) -> Any:
    """A private copy of `value` made of JSON types alone, or an error that gives the path."""
    try:
        return Copier(field).copy(value, 0)
    except NotJson as refusal:
        steps = refusal.path[::-1]
        path = "".join(f"[{step!r:.60}]" for step in steps[:8]) + ("…" if steps[8:] else "")
        raise InvalidInput(f"{field}{path} {refusal}", field) from None


def well_formed(text: str, field: str, warn: Callable[[str], None] = warn) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        warn(f"{field} holds a lone surrogate, which is stored as U+FFFD.")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def free_key(key: str, *taken: Mapping[Any, Any]) -> str:
    """A rewritten key, lengthened until it hides no other member of its object."""
    while any(key in keys for keys in taken):
        key += REPLACEMENT
    return key


class TooLong(NotJson):
    """The value has too much text."""


class TooMany(NotJson):
    """The value has too many items."""


class Copier:
    """Copies one field's value as plain JSON, or raises `NotJson`."""

    # The budgets also stop a small value whose shared parts would unfold into a huge one.
    __slots__ = ("characters", "field", "values", "warn", "warned")

    def __init__(self, field: str, warn: Callable[[str], None] = warn) -> None:
        self.field = field
        self.warn = warn
        self.values = MAX_VALUES
        self.characters = MAX_ROW_BYTES
        self.warned: tuple[str, ...] = ()

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.characters -= len(value)
            if self.characters < 0:
                raise TooLong("takes the row past the limit of 16 MiB. Store it in a file.")
            return value if value.isascii() else well_formed(value, self.field, self.warn)
        if kind is dict or kind is list:
            return self.container(value, depth + 1)
        if kind is bool or value is None:
            return value
        if kind is int:
            if value.bit_length() > 64:
                self.characters -= value.bit_length() // 4
                if abs(value) >= _TOO_MANY_DIGITS or self.characters < 0:
                    raise NotJson(f"has too many digits (the limit is {MAX_DIGITS:,}).")
            return value
        if kind is float:
            if math.isfinite(value):
                return value
            name = json.dumps(value)
            if name not in self.warned:
                self.warned += (name,)
                self.warn(f'{self.field} holds {name}, which JSON lacks. It is stored as "{name}".')
            return name
        if isinstance(value, set | frozenset):
            return json_forms.in_order(self.container(list(value), depth + 1))
        return self.copy(self.convert(value), depth)

    def convert(self, value: object) -> object:
        return json_forms.convert(value, MAX_VALUES + 1)

    def container(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise NotJson(f"is nested more than {MAX_DEPTH} levels deep, or contains itself.")
        self.values -= len(value)
        if self.values < 0:
            raise TooMany(f"takes the field past the limit of {MAX_VALUES:,} values.")
        copy = self.copy
        step: Any = None
        try:
            if type(value) is list:
                items = []
                for step, item in enumerate(value):  # noqa: B007 (the handler reads it)
                    items.append(copy(item, depth))
                return items
            members: dict[str, Any] = {}
            for step, item in value.items():
                key = copy(step, depth)
                if not isinstance(step, str):
                    key = as_text(key)
                    if key in members or key in value:
                        key = self.rename_duplicate(key, members, value)
                elif key != step:
                    key = free_key(key, members, value)
                members[key] = copy(item, depth)
            return members
        except NotJson as refusal:
            refusal.path.append(step)
            raise

    def rename_duplicate(self, key: str, *taken: Mapping[Any, Any]) -> str:
        raise NotJson(f"would hide another member, {key!r:.60}. JSON keys are text.")


def parse_exactly(text: str) -> Any:
    """Parse JSON with fractions as Decimals, so that no digit is lost."""
    return _EXACT.decode(text)


_EXACT = json.JSONDecoder(parse_float=Decimal)


def spelled(number: int | Decimal) -> str:
    """A number as Postgres keeps it: no exponent, and a float with its fraction, even if zero."""
    if isinstance(number, int):
        return str(number)
    text = f"{number if number else abs(number):f}"
    return text if "." in text else f"{text}.0"


def shortest(number: int | Decimal) -> str:
    """The one spelling of all equal numbers."""
    text = spelled(number)
    return text.rstrip("0").removesuffix(".") if "." in text else text


def jsonb_text(value: Any, number: Callable[[int | Decimal], str] = spelled) -> str:
    """A result of `parse_exactly`, as Postgres prints it from `jsonb`."""
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (len(key.encode(errors="replace")), key))
        members = [f"{encode_basestring(key)}: {jsonb_text(value[key], number)}" for key in keys]
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join([jsonb_text(item, number) for item in value])}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return number(value)


def canonical(text: str) -> str:
    """One text for all JSON that `jsonb` holds equal: key order and spelling do not count."""
    return jsonb_text(parse_exactly(text), shortest)
