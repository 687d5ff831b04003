"""The one status of the CLI and the UI, and the advice for rows that are set aside."""

import subprocess

import pytest

from lucky_local import Offline
from lucky_sync import status
from lucky_sync.local import outbox
from lucky_sync.outbound import missing_parents, push
from tests.proxy import answer
from tests.samples import add_invocation, add_version


def label(laptop):
    return laptop.store.sync_status().label


def test_rows_kept_local_are_not_called_synced(command, mine):
    mine.store.privacy.keep_local("secret")
    add_version(mine.store, "v2")
    mine.sync()
    assert label(mine) == "Synced"
    add_version(mine.store, "v1", "secret")
    assert label(mine) == "4 kept local"
    mine.sync()
    found = mine.store.sync_status()
    assert found.label == "4 kept local"
    assert f"{found.label}. {found.summary}" in command("status", "--db", mine.path).out


@pytest.mark.parametrize("failing", ["sync", "pull"])
@pytest.mark.parametrize("succeeding", ["sync", "pull", "verify"])
def test_a_failure_is_shown_until_any_later_success(mine, proxy, failing, succeeding):
    mine.pull()
    assert mine.store.sync_status().last_pull
    assert label(mine) == "Synced"
    proxy.on("lucky_hello", answer(503, headers={"retry-after": "60"}))
    with pytest.raises(Offline):
        getattr(mine, failing)()
    assert label(mine) == "Offline"
    getattr(mine, succeeding)()
    assert (label(mine), mine.store.sync_status().problem) == ("Synced", None)


def test_the_label_stops_counting_and_the_status_does_not(mine, monkeypatch):
    mine.sync()
    add_version(mine.store)
    monkeypatch.setattr(status, "MAX_COUNT", 1)
    assert (label(mine), mine.store.sync_status().pending) == ("1+ pending", 4)


def test_a_set_aside_row_that_has_changed_is_pending_everywhere(mine, theirs):
    for laptop, question in ((theirs, "a"), (mine, "b")):
        add_invocation(laptop.store, "wfi_1", add_version(laptop.store), workflow_input=question)
        laptop.sync()
    assert (label(mine), len(mine.store.conflicts.list())) == ("1 set aside", 1)
    mine.store.update_workflow_invocation("wfi_1", feedback="later")
    assert (label(mine), mine.store.conflicts.list()) == ("1 pending", [])


def set_aside(store, row_id, reason):
    key = ("WorkflowInvocation", row_id)
    store._database.write(lambda db: outbox.unqueue(db, key))
    store._database.write(lambda db: outbox.hold(db, key, outbox.Hold("refused", reason)))
    [row] = store.conflicts.list()
    return row


@pytest.mark.parametrize(
    ("reason", "actions"),
    [
        ("Someone else has a different row with this ID.", "keep-local delete"),
        ("Its invocation 'firewall' belongs to someone else.", "keep-local"),
        (
            "Your copy on the server has changed since this file last sent it.",
            "keep-mine keep-theirs",
        ),
        ("The server's copy was edited there, not pushed.", "keep-mine keep-theirs"),
        (
            "The server's copy has finished, has run or is append-only, so…",
            "keep-theirs keep-local",
        ),
        ("The server could not take it: HTTP 413", "keep-local retry"),
        (push.BLOCKED, "keep-local retry"),
        (missing_parents.REASON, "retry"),
        ('new row violates check constraint "theirs"', "retry keep-local"),
    ],
)
def test_each_kind_of_row_has_its_commands(file_store, reason, actions):
    commands = set_aside(file_store, "wfi_1", reason).commands
    assert [it.replace("conflicts ", "").split()[1] for it in commands] == actions.split()


@pytest.mark.posix_only("pastes it into bash")
@pytest.mark.parametrize("row_id", ["it's $(two words); é", "--help", "tab\there"])
def test_a_command_can_be_pasted_into_a_shell(command, file_store, monkeypatch, row_id):
    set_aside(file_store, row_id, push.BLOCKED)
    monkeypatch.setenv("LUCKY_DB", "another.db")
    printed = command("conflicts", "--db", file_store.path).out
    line = next(line for line in printed.splitlines() if "lucky conflicts keep-local" in line)
    script = f'lucky() {{ printf "%s\\0" "$@"; }}; {line}'
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]
    command(*words)
    assert [row.id for row in file_store.conflicts.list(kept_local=True)] == [row_id]
