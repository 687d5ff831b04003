import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from lucky_local import InvalidInput, LuckyWarning, NotFound, PersistenceError
from tests.audits.samples import NOON, TO_V21, V20, old_database

SECOND = timedelta(seconds=1)


@pytest.fixture
def bring(file_store):
    return file_store.files.import_audits


@pytest.fixture
def _far_from_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XST-9")
        time.tzset()
        yield
    time.tzset()


def test_v20_rows_get_their_lag_from_the_payload_or_are_unknown(file_store, bring):
    timed = {"source_event_ts": "2026-01-20 12:00:00", "supervisor_processed_at": 1768910402}
    report = bring(old_database("old.db", {"payload": timed}, {}, {"event_type": "NOTE"}))
    assert (report.layout, report.rows, report.added, report.notes) == ("v20", 3, 3, {})
    first, second, _ = file_store.audits.list("t")
    assert (first.payload, first.source_event_ts, second.source_event_ts) == (timed, NOON, None)
    lag = file_store.audits.decision_lag()
    assert (lag.count, lag.p50_ms, lag.unknown) == (1, 2000, 1)


def test_v21_columns_are_taken_and_the_payload_fills_their_gaps(file_store, bring):
    payload = {"supervisor_processed_at": "2026-01-20T12:00:01Z"}
    report = bring(
        old_database(
            "old.db",
            {"source_event_ts": "2026-01-20 12:00:00", "payload": payload},
            {"source_event_ts": "last week"},
            {"source_event_ts": "2026-01-20 12:00:00", "event_type": "NOTE"},
            script=f"{V20} {TO_V21} ALTER TABLE task_audits ADD repo_id;",
        )
    )
    times = [(a.source_event_ts, a.supervisor_processed_at) for a in file_store.audits.list("t")]
    assert times == [(NOON, NOON + SECOND), (None, None), (None, None)]
    assert (report.layout, report.ignored_columns) == ("v21", ["repo_id"])
    assert list(report.notes.values()) == [1, 1]


@pytest.mark.posix_only("uses tzset")
@pytest.mark.usefixtures("_far_from_utc")
def test_every_spelling_of_a_time_gives_the_same_instant(file_store, bring):
    spellings = [
        "2026-01-20 12:00:00",
        "2026-01-20T12:00",
        "2026-01-20T12:00:00.000Z",
        " 2026-01-20t12:00:00z\n",
        "2026-01-20T12:00:00.000000000+00:00",
        "2026-01-20T12:00:00+00:00Z",
        "2026-01-20 20:00:00+08",
        "2026-01-20 07:00:00 -0500",
        "2026-01-20 12:00:00 UTC",
        "2026-01-20 12:00:00,000",
        "20260120T120000Z",
        b"2026-01-20 12:00:00",
        1768910400,
        1768910400000,
        1768910400000000,
        1768910400000000000,
        2461061.0,
    ]
    rows = [{"created_at": it, "source_event_ts": it} for it in spellings]
    bring(old_database("old.db", *rows, script=V20 + TO_V21))
    times = [(audit.created_at, audit.source_event_ts) for audit in file_store.audits.list("t")]
    assert times == [(NOON, NOON)] * len(spellings)


def test_odd_payloads_levels_and_ids_lose_nothing(file_store, bring):
    payloads = [None, "", "null", "[0]", "{'a': 1}", b'\xef\xbb\xbf{"a": "\xc3\xa9"}', b"\xff"]
    rows = [{"payload": it} for it in [*payloads, '{"a": NaN}']]
    rows += [{"level": "WARNING"}, {"level": None, "created_at": None, "task_id": 7}]
    with pytest.warns(LuckyWarning, match="NaN"):
        report = bring(old_database("old.db", *rows, script=V20.replace("task_id TEXT", "task_id")))
    *odd, warning = file_store.audits.list("t")
    assert [a.payload for a in odd] == [
        {},
        {},
        {},
        [0],
        "{'a': 1}",
        {"a": "é"},
        r"\xff",
        {"a": "NaN"},
    ]
    (undated,) = file_store.audits.list("7")
    assert (warning.level, undated.level, undated.created_at) == ("warn", "info", NOON)
    assert list(report.notes.values()) == [2, 1]


