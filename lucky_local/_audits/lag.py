"""Decision lag statistics. `lucky_decision_lag` in Postgres gives the same figures."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from sqlite3 import Connection, Cursor

from lucky_local._audits.trail import AUDITS
from lucky_local._audits.values import IS_DECISION
from lucky_local._core.operation import store_method
from lucky_schema.engine.query import Query
from lucky_schema.kinds import TIME, Integer, Timestamp
from lucky_schema.tables import TaskAudit

# The formats that Python and Postgres parse identically. `lucky_private.payload_time` has the same.
_ISO_TIME = re.compile(
    r"[12]\d{3}-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d"
    r"(:[0-5]\d(\.\d{1,9})?)?(Z|[+-](0\d|1[0-5])(:?[0-5]\d)?)?",
    re.ASCII,
)
_MILLISECOND = timedelta(milliseconds=1)
_PAYLOAD_HAS_SOURCE = "(json_type(payload, '$.source_event_ts') IS 'text')"
_PROCESSED = """supervisor_processed_at, CASE WHEN supervisor_processed_at IS NULL
    THEN json_extract(payload, '$.supervisor_processed_at') END"""


@dataclass(frozen=True)
class Lag:
    """Over the `count` decisions whose lag is known. With none, the three figures are None."""

    count: int
    p50_ms: float | None
    p95_ms: float | None
    max_ms: float | None
    unknown: int


@dataclass(frozen=True)
class DecisionLag(Lag):
    by_event_type: dict[str, Lag]


@dataclass(frozen=True)
class LagBucket(Lag):
    start: datetime


@store_method("audits.decision_lag")
def decision_lag(
    db: Connection, *, since: Timestamp | None = None, until: Timestamp | None = None
) -> DecisionLag:
    """Processed minus source time, for decisions on events from `since` up to `until`."""
    known: dict[str, list[float]] = defaultdict(list)
    unknown: Counter[str] = Counter()
    for event_type, _, lag in _decisions(db, _bound(since, "since"), _bound(until, "until")):
        if lag is None:
            unknown[event_type] += 1
        else:
            known[event_type].append(lag)
    by_type = {name: _summary(known[name], unknown[name]) for name in sorted({*known, *unknown})}
    overall = _summary(list(chain(*known.values())), unknown.total())
    return DecisionLag(**vars(overall), by_event_type=by_type)


def lag_over_time(
    db: Connection, *, since: Timestamp | None, until: Timestamp | None, buckets: int
) -> list[LagBucket]:
    """The window in `buckets` equal parts, empty ones included.

    A missing bound is the first or last decision. If there is none, there are no buckets.
    """
    Integer(least=1).encode(buckets, "buckets")
    first, last = _bound(since, "since"), _bound(until, "until")
    found = [(at, lag) for _, at, lag in _decisions(db, first, last) if at]
    if not (found or (first and last)):
        return []
    first = first or min(at for at, _ in found)
    last = last or max(at for at, _ in found)
    span = max(last - first, timedelta(microseconds=buckets))
    known: list[list[float]] = [[] for _ in range(buckets)]
    unknown = [0] * buckets
    for at, lag in found:
        place = min(int((at - first) / span * buckets), buckets - 1)
        if lag is None:
            unknown[place] += 1
        else:
            known[place].append(lag)
    return [
        LagBucket(**vars(_summary(known[i], unknown[i])), start=first + span / buckets * i)
        for i in range(buckets)
    ]


def _summary(lags: list[float], unknown: int) -> Lag:
    if not lags:
        return Lag(0, None, None, None, unknown)
    lags.sort()
    # The nearest rank is ceil(count * percent / 100), here in whole numbers.
    p50, p95 = (lags[(len(lags) * percent - 1) // 100] for percent in (50, 95))
    return Lag(len(lags), p50, p95, lags[-1], unknown)


def _bound(moment: Timestamp | None, name: str) -> datetime | None:
    return None if moment is None else TIME.encode(moment, name)[1]


def _decisions(
    db: Connection, since: datetime | None, until: datetime | None
) -> Iterator[tuple[str, datetime | None, float | None]]:
    """Each decision in the window: its event type, its time, and its lag if known."""

    def select(columns: str, index: str, query: Query[TaskAudit]) -> Cursor:
        sql = f"""SELECT event_type, {columns} FROM task_audits INDEXED BY {index}
            WHERE {IS_DECISION} AND {query.condition}"""
        return db.execute(sql, query.parameters)

    query = Query(AUDITS).where("source_event_ts IS NOT NULL")
    query.between("source_event_ts", since, until)
    for event_type, at, *processed in select(
        f"source_event_ts, {_PROCESSED}", "decision_by_source", query
    ):
        source = _column_time(at)
        yield event_type, source, _lag(source, *processed)

    query = Query(AUDITS).where(f"source_event_ts IS NULL AND {_PAYLOAD_HAS_SOURCE} = 0")
    query.between("created_at", since, until)
    for event_type, at in select("created_at", "decision_without_source", query):
        yield event_type, _column_time(at), None

    # These may be in any time zone, so no index can tell which lie in the window.
    query = Query(AUDITS).where(f"source_event_ts IS NULL AND {_PAYLOAD_HAS_SOURCE} = 1")
    columns = f"json_extract(payload, '$.source_event_ts'), created_at, {_PROCESSED}"
    for event_type, at, created, *processed in select(columns, "decision_without_source", query):
        source = _payload_time(at)
        place = source or _column_time(created)
        if place and (since is None or since <= place) and (until is None or place < until):
            yield event_type, place, _lag(source, *processed)


def _lag(source: datetime | None, column: str | None, in_payload: object) -> float | None:
    processed = _payload_time(in_payload) if column is None else _column_time(column)
    return (processed - source) / _MILLISECOND if source and processed else None


def _column_time(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _payload_time(value: object) -> datetime | None:
    return _column_time(value) if isinstance(value, str) and _ISO_TIME.fullmatch(value) else None
