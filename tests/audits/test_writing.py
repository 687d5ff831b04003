from datetime import UTC, datetime, timedelta

import pytest

from lucky_local import Conflict, InvalidInput, NotFound
from lucky_local.supervisor import Action, Decision, Finding, SupervisorEvent
from tests.audits.samples import NOON, allow, decide


@pytest.mark.parametrize(
    ("decision_type", "event_type", "level"),
    [
        ("allow", "SUPERVISOR_ALLOWED", "info"),
        ("pause", "SUPERVISOR_PAUSED", "warn"),
        ("block", "SUPERVISOR_BLOCKED", "warn"),
        ("retry", "SUPERVISOR_RETRY_RECOMMENDED", "info"),
        ("require_review", "SUPERVISOR_DECISION", "warn"),
    ],
)
def test_a_decision_maps_to_its_event_type_and_level(file_store, decision_type, event_type, level):
    audit = decide(file_store, 1, decision_type)
    assert (audit.event_type, audit.level) == (event_type, level)
    assert file_store.audits.decision_lag().by_event_type[event_type].count == 1


def test_the_payload_holds_the_whole_decision_and_the_columns_repeat_its_times(store):
    finding, action = Finding("risk", "high", "costly", {"usd": 9}), Action("stop", "t", {"n": 0})
    decision = Decision("d1", "block", "over budget", [finding], [action], NOON)
    before = datetime.now(UTC)
    audit = store.audits.write_decision(
        task_id="t", decision=decision, source_event_ts="2026-01-20T13:00:00+02:00"
    )
    assert audit == store.audits.load(audit.audit_id)
    assert audit.source_event_ts == NOON - timedelta(hours=1)
    assert before <= audit.supervisor_processed_at <= datetime.now(UTC)
    processed = audit.payload.pop("supervisor_processed_at")
    assert datetime.fromisoformat(processed) == audit.supervisor_processed_at
    assert audit.payload == {
        "decision_id": "d1",
        "decision_type": "block",
        "reason": "over budget",
        "findings": [
            {
                "category": "risk",
                "severity": "high",
                "description": "costly",
                "evidence": {"usd": 9},
            }
        ],
        "actions": [{"action_type": "stop", "target": "t", "params": {"n": 0}}],
        "timestamp": "2026-01-20T12:00:00.000000Z",
        "source_event_ts": "2026-01-20T11:00:00.000000Z",
    }


def test_a_decision_written_again_returns_the_first_row_and_a_changed_one_conflicts(store):
    def write(reason):
        decision = allow(decision_id="d1", reason=reason, timestamp=NOON)
        return store.audits.write_decision(task_id="t", decision=decision, source_event_ts=NOON)

    assert [write("fine")] == [write("fine")] == store.audits.list()
    with pytest.raises(Conflict, match="payload"):
        write("changed")


def test_both_writes_join_the_callers_transaction(store):
    def write_and_fail():
        with store.transaction():
            decide(store, 1)
            store.audits.write_audit_event(task_id="t", event_type="NOTE")
            assert len(store.audits.list("t")) == 2
            raise KeyError

    with pytest.raises(KeyError):
        write_and_fail()
    assert store.audits.list() == []


def test_a_custom_event_keeps_times_in_its_payload_alone(store):
    mine = {"n": 1}
    audit = store.audits.write_audit_event(
        task_id="t", event_type="NOTE", payload=mine, source_event_ts=NOON
    )
    assert audit == store.audits.load(audit.audit_id)
    assert (audit.level, audit.source_event_ts, audit.supervisor_processed_at) == (
        "info",
        None,
        None,
    )
    assert audit.payload == {"n": 1, "source_event_ts": "2026-01-20T12:00:00.000000Z"}
    assert mine == {"n": 1}


@pytest.mark.parametrize("payload", [0, "", [], False, {"source_event_ts": "mine to spell"}])
def test_a_custom_payload_is_any_json(file_store, payload):
    file_store.audits.write_audit_event(task_id="t", event_type="NOTE", payload=payload)
    assert repr(file_store.audits.list()[0].payload) == repr(payload)


