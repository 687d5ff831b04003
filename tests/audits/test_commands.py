import json
import runpy
from pathlib import Path

import lucky_local
from tests.audits.samples import NOON, allow, decide, old_database

DB = ("--db", "lab.db")
EXAMPLE = Path(__file__).parents[2] / "examples" / "budget_policy.py"


def test_list_shows_a_trail_and_keeps_its_text_from_the_terminal(file_store, lucky):
    decision = allow(decision_type="block", reason="costly\x1b[2J\nindeed")
    audit = file_store.audits.write_decision(task_id="a", decision=decision, source_event_ts=NOON)
    file_store.audits.write_audit_event(task_id="a", event_type="NOTE", payload=[1])
    decide(file_store, 1)
    _, first, second = lucky("audits", "list", "a", *DB).stdout.splitlines()
    assert "SUPERVISOR_BLOCKED" in first
    assert first.endswith(r"costly\x1b[2J indeed")
    assert second.endswith("[1]")
    (found,) = json.loads(lucky("audits", "list", "--level", "warn", "--json", *DB).stdout)
    assert (found["audit_id"], found["payload"]) == (audit.audit_id, audit.payload)


def test_list_says_when_it_leaves_audits_out(file_store, lucky):
    with file_store.transaction():
        for _ in range(21):
            decide(file_store, 1)
    done = lucky("audits", "list", "--json", *DB)
    assert len(json.loads(done.stdout)) == 20
    assert "--limit" in done.stderr


def test_lag_prints_a_table_or_json_for_a_window(file_store, lucky):
    decide(file_store, 1500)
    figures = {"count": 1, "p50_ms": 1500, "p95_ms": 1500, "max_ms": 1500, "unknown": 0}
    printed = lucky("audits", "lag", "--since", "2026-01-20T12:00Z", "--json", *DB).stdout
    assert json.loads(printed) == {**figures, "by_event_type": {"SUPERVISOR_ALLOWED": figures}}
    last_line = lucky("audits", "lag", *DB).stdout.splitlines()[-1]
    assert last_line.split() == ["All", "1", *["1,500.000"] * 3, "0"]
    assert "No decisions" in lucky("audits", "lag", "--until", "2026-01-20T12:00Z", *DB).stdout
    assert "Swap" in lucky("audits", "lag", "--since", "1h", "--until", "2h", *DB, code=2).stderr


def test_import_reports_what_it_added(lucky):
    old_database("old.db", {}, {"payload": "plain words"})
    printed = lucky("audits", "import", "old.db", *DB).stdout
    assert "2 added, 0 already here" in printed
    assert "In 1 row, payload was not JSON" in printed
    assert json.loads(lucky("audits", "import", "old.db", "--json", *DB).stdout) == {
        "layout": "v20",
        "rows": 2,
        "added": 0,
        "unchanged": 2,
        "ignored_columns": [],
        "notes": {"payload was not JSON, and is kept as a JSON string": 1},
    }


def test_neither_reading_nor_a_refused_import_creates_a_store(lucky):
    old_database("old.db", {"created_at": "never"})
    assert "audit_id 1" in lucky("audits", "import", "old.db", *DB, code=1).stderr
    lucky("audits", "list", *DB, code=1)
    lucky("audits", "lag", *DB, code=1)
    assert not Path("lab.db").exists()


def test_the_example_blocks_the_costly_task_once(capsys):
    for _ in range(2):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("wfi_report: block") == printed.count("wfi_question: allow") == 1
    assert "0 decided now, 2 in all" in printed
    with lucky_local.open() as store:
        assert store.load_workflow_invocation("wfi_report").status == "failed"