def test_a_source_that_was_copied_grown_or_migrated_adds_only_its_new_rows(file_store, bring):
    assert bring(old_database("old.db", {}, {})).added == 2
    assert bring("old.db").added == 0
    copy = shutil.copy("old.db", "moved #1%3F.db")
    backfill = "UPDATE task_audits SET source_event_ts = '2026-01-20 11:00:00';"
    report = bring(old_database(copy, {}, script=TO_V21 + backfill))
    assert (report.added, report.unchanged, len(file_store.audits.list())) == (1, 2, 3)


def test_an_imported_rows_id_never_changes(file_store, bring):
    """Files and servers hold these IDs, so another derivation would import everything again."""
    bring(old_database("old.db", {}))
    assert file_store.audits.list()[0].audit_id == "019bdb46-aa00-88ca-8f71-96546362389f"


def test_two_databases_with_the_same_integer_ids_do_not_collide(file_store, bring):
    differences = [{}, {"task_id": "u"}, {"payload": {"n": 1}}, {"created_at": "2026-01-21"}]
    for row in differences:
        assert bring(old_database("old.db", row)).added == 1
        Path("old.db").unlink()
    assert len(file_store.audits.list()) == 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"created_at": "01/02/2026"}, "created_at must be .* '01/02/2026'"),
        ({"created_at": 20260120}, "created_at must be"),
        ({"created_at": "2026-01-20 12:00:00 CST"}, "created_at must be"),
        ({"created_at": None, "payload": None}, "created_at is empty"),
        ({"task_id": None}, "task_id is required"),
        ({"level": "loud"}, "level must be"),
        ({"payload": "[" * 100_000}, "payload is nested"),
        ({"payload": "x" * 17_000_000}, "payload takes the row"),
    ],
)
def test_one_bad_row_is_named_and_nothing_is_imported(file_store, bring, row, message):
    with pytest.raises(InvalidInput, match=f"old.db, audit_id 2: {message}"):
        bring(old_database("old.db", {}, row))
    assert file_store.audits.list() == []


def test_the_source_is_left_as_it_was_and_its_log_is_read(bring):
    old_database("live.db", script=f"PRAGMA journal_mode = WAL; {V20}")
    with closing(sqlite3.connect("live.db")) as writer:
        writer.execute("SELECT * FROM task_audits").fetchall()
        old_database("live.db", {})
        before = {end: Path(f"live.db{end}").read_bytes() for end in ("", "-wal")}
    for end, content in before.items():
        Path(f"crashed.db{end}").write_bytes(content)
    assert before["-wal"]
    assert bring("crashed.db").added == 1
    assert {end: Path(f"crashed.db{end}").read_bytes() for end in before} == before


def test_a_file_of_another_kind_is_named(bring):
    Path("notes.txt").write_text("These are notes, not a database.")
    old_database("other.db", script="CREATE TABLE tasks (id)")
    old_database("alike.db", script="CREATE TABLE task_audits (audit_id, task_id, verdict)")
    whole = Path(old_database("whole.db", *[{}] * 500)).read_bytes()
    Path("cut.db").write_bytes(whole[: len(whole) // 2])
    for name, message in {
        "notes.txt": "not a SQLite database",
        "other.db": "no table task_audits",
        "alike.db": "has no level, event_type, payload, created_at",
        "lab.db": "is a lucky-local store",
        "cut.db": "Cannot read cut.db",
    }.items():
        with pytest.raises(PersistenceError, match=message):
            bring(name)
    with pytest.raises(NotFound):
        bring("absent.db")
    assert not Path("absent.db").exists()