def test_an_errors_times_are_optional(store):
    bare = store.audits.write_audit_event(task_id="t", event_type="SUPERVISOR_ERROR")
    assert (bare.level, bare.payload, bare.supervisor_processed_at) == ("error", {}, None)
    timed = store.audits.write_audit_event(
        task_id="t", event_type="SUPERVISOR_ERROR", source_event_ts=NOON
    )
    assert timed.supervisor_processed_at > timed.source_event_ts == NOON


def test_the_columns_are_filled_from_a_payload_that_has_the_times(store):
    payload = {
        "source_event_ts": "2026-01-20T12:00Z",
        "supervisor_processed_at": "2026-01-20T12:01Z",
    }
    audit = store.audits.write_audit_event(
        task_id="t", event_type="SUPERVISOR_PAUSED", payload=payload
    )
    assert (audit.level, audit.payload, audit.source_event_ts) == ("warn", payload, NOON)
    assert audit.supervisor_processed_at == NOON + timedelta(minutes=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"source_event_ts": None}, "source_event_ts is required"),
        ({"source_event_ts": "2026-01-20T12:00:00"}, "naive"),
        ({"payload": {"source_event_ts": "2026-01-20T12:00:01Z"}}, "the payload says"),
        ({"payload": [1]}, "payload must be a JSON object"),
        ({"payload": None}, "payload is required"),
        ({"level": "fatal"}, "one of info, warn, error"),
        ({"task_id": None}, "task_id is required"),
    ],
)
def test_a_bad_audit_is_refused(file_store, given, message):
    good = {"task_id": "t", "event_type": "SUPERVISOR_ALLOWED", "source_event_ts": NOON}
    with pytest.raises(InvalidInput, match=message):
        file_store.audits.write_audit_event(**good | given)
    assert file_store.audits.list() == []


def test_a_decision_needs_its_events_time_and_its_own_class(file_store):
    with pytest.raises(InvalidInput, match="source_event_ts"):
        file_store.audits.write_decision(task_id="t", decision=allow(), source_event_ts=None)
    with pytest.raises(InvalidInput, match="decision must be"):
        file_store.audits.write_decision(task_id="t", decision={}, source_event_ts=NOON)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: allow(decision_type="deny"), "one of allow, pause, block, retry, require_review"),
        (lambda: Decision(decision_type="allow"), "reason is required"),
        (lambda: allow(findings=[{}]), r"list of Finding, also at \[0\]"),
        (lambda: allow(actions=Action("stop", "t")), "list of Action"),
        (lambda: Finding("worry", "low", "x"), "one of risk, conflict, redline, constraint"),
        (lambda: SupervisorEvent("e", "mail", "t", "X"), "one of eventbus, polling"),
        (lambda: SupervisorEvent(event_type="X"), "task_id is required"),
        (lambda: SupervisorEvent(task_id="t", event_type="X", ts="2026-01-20"), "ts is naive"),
    ],
)
def test_events_and_decisions_are_checked_where_they_are_made(make, message):
    with pytest.raises(InvalidInput, match=message):
        make()


def test_a_trail_reads_oldest_first_and_all_audits_newest_first(store):
    for minute, task_id, level in [(2, "a", "warn"), (0, "a", "info"), (1, "b", "info")]:
        at = NOON + timedelta(minutes=minute)
        store.audits.write_audit_event(
            task_id=task_id, event_type=f"E{minute}", level=level, created_at=at
        )

    def listed(*args, **filters):
        return [audit.event_type for audit in store.audits.list(*args, **filters)]

    assert listed("a") == ["E0", "E2"]
    assert listed() == ["E2", "E1", "E0"]
    assert listed(limit=1, offset=1) == listed(event_type="E1") == ["E1"]
    assert listed(level="warn") == ["E2"]
    assert listed(since=NOON, until=NOON + timedelta(minutes=1)) == ["E0"]
    with pytest.raises(NotFound, match="Audit 'x'"):
        store.audits.load("x")
