"""The natural JSON form of Python objects that are not JSON themselves.

IDs are derived from JSON, so a form is the same in every process.
"""

import base64
import dataclasses
import math
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import uuid_utils
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

_CONVERTERS = ("toDict", "to_dict", "tolist")
"""Methods by which objects give their own data, such as DSPy's, pandas's and PyTorch's."""


class NotJson(Exception):
    """A value cannot be stored as JSON. `path` leads to it, innermost step first."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.path: list[str | int] = []


def convert(value: object, most_items: int) -> object:
    """One step from a richer object towards plain JSON.

    A sequence that computes its items, as a range does, gives no more than `most_items`.
    """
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
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes(bytes(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, BaseException):
        return {"type": type(value).__name__, "message": str(value)}
    if isinstance(value, deque | range | MappingView):
        return list(islice(value, most_items))  # type: ignore[arg-type]
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return _from_library(value, most_items)


def in_order(items: list[Any]) -> list[Any]:
    """The JSON forms of a set's members, sorted: numbers, then text, then the rest."""

    def place(item: Any) -> tuple[int, Any]:
        if type(item) in (int, float):
            return 0, item
        return (1, item) if isinstance(item, str) else (2, to_json(item))

    return sorted(items, key=place)


def _bytes(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"data:application/octet-stream;base64,{base64.b64encode(value).decode()}"


def _from_library(value: Any, most_items: int) -> object:
    kind = type(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return _array(value, most_items)
    if not isinstance(value, Iterator | type):
        if hasattr(kind, "__attrs_attrs__"):
            return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
        for name in _CONVERTERS:
            if hasattr(kind, name):
                with suppress(Exception):  # it may need arguments, or mean something else
                    if isinstance(data := getattr(value, name)(), dict | list | int | float):
                        return data
        with suppress(PydanticSerializationError):
            return to_jsonable_python(value)  # durations, patterns, URLs and the like
    raise NotJson(f"is of type {kind.__name__}, which is not JSON. Convert it first.")


def _array(array: Any, most_items: int) -> object:
    if array.size > most_items:
        if array.ndim > 1:
            return list(array.__array__()[:most_items])
        array = array[:most_items]
    if array.dtype.kind in "mM":  # `tolist` would give nanoseconds as bare integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    data = array.tolist()
    if type(data) is type(array):
        raise NotJson(f"is of type {type(array).__name__}, which is not JSON. Convert it first.")
    return data


def _model(model: BaseModel) -> object:
    try:
        rich = model.model_dump()
    except ValueError as error:
        raise NotJson(f"is a model that pydantic cannot serialize: {error}") from None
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
    if isinstance(dumped, list) and isinstance(rich, set | frozenset):
        # Text is hashed differently in each process. Numbers keep the order they were stored in.
        return in_order(dumped) if any(isinstance(item, str | bytes) for item in rich) else dumped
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
