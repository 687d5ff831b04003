"""Upgrading a file and a server that version 0.1 has used, with a laptop left behind."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from lucky_local import IncompatibleFile, SyncPaused
from lucky_schema.migrate import FORMAT, SUPABASE_MIGRATIONS
from lucky_sync.inbound import pull
from lucky_sync.remote import setup
from tests.release.make_used import LEAKED, USED
from tests.release.test_older_clients import RELEASED_SCHEMA
from tests.samples import add_invocation, add_version
from tests.supabase_server import SupabaseServer
from tests.sync.sides import assert_same, ids, on_server, shell


@pytest.fixture
def released_server(monkeypatch):
    with SupabaseServer(schema=False) as server:
        with monkeypatch.context() as released:
            released.setattr(setup, "SUPABASE_MIGRATIONS", SUPABASE_MIGRATIONS[:RELEASED_SCHEMA])
            setup.set_up(server.database_url)
        server.restart_api()
        yield server


def load_team(server, path):
    """Put the saved rows on the server and the saved file at `path`, under two new accounts."""
    accounts = server.sign_up(), server.sign_up()
    text = (USED / "team.json").read_text(encoding="utf-8")
    shutil.copy(USED / "first.db", path)
    for saved_id, account in zip(json.loads(text)["users"], accounts, strict=True):
        text = text.replace(saved_id, account.id)
        shell(path, "update lucky_state set value = replace(value, ?, ?)", (saved_id, account.id))
    team = json.loads(text)
    with server.connect() as db:
        db.execute("set local session_replication_role = replica")
        db.execute("update lucky_private.server set instance = %s", (team["instance"],))
        for name, rows in team["rows"].items():
            source = f'jsonb_populate_recordset(null::"{name}", %s)'
            db.execute(f'insert into "{name}" select * from {source}', (rows,))
    return accounts, team["requests"]


def test_a_used_file_and_server_are_upgraded_and_a_laptop_stays_behind(
    released_server, laptop, tmp_path, command
):
    server = released_server
    (first, second), requests = load_team(server, tmp_path / "first.db")
    mine = laptop(first.settings(), "first")

    def backlog():
        status = mine.store.sync_status()
        return status.pending, status.set_aside, status.waiting, status.kept_local

    assert backlog() == (4, 1, 2, 4)
    with pytest.raises(SyncPaused, match="lucky remote setup"):
        mine.sync()
    assert backlog() == (4, 1, 2, 4)

    said = command("remote", "setup", "--database-url", server.database_url).out
    assert f"Applied {len(SUPABASE_MIGRATIONS) - RELEASED_SCHEMA} migrations." in said
    assert "add-member" not in said
    server.restart_api()

    for path, body, recorded in requests:  # of the laptop that stays on the release
        done = server.request("POST", path, token=second.token, json=body)
        reply = json.loads(done.raise_for_status().json())
        for name in recorded.keys() - {"schema", "xid"}:
            assert reply[name] == recorded[name]

    report = mine.sync(pull=True)
    assert (report.sent, report.server_lost) == (4, None)
    assert (report.pulled.added, report.pulled.updated) == (3, 1)
    assert backlog() == (0, 1, 2, 4)
    assert on_server(server)["WorkflowInvocation", "rescored"]["fitness"] == 0.5
    assert ids(server, "Workflow") == {"qa"}
    owners = mine.store.owners("WorkflowInvocation", ["unsent", "second_running", "left_behind"])
    assert list(owners.values()) == [first.email, second.email, second.email]

    [clash] = mine.store.conflicts.list()
    assert clash.commands[0].startswith("lucky conflicts keep-local clash ")
    mine.store.conflicts.keep_local("clash")
    assert mine.verify().matches

    with mine.settings():
        assert mine.store.scrub(LEAKED).on_server == 2
    assert LEAKED not in repr(on_server(server))
    assert mine.verify().matches


def test_the_releases_daemon_cannot_sync_a_file_that_was_upgraded_under_it(tmp_path, laptop):
    """Before each batch, the release saves its link if the file has another."""
    shutil.copy(USED / "first.db", tmp_path / "first.db")
    read = "select value from lucky_state where key = 'link'"
    with closing(sqlite3.connect(tmp_path / "first.db")) as daemon:
        [(link,)] = daemon.execute(read).fetchall()
        laptop({}, "first")
        assert json.loads(daemon.execute(read).fetchall()[0][0]) != json.loads(link)
        with pytest.raises(sqlite3.IntegrityError, match="Restart that daemon"):
            daemon.execute("insert or replace into lucky_state values ('link', ?)", (link,))


def test_sync_stops_once_a_newer_release_has_upgraded_the_file(mine, server):
    add_version(mine.store)
    shell(mine.path, f"pragma user_version = {FORMAT + 1}")
    with pytest.raises(IncompatibleFile, match="newer release"):
        mine.sync()
    assert on_server(server) == {}


def test_own_rows_that_the_release_pulled_gain_the_newer_columns(
    mine, server, laptop, accounts, monkeypatch
):
    add_version(mine.store)
    for name in ("untouched", "rescored"):
        add_invocation(mine.store, name, conversation_id="chat")
    mine.sync()
    other = laptop(accounts[0].settings())
    with monkeypatch.context() as released:
        released.setattr(pull, "FORMAT", FORMAT - 1)
        other.pull()
    with closing(sqlite3.connect(other.path)) as db:
        db.executescript(
            """insert into lucky_state values ('rules_off', 'true');
            update WorkflowInvocation set conversation_id = null;
            delete from lucky_state where key = 'rules_off';
            delete from lucky_outbox"""
        )
    other.store.update_workflow_invocation("rescored", fitness=0.5)
    report = other.sync(pull=True)
    assert (report.complete, report.pulled.updated) == (True, 2)
    assert other.store.load_workflow_invocation("rescored").conversation_id == "chat"
    assert_same(other, server)
