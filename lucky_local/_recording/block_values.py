"""Makes a block's inputs, results and messages storable, so that no value can fail its write.

IDs, times, roles and statuses are left to the usual checks: a wrong one is a bug in the caller.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from lucky_schema import jsonvalue, lenient
from lucky_schema.catalog import Table
from lucky_schema.errors import InvalidInput
from lucky_schema.jsonvalue import MAX_ROW_BYTES, Checked
from lucky_schema.kinds import FLOAT, ID, JSON, TEXT, TEXT_LIST, Kind
from lucky_schema.lenient import Warn

_SMALL_COLUMNS_BYTES = 4096
"""Room for a row's IDs and times, and for the marks of its cuts."""


def storable(table: Table[Any], given: Mapping[str, Any], warn: Warn) -> dict[str, Any]:
    """Private copies of the values that are not None. `fitted` must still be applied to them."""
    values, converters = {}, _converters(table)
    for name, value in given.items():
        if value is not None and name in converters:
            value = converters[name](value, name, warn, MAX_ROW_BYTES)
            if value is None and name == "usd_cost" and "cost_status" in table.columns:
                values["cost_status"] = "unknown"
        if value is not None:
            values[name] = value
    return values


def fitted(
    table: Table[Any], values: dict[str, Any], warn: Warn, stored: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Cut the largest values until they fit in one row, beside the rest of a `stored` one."""
    kept = (value for name, value in (stored or {}).items() if name not in values)
    room = max(MAX_ROW_BYTES - _SMALL_COLUMNS_BYTES - sum(map(_size, kept)), 0)
    converters, values = _converters(table), dict(values)
    sizes = {name: _size(value) for name, value in values.items() if name in converters}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if (excess := sum(sizes.values()) - room) <= 0:
            break
        value = values[name].copy if isinstance(values[name], Checked) else values[name]
        allowed = max(sizes[name] - excess, room // len(sizes))
        values[name] = converters[name](value, name, warn, allowed)
        sizes[name] = _size(values[name])
    return values


@cache
def _converters(table: Table[Any]) -> dict[str, Callable[[Any, str, Warn, int], Any]]:
    """By column. Each takes the value, its name, `warn` and its room, and may give None."""
    by_kind: dict[Kind, Callable[[Any, str, Warn, int], Any]] = {
        JSON: _json,
        TEXT: lenient.to_text,
        TEXT_LIST: _text_list,
        FLOAT: _number,
    }
    found = {name: by_kind[it.kind] for name, it in table.columns.items() if it.kind in by_kind}
    return found | {"conversation_id": _label}


def _json(value: object, name: str, warn: Warn, room: int) -> Checked | None:
    checked = value if type(value) is Checked else lenient.checked(value, name, warn, room)
    return None if checked.copy is None else checked  # as from an enum whose value is None


def _size(value: object) -> int:
    if isinstance(value, Checked):
        value = value.text
    elif isinstance(value, list):
        value = jsonvalue.dumps(value)
    return len(value.encode()) if isinstance(value, str) else 0


def _text_list(value: object, name: str, warn: Warn, room: int) -> list[str]:
    items = lenient.checked(value, name, warn, room).copy
    return [jsonvalue.as_text(item) for item in (items if type(items) is list else [items])]


def _label(value: object, name: str, warn: Warn, room: int) -> Any:
    """An ID that names no row, and so may as well be a chat's number."""
    try:
        return ID.encode(lenient.to_text(value, name, warn), name)[1]
    except InvalidInput as refusal:
        warn(f"{refusal} It is stored as if it was not set.")
        return None


def _number(value: Any, name: str, warn: Warn, room: int) -> Any:
    if type(value) is float and math.isfinite(value):
        return value
    with suppress(InvalidInput):
        return FLOAT.encode(value, name)[1]
    with suppress(Exception):  # such as "0.5", or an array of one number
        return FLOAT.encode(float(value), name)[1]
    shown = lenient.to_text(value, name, lambda _: None)
    warn(f"{name} must be a finite number; got {shown:.60}. It is stored as if it was not set.")
    return None
