"""Converts a row of a v20 or v21 `task_audits` table to the current layout."""

import json
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from lucky_local._audits.trail import AUDITS
from lucky_local._audits.values import SUPERVISOR_LEVELS, TIMES
from lucky_schema.catalog import Record, check_size
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id
from lucky_schema.jsonvalue import MAX_DEPTH
from lucky_schema.kinds import TIME, refuse, stamp

_LEVELS = {"warning": "warn", "debug": "info", "critical": "error", "fatal": "error"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_AS_JULIAN_DAY = Decimal("2440587.5")
_NUMBER = re.compile(r"\d{1,19}(\.\d{1,20})?", re.ASCII)
# `isoformat() + "Z"` leaves a Z after the offset.
_UTC_BY_NAME = re.compile(r"(?<=\d) ?(UTC|GMT)(?=$|[+-])|(?<=[+-]00:00)Z$")


def converted(old: dict[str, Any], notes: Counter[str]) -> Record:
    """`notes` counts the values that had to be repaired."""
    check_size(old)
    payload = _payload(old["payload"], notes)
    inside = payload if isinstance(payload, dict) else {}
    times = _lag_times(old, inside, notes)
    created_at = read_time(old["created_at"])
    if created_at is None and not _is_blank(old["created_at"]):
        refuse("created_at", "ISO-8601, Unix time or a Julian day", str(old["created_at"]))
    fallback = created_at or times.get(TIMES[1]) or read_time(inside.get("timestamp"))
    if fallback is None:
        raise InvalidInput("created_at is empty, and the payload has no time to stand in for it.")
    if created_at is None:
        notes["created_at was empty, and is taken from the row's other times"] += 1

    level = str(old["level"] or "info").strip().lower()
    task_id = str(old["task_id"]) if isinstance(old["task_id"], int) else old["task_id"]
    given = {"task_id": task_id, "event_type": old["event_type"], "payload": payload}
    given |= {"level": _LEVELS.get(level, level), "created_at": fallback, **times}
    draft = AUDITS.new(given)
    names = [draft.values[name] for name in ("task_id", "event_type", "level")]
    draft.put("audit_id", _audit_id(created_at or _EPOCH, old["audit_id"], *names, old["payload"]))
    return draft.stored


def _audit_id(created_at: datetime, *content: object) -> str:
    """Derived from the content, so that a copied file gives the same IDs. It must never change.

    The two lag columns are left out, since a database gains them between v20 and v21. The time
    comes first as in our other IDs, which avoids random writes to the indexes.
    """
    milliseconds = f"{max(0, (created_at - _EPOCH) // timedelta(milliseconds=1)):012x}"
    rest = derived_id("imported audit", stamp(created_at), *content)[13:]
    return f"{milliseconds[:8]}-{milliseconds[8:]}{rest}"


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _payload(text: Any, notes: Counter[str]) -> Any:
    if _is_blank(text):
        return {}
    if not isinstance(text, str):
        return text
    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise InvalidInput(f"payload is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError:
        notes["payload was not JSON, and is kept as a JSON string"] += 1
        return text
    return {} if value is None else value


def _lag_times(
    old: dict[str, Any], payload: dict[str, Any], notes: Counter[str]
) -> dict[str, datetime]:
    """From the columns, else from the payload, as the lag query would take them."""
    if old["event_type"] not in SUPERVISOR_LEVELS:
        if not all(_is_blank(old.get(name)) for name in TIMES):
            notes["a custom event type had times in the lag columns, which are left null"] += 1
        return {}
    times = {}
    for name in TIMES:
        if moment := read_time(old.get(name)) or read_time(payload.get(name)):
            times[name] = moment
        elif not (_is_blank(old.get(name)) and _is_blank(payload.get(name))):
            notes[f"{name} could not be read, so the lag is unknown"] += 1
    return times


def read_time(value: object) -> datetime | None:
    """None if it is not a time, or is ambiguous. A naive time is UTC."""
    if value is None:
        return None
    text = str(value).strip().upper()
    if _NUMBER.fullmatch(text):
        return _from_number(Decimal(text))
    with suppress(ValueError, OverflowError):
        moment: datetime = TIME.decode(_UTC_BY_NAME.sub("", text))
        return moment
    return None


def _from_number(number: Decimal) -> datetime | None:
    """For the years 2001 to 2099, a number's magnitude gives its unit."""
    if 2_451_910 < number < 2_488_070:
        milliseconds = round((number - _EPOCH_AS_JULIAN_DAY) * 86_400_000)
        return _EPOCH + timedelta(milliseconds=milliseconds)
    for per_second in (1, 10**3, 10**6, 10**9):
        if 978_307_200 <= (seconds := number / per_second) < 4_102_444_800:
            return _EPOCH + timedelta(microseconds=int(seconds * 10**6))
    return None
