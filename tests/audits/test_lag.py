from datetime import timedelta
from functools import partial

import pytest

from lucky_local import InvalidInput
from lucky_local._audits.lag import Lag, lag_over_time
from tests.audits.samples import NOON, add_raw, decide

HOUR = timedelta(hours=1)


def figures(lag):
    return lag.count, lag.p50_ms, lag.p95_ms, lag.max_ms, lag.unknown


def test_lag_is_given_overall_and_by_event_type(store):
    for lag_ms, decision_type in [(30, "allow"), (10, "allow"), (0.001, "block")]:
        decide(store, lag_ms, decision_type)
    lag = store.audits.decision_lag()
    assert figures(lag) == (3, 10, 30, 30, 0)
    assert lag.by_event_type == {
        "SUPERVISOR_ALLOWED": Lag(2, 10, 30, 30, 0),
        "SUPERVISOR_BLOCKED": Lag(1, 0.001, 0.001, 0.001, 0),
    }


@pytest.mark.parametrize(
    ("count", "p50", "p95"), [(1, 1, 1), (4, 2, 4), (19, 10, 19), (20, 10, 19), (21, 11, 20)]
)
def test_percentiles_are_by_nearest_rank(file_store, count, p50, p95):
    with file_store.transaction():
        for lag_ms in range(count, 0, -1):
            decide(file_store, lag_ms)
    assert figures(file_store.audits.decision_lag()) == (count, p50, p95, count, 0)


def test_errors_and_custom_events_are_no_decisions(store):
    for event_type in ("SUPERVISOR_ERROR", "NOTE"):
        store.audits.write_audit_event(task_id="t", event_type=event_type, source_event_ts=NOON)
        store.audits.write_audit_event(task_id="t", event_type=event_type)
    lag = store.audits.decision_lag()
    assert (figures(lag), lag.by_event_type) == ((0, None, None, None, 0), {})


def test_each_null_column_falls_back_to_the_payload_in_one_result(file_store):
    decide(file_store, 1000)
    both = {
        "source_event_ts": "2026-01-20T14:00+02:00",
        "supervisor_processed_at": "2026-01-20 12:00:02",
    }
    add_raw(file_store, both)
    add_raw(file_store, both, source="2026-01-20T11:59:59.000000Z")
    add_raw(file_store, both, processed="2026-01-20T12:00:04.000000Z")
    assert figures(file_store.audits.decision_lag()) == (4, 2000, 4000, 4000, 0)
    assert figures(file_store.audits.decision_lag(since=NOON)) == (3, 2000, 4000, 4000, 0)
    assert figures(file_store.audits.decision_lag(until=NOON)) == (1, 3000, 3000, 3000, 0)


@pytest.mark.parametrize(
    "payload",
    [
        {"timestamp": "2026-01-20T12:00:00Z"},
        {"source_event_ts": "2026-01-20T12:00:00Z"},
        {"source_event_ts": "soon", "supervisor_processed_at": "2026-01-20T12:00:00Z"},
        {"source_event_ts": None, "supervisor_processed_at": 5},
        "not an object",
    ],
)
def test_a_row_without_both_times_is_unknown_and_never_zero(file_store, payload):
    add_raw(file_store, payload)
    lag = file_store.audits.decision_lag
    assert figures(lag(since=NOON, until=NOON + HOUR)) == (0, None, None, None, 1)
    assert lag(until=NOON).unknown == lag(since=NOON + HOUR).unknown == 0


def test_the_window_is_on_the_source_time_and_leaves_out_its_end(store):
    for hours in (-1, 0, 1):
        decide(store, 10 + hours, source=NOON + hours * HOUR)
    assert figures(store.audits.decision_lag(since=NOON, until=NOON + HOUR)) == (1, 10, 10, 10, 0)
    with pytest.raises(InvalidInput, match="since is naive"):
        store.audits.decision_lag(since="2026-01-20")


def test_a_clock_that_runs_behind_gives_a_negative_lag(file_store):
    decide(file_store, -5)
    assert file_store.audits.decision_lag().max_ms == -5


def test_lag_over_time_has_every_bucket_of_the_window(file_store):
    def buckets(since, until):
        read = partial(lag_over_time, since=since, until=until, buckets=3)
        return [(it.start, it.count, it.max_ms) for it in file_store._database.read(read)]

    assert buckets(None, None) == []
    for lag_ms, hours in [(1, 0), (2, 0.5), (3, 2), (4, 3)]:
        decide(file_store, lag_ms, source=NOON + hours * HOUR)
    first_two = [(NOON, 2, 2), (NOON + HOUR, 0, None)]
    assert buckets(NOON, NOON + 3 * HOUR) == [*first_two, (NOON + 2 * HOUR, 1, 3)]
    assert buckets(None, None) == [*first_two, (NOON + 2 * HOUR, 2, 4)]
