"""What the commands do, called from a program, on both stores."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import lucky_local
from lucky_local import Conflict, InvalidInput, NotFound, PrivacyRules, StorageError
from tests.audits.samples import old_database
from tests.otel.spans import document, otlp_span, save
from tests.samples import add_invocation, add_version


def test_a_backup_opens_with_the_same_rows(store, tmp_path):
    add_version(store)
    invocation = add_invocation(store)
    copy = store.backup("copy.db")
    assert copy == tmp_path.resolve() / "copy.db"
    with lucky_local.open(copy) as restored:
        assert restored.path == copy
        assert restored.list_invocations() == [invocation]
    with pytest.raises(Conflict, match="replace=True"):
        store.backup(copy)
    assert store.backup(copy, replace=True) == copy


def test_a_backup_that_cannot_be_written_is_a_storage_error(file_store):
    with pytest.raises(StorageError, match="Cannot write"):
        file_store.backup("x" * 300)


def test_a_dry_run_counts_what_delete_then_removes(store):
    add_version(store)
    add_invocation(store)
    planned = store.delete("wfi_1", dry_run=True)
    assert planned.deleted == {"WorkflowInvocation": 1, "NodeInvocation": 1, "Message": 1}
    assert planned.rows == 3
    assert len(store.list_invocations()) == 1
    assert store.delete("wfi_1", kind="invocation") == planned
    assert store.list_invocations() == []
    with pytest.raises(NotFound):
        store.delete("wfi_1")


def test_bad_arguments_are_named(store):
    for field, call in {
        "id": lambda: store.delete(None),
        "kind": lambda: store.delete("v1", kind="dataset"),
        "older_than": lambda: store.prune(30),
        "enabled": lambda: store.privacy.set_builtin("off"),
        "pattern": lambda: store.privacy.redact("("),
    }.items():
        with pytest.raises(InvalidInput) as refused:
            call()
        assert refused.value.field == field


def test_what_needs_committed_rows_is_refused_in_a_transaction(store):
    add_version(store)
    with store.transaction():
        for call in (lambda: store.backup("copy.db"), lambda: store.delete("v1")):
            with pytest.raises(StorageError, match="after the transaction"):
                call()
    assert store.workflow_version_exists("v1")
    assert not Path("copy.db").exists()


def test_privacy_rules_decide_what_a_sync_would_send(store):
    store.ensure_workflow_exists("private")
    store.ensure_workflow_exists("qa", "For ACME-42")
    store.privacy.keep_local("private")
    store.privacy.redact(r"ACME-\d+")
    assert store.privacy.set_builtin(False) == PrivacyRules(("private",), (r"ACME-\d+",), False)
    preview = store.sync_preview()
    assert (preview.tables, preview.kept_local) == ({"Workflow": 1}, 1)
    assert [each.excerpt for each in preview.redactions] == ["For [REDACTED]"]

    store.privacy.share("private")
    store.privacy.unredact(r"ACME-\d+")
    assert store.privacy.rules() == PrivacyRules((), (), False)
    preview = store.sync_preview()
    assert (preview.tables, preview.redacted) == ({"Workflow": 2}, 0)


def test_traces_and_audits_are_imported_once(store, tmp_path):
    spans = save(tmp_path / "spans.json", json.dumps(document(otlp_span(1), otlp_span(2, 1))))
    first = store.files.import_traces(spans, workflow_id="agent")
    assert (first.spans, first.new_nodes, first.traces[0].workflow_id) == (2, 2, "agent")
    assert store.files.import_traces([spans]).new_nodes == 0

    old_database("old.db", {})
    assert [store.files.import_audits("old.db").added for _ in range(2)] == [1, 0]
    assert len(store.audits.list()) == 1


def test_doctor_diagnoses_a_file_that_cannot_be_opened():
    Path("notes.txt").write_text("some notes " * 100)
    finding = lucky_local.doctor("notes.txt")[0]
    assert (finding.check, finding.level) == ("file", "problem")
    assert lucky_local.doctor("absent.db")[0].level == "warning"
    assert not Path("absent.db").exists()


def test_a_conflict_is_listed_kept_local_and_retried(mine, theirs):
    for laptop, question in ((theirs, "a"), (mine, "b")):
        add_version(laptop.store)
        add_invocation(laptop.store, workflow_input=question)
        laptop.sync()
    conflicts = mine.store.conflicts
    [refused] = conflicts.list()
    assert (refused.id, refused.waiting) == ("wfi_1", 2)
    conflicts.keep_local("wfi_1")
    assert conflicts.list() == []
    assert [each.id for each in conflicts.list(kept_local=True)] == ["wfi_1"]
    assert conflicts.retry("wfi_1") == 1
    assert mine.sync().set_aside == 1


def test_pruned_rows_come_back_with_a_pull_of_several_workflows(mine):
    for name in ("a", "b"):
        add_version(mine.store, f"v_{name}", name)
        add_invocation(mine.store, f"wfi_{name}", f"v_{name}")
    calls = []
    sent = mine.sync(progress=lambda *call: calls.append(call)).sent
    assert calls[-1] == ("Sending", sent, sent)
    with mine.settings():
        assert mine.store.prune(timedelta(0)).messages == 2
    assert mine.pull(workflow_id=[]).added == 0
    assert mine.pull(workflow_id=("a", "b")).added == 4
