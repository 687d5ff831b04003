"""What counts as JSON, how it is written, and when two values are equal."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

import uuid_utils
from pydantic import BaseModel
from pydantic_core import to_json

from lucky_schema.errors import InvalidInput, warn

MAX_DEPTH = 200
MAX_VALUES = 1_000_000
MAX_ROW_BYTES = 16 * 1024 * 1024
MAX_DIGITS = 4000  # Python reads no integer of more than 4,300 digits
_TOO_MANY_DIGITS = 10**MAX_DIGITS
REPLACEMENT = "\ufffd"


def dumps(value: object) -> str:
    """The stored text of a value that is already plain JSON."""
    return to_json(value).decode()


def plain(value: object, field: str) -> Any:
    """A private copy of `value` made of JSON types alone, or an error that gives the path."""
    try:
        return _Copier(field).copy(value, 0)
    except _Refused as refusal:
        steps = refusal.path[::-1]
        path = "".join(f"[{step!r:.60}]" for step in steps[:8]) + ("…" if steps[8:] else "")
        raise InvalidInput(f"{field}{path} {refusal}", field) from None


def well_formed(text: str, field: str) -> str:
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


class _Refused(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.path: list[str | int] = []


class _Copier:
    # The budgets also stop a small value whose shared parts would unfold into a huge one.
    __slots__ = ("characters", "field", "values", "warned")

    def __init__(self, field: str) -> None:
        self.field = field
        self.values = MAX_VALUES
        self.characters = MAX_ROW_BYTES
        self.warned: tuple[str, ...] = ()

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.characters -= len(value)
            if self.characters < 0:
                raise _Refused("takes the row past the limit of 16 MiB. Store it in a file.")
            return value if value.isascii() else well_formed(value, self.field)
        if kind is dict or kind is list:
            return self._container(value, depth + 1)
        if kind is bool or value is None:
            return value
        if kind is int:
            if value.bit_length() > 64:
                self.characters -= value.bit_length() // 4
                if abs(value) >= _TOO_MANY_DIGITS or self.characters < 0:
                    raise _Refused(f"has too many digits (the limit is {MAX_DIGITS:,}).")
            return value
        if kind is float:
            if math.isfinite(value):
                return value
            name = json.dumps(value)
            if name not in self.warned:
                self.warned += (name,)
                warn(f'{self.field} holds {name}, which JSON lacks. It is stored as "{name}".')
            return name
        return self.copy(_convert(value), depth)

    def _container(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Refused(f"is nested more than {MAX_DEPTH} levels deep, or contains itself.")
        self.values -= len(value)
        if self.values < 0:
            raise _Refused(f"takes the field past the limit of {MAX_VALUES:,} values.")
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
                if not isinstance(step, str):
                    raise _Refused(f"has a key of type {type(step).__name__}. JSON keys are text.")
                key = copy(step, depth)
                if key != step:
                    key = free_key(key, members, value)
                members[key] = copy(item, depth)
            return members
        except _Refused as refusal:
            refusal.path.append(step)
            raise


def _convert(value: object) -> object:
    """One step from a richer object towards plain JSON."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, BaseModel):
        return _model(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | uuid_utils.UUID):
        return str(value)
    if isinstance(value, Decimal):
        return _decimal(value)
    if (number := numpy_number(value)) is not None:
        return number
    raise _Refused(f"is of type {type(value).__name__}, which is not JSON. Convert it first.")


def _model(model: BaseModel) -> object:
    try:
        rich = model.model_dump()
    except ValueError as error:
        raise _Refused(f"is a model that pydantic cannot serialize: {error}") from None
    try:
        return _restored(model.model_dump(mode="json"), rich)
    except ValueError:
        return rich  # the walk mends the value, or refuses it with its path


def _restored(dumped: Any, rich: Any) -> Any:
    """Undo what pydantic's JSON mode loses in silence: NaN becomes null, and 1 hides "1"."""
    if dumped is None and isinstance(rich, float):
        return rich
    if isinstance(dumped, dict) and isinstance(rich, dict):
        if len(dumped) != len(rich):
            return dumped if all(isinstance(key, str) for key in rich) else rich
        return dict(zip(dumped, map(_restored, dumped.values(), rich.values()), strict=True))
    if isinstance(dumped, list) and isinstance(rich, list | tuple) and len(dumped) == len(rich):
        return list(map(_restored, dumped, rich))
    return dumped


def _decimal(value: Decimal) -> object:
    """A number where one holds every digit, and otherwise text."""
    if not value.is_finite():
        return math.nan if value.is_nan() else float(value)
    if value.as_tuple().exponent == 0:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else str(value)


def numpy_number(value: object) -> bool | int | float | None:
    """The Python number for a NumPy one. A program that has one has imported NumPy."""
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, numpy.bool_):
            return bool(value)
        if isinstance(value, numpy.integer) and not isinstance(value, numpy.timedelta64):
            return int(value)
        if isinstance(value, numpy.floating):
            return float(value)
    return None


def parse_exactly(text: str) -> Any:
    """Parse JSON with fractions as Decimals, so that no digit is lost."""
    return _EXACT.decode(text)


_EXACT = json.JSONDecoder(parse_float=Decimal)


def spelled(number: int | Decimal) -> str:
    """A number as Postgres prints it: no exponent, and trailing zeros kept."""
    return str(number) if isinstance(number, int) else f"{number if number else abs(number):f}"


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
