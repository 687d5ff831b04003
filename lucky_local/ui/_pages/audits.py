"""Audits, and how long decisions took."""

from functools import partial

from starlette.responses import Response

from lucky_local._audits import lag as audit_lag
from lucky_local.ui._drawing.chart import chart
from lucky_local.ui._formats import local, milliseconds
from lucky_local.ui._queries import overview
from lucky_local.ui._visit import WINDOWS, Visit

_LATEST = 1000
_MOST_BUCKETS = 48


def audits(visit: Visit) -> Response:
    library, since = visit.store.audits, visit.since
    matching = partial(
        library.list,
        visit.get("task"),
        level=visit.get("level"),
        event_type=visit.get("type"),
        since=since,
    )
    if not visit.get("within"):
        since = visit.read(overview.start_of_latest_decisions, _LATEST)
    lag = library.decision_lag(since=since)
    parts = min(max(lag.count // 4, 4), _MOST_BUCKETS)
    buckets = visit.read(audit_lag.lag_over_time, since=since, until=None, buckets=parts)
    starts = [local(bucket.start) for bucket in buckets]
    layout = "%H:%M:%S"
    if starts and starts[0].date() != starts[-1].date():
        layout = "%Y-%m-%d" if (starts[-1] - starts[0]).days > 60 else "%b %d %H:%M"
    labels = [start.strftime(layout) for start in starts]
    lines = {"p95": [b.p95_ms for b in buckets], "p50": [b.p50_ms for b in buckets]}
    return visit.show(
        "audits.html",
        page=visit.paged(matching),
        windows=WINDOWS,
        is_partial=since is not None,
        lag=lag,
        lag_chart=chart(labels, lines, milliseconds, from_zero=True, most_labels=5),
    )
