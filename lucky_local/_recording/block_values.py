"""Makes a block's inputs, results and messages storable, so that no value can fail its write.

IDs, times, roles and statuses are left to the usual checks: a wrong one is a bug in the caller.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lucky_schema import jsonvalue, lenient
from lucky_schema.catalog import Table
from lucky_schema.errors import InvalidInput
from lucky_schema.jsonvalue import MAX_ROW_BYTES, Checked
from lucky_schema.kinds import FLOAT, ID, JSON, TEXT, TEXT_LIST
from lucky_schema.lenient import Warn

_SMALL_COLUMNS_BYTES = 4096
"""Room for a row's IDs and times, and for the marks of its cuts."""


def storable(table: Table[Any], given: Mapping[str, Any], warn: Warn) -> dict[str, Any]:
    """Private copies of the values that are not None. `fitted` must still be applied to them."""
    values: dict[str, Any] = {}
    columns = table.columns
    for name, value in given.items():
        if value is None:
            continue
        kind = column.kind if (column := columns.get(name)) else None
        if kind is JSON:
            if type(value) is not Checked:
                value = lenient.checked(value, name, warn, MAX_ROW_BYTES)
            if value.copy is None:  # as from an enum whose value is None
                continue
        elif kind is TEXT:
            value = lenient.to_text(value, name, warn, MAX_ROW_BYTES)
        elif kind is TEXT_LIST:
            value = _text_list(value, name, warn, MAX_ROW_BYTES)
        elif name == "conversation_id" and (value := _label(value, name, warn)) is None:
            continue
        elif kind is FLOAT and (value := _number(value, name, warn)) is None:
            if "cost_status" in columns:
                values["cost_status"] = "unknown"
            continue
        values[name] = value
    return values


def fitted(
    table: Table[Any], values: dict[str, Any], warn: Warn, stored: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Cut the largest values until they fit in one row, beside the rest of a `stored` one."""
    kept = (value for name, value in (stored or {}).items() if name not in values)
    room = max(MAX_ROW_BYTES - _SMALL_COLUMNS_BYTES - sum(map(_size, kept)), 0)
    kinds = {name: table.columns[name].kind for name in values}
    sizes = {name: _size(values[name]) for name in values if kinds[name] in (JSON, TEXT, TEXT_LIST)}
    values = dict(values)
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if (excess := sum(sizes.values()) - room) <= 0:
            break
        allowed = max(sizes[name] - excess, room // len(sizes))
        if kinds[name] is JSON:
            values[name] = lenient.checked(values[name].copy, name, warn, allowed)
        elif kinds[name] is TEXT:
            values[name] = lenient.to_text(values[name], name, warn, allowed)
        else:
            values[name] = _text_list(values[name], name, warn, allowed)
        sizes[name] = _size(values[name])
    return values


def _size(value: object) -> int:
    if isinstance(value, Checked):
        value = value.text
    elif isinstance(value, list):
        value = jsonvalue.dumps(value)
    return len(value.encode()) if isinstance(value, str) else 0


def _text_list(value: object, name: str, warn: Warn, room: int) -> list[str]:
    items = lenient.checked(value, name, warn, room).copy
    return [jsonvalue.as_text(item) for item in (items if type(items) is list else [items])]


def _label(value: object, name: str, warn: Warn) -> Any:
    """An ID that names no row, and so may as well be a chat's number."""
    try:
        return ID.encode(lenient.to_text(value, name, warn), name)[1]
    except InvalidInput as refusal:
        warn(f"{refusal} It is stored as if it was not set.")
        return None


def _number(value: Any, name: str, warn: Warn) -> Any:
    if type(value) is float and math.isfinite(value):
        return value
    with suppress(InvalidInput):
        return FLOAT.encode(value, name)[1]
    with suppress(Exception):  # such as "0.5", or an array of one number
        return FLOAT.encode(float(value), name)[1]
    shown = lenient.to_text(value, name, lambda _: None)
    warn(f"{name} must be a finite number; got {shown:.60}. It is stored as if it was not set.")
    return None
