"""A laptop on an earlier release keeps working with this release's server and export reader."""

import json

import pytest

from lucky_schema.catalog import TABLES
from lucky_sync.inbound import pull
from lucky_sync.remote import server as calls
from tests.release.make_format import FORMATS
from tests.release.test_formats import content
from tests.schema.test_new_table import with_remarks  # noqa: F401 (a fixture)
from tests.sync.records import add_run, audit, fill_every_table
from tests.sync.sides import assert_same, in_file

RELEASED_SCHEMA = 7
RELEASED = {name: rows for name, rows in content(FORMATS / "format-4.db").items() if name in TABLES}


@pytest.fixture
def newer_server(with_remarks):  # noqa: F811
    """It has a table and two columns that no client knows."""
    with_remarks.sql(
        """alter table "WorkflowInvocation" add mood text;
        alter table "Message" add weight integer not null default 1"""
    )
    yield with_remarks
    with_remarks.sql(
        'alter table "WorkflowInvocation" drop mood; alter table "Message" drop weight'
    )


def test_a_client_syncs_with_a_server_that_has_more_tables_and_columns(newer_server, mine, theirs):
    fill_every_table(mine.store)
    assert mine.sync().complete
    newer_server.sql(
        """insert into "Remark" values ('r', 'wfi_1', 'Hello');
        alter table "WorkflowInvocation" disable trigger lucky_guard;
        update "WorkflowInvocation" set mood = 'calm';
        alter table "WorkflowInvocation" enable trigger lucky_guard"""
    )
    mine.store.update_workflow_invocation("wfi_1", status="completed")
    assert mine.sync().complete
    assert newer_server.sql('select distinct mood from "WorkflowInvocation"') == [("calm",)]
    assert_same(mine, newer_server)
    assert theirs.pull().skipped == 0
    assert mine.verify().matches
    assert theirs.verify().matches


def test_the_server_answers_the_releases_requests_as_the_releases_server_did(server, accounts):
    """A recording of version 0.1 that pushes every table, updates, verifies and pulls."""
    [(instance,)] = server.sql("select instance::text from lucky_private.server")

    def comparable(reply, keys):
        """Without owners and positions, which differ between servers."""
        kept = {key: reply[key] for key in keys - {"user", "instance", "schema", "xid", "horizon"}}
        if isinstance(kept.get("rows"), list):
            kept["rows"] = [[row[1], *row[3:]] for row in kept["rows"]]
        return kept

    for line in (FORMATS / "sync-0.1.jsonl").read_text(encoding="utf-8").splitlines():
        function, request, recorded = json.loads(line).values()
        body = {"request": json.dumps(request | {"instance": instance})}
        done = server.request(
            "POST", f"/rest/v1/rpc/{function}", token=accounts[0].token, json=body
        )
        reply = json.loads(done.raise_for_status().json())
        assert reply.keys() >= recorded.keys()
        assert comparable(reply, recorded.keys()) == comparable(recorded, recorded.keys())


def test_the_server_needs_no_column_that_the_release_does_not_send(server):
    required = server.sql(
        """select table_name, name from lucky_private.columns
        where schema_name = 'public' and is_required and default_value is null"""
    )
    assert [(t, name) for t, name in required if t in RELEASED and name not in RELEASED[t][0]] == []


@pytest.mark.parametrize("only", [{"run_id": "r1"}, {"workflow_id": "qa"}])
def test_a_filtered_pull_without_paths_brings_the_same_rows(
    mine, theirs, laptop, accounts, monkeypatch, only
):
    """The release sends no paths, and relies on the server's own list of what belongs to what."""
    fill_every_table(theirs.store)
    add_run(theirs.store, "r2", workflow_id="other")
    audit(theirs.store, "of_run", "i_r1_0")
    theirs.sync()
    mine.pull(**only)
    monkeypatch.setattr(pull, "_path", lambda table, scope: None)
    monkeypatch.setattr(calls, "SCHEMA", RELEASED_SCHEMA)
    older = laptop(accounts[0].settings())
    older.pull(**only)
    tables = [TABLES[name] for name in RELEASED]
    assert ("task_audits", "of_run") in in_file(older.path, tables)
    assert in_file(older.path, tables) == in_file(mine.path, tables)


def test_an_upgraded_file_pulls_again_what_its_old_format_could_not_hold(mine, theirs, monkeypatch):
    theirs.store.feedback.create(content="Of a table that the old format lacks.")
    theirs.store.ensure_workflow_exists("qa")
    theirs.sync()
    with monkeypatch.context() as old:
        old.setattr(pull, "FORMAT", pull.FORMAT - 1)
        old.setattr(pull.outbox, "TEAM_TABLES", [TABLES["Workflow"]])
        assert mine.pull().added == 1
    assert mine.pull().added == 1


def test_an_export_from_the_release_imports_whole(file_store):
    export = FORMATS / "export-1.jsonl"
    rows = json.loads(export.read_text(encoding="utf-8").splitlines()[-1])["rows"]
    assert file_store.files.import_jsonl(export).added == rows
    now = content(file_store.path)
    for name, released in RELEASED.items():
        assert [{column: row[column] for column in released[0]} for row in now[name]] == released
