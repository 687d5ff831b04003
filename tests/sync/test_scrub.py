"""Removing a leaked secret from the file, the server and teammates' copies."""

import io
import json
import re
import sqlite3
import sys
from contextlib import closing
from urllib.parse import quote

import pytest

import lucky_local
from lucky_local import InvalidInput
from lucky_sync import operations
from lucky_sync.privacy.fingerprints import MARK
from lucky_sync.scrub import rows, run
from tests.proxy import drop
from tests.samples import add_invocation, add_version
from tests.sync.records import fill_every_table, say, start
from tests.sync.sides import assert_same, in_file, on_server, shell

CORE = "Zq7" + "wXv9Lm2" * 3
"""A part of SECRET that no escaping changes."""
SECRET = "pa/ss" + CORE + 'é"+'


def traces_in(path):
    """Which of the database's files hold the secret anywhere, free pages included."""
    files = path.parent.glob(f"{path.name}*")
    return [file.name for file in files if CORE.encode() in file.read_bytes()]


def server_has_it(server):
    return CORE in repr(on_server(server)) + repr(server.sql("table lucky_private.scrubs"))


def leak(store, name="wfi_1"):
    """Six rows: frozen, append-only and shared ones, with the secret spelled in several ways."""
    node = {"nodeId": f"call {SECRET}", "systemPrompt": f"Use {SECRET}."}
    add_version(store, dsl={"nodes": [node]})
    start(store, name, workflow_input={"z": 1e-7, SECRET: [SECRET * 2], MARK: 2}, feedback=SECRET)
    store.nodes.create_node_invocation_start(
        wf_invocation_id=name, node_id=node["nodeId"], files=[SECRET]
    )
    say(store, f"{name}_m1", json.dumps({"key": SECRET}), name, from_node_id=node["nodeId"])
    say(store, f"{name}_m2", f"{'.' * 1022}{SECRET} ?key={quote(SECRET, safe='')}", name)
    store.update_workflow_invocation(name, status="completed")


def as_the_release(monkeypatch):
    """A client that knows nothing of scrubs."""

    async def nothing(link):
        pass

    monkeypatch.setattr(operations, "catch_up", nothing)


def test_it_leaves_no_trace_in_the_file_and_changes_nothing_else(store):
    leak(store)
    store.feedback.create(feedback_id="near", content=SECRET[:-1][::-1] + SECRET[:6])
    assert store.scrub(SECRET, dry_run=True).in_file == 6
    assert store.load_workflow_invocation("wfi_1").feedback == SECRET

    report = store.scrub(f" {SECRET}\r\n")
    assert (report.in_file, report.unreached) == (6, [])
    invocation = store.load_workflow_invocation("wfi_1")
    assert list(invocation.workflow_input.items()) == [
        ("z", 1e-7),
        (MARK + "\ufffd", [MARK * 2]),
        (MARK, 2),
    ]
    payloads = [message.payload for message in store.messages.history("wfi_1")]
    assert payloads == [f'{{"key": "{MARK}"}}', f"{'.' * 1022}{MARK} ?key={MARK}"]
    assert store.find("near").row.content.endswith(SECRET[:6])
    assert CORE not in repr(report)
    assert not store.path or traces_in(store.path) == []
    assert store.scrub(SECRET).in_file == 0


def test_it_clears_free_pages_json_escapes_and_a_pattern_made_of_it(file_store):
    path = file_store.path
    file_store.privacy.redact(re.escape(SECRET))
    file_store.privacy.redact(f"other|{re.escape(SECRET)}")
    file_store.feedback.create(feedback_id="gone", content=(SECRET + " ") * 2000)
    file_store.evaluators.create(evaluator_id="e", name="judge")
    escaped = "".join(f"\\u{ord(character):04x}" for character in SECRET)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("pragma secure_delete = off")
        db.execute("delete from feedback")
        db.execute("update Evaluator set config = ?", (f'"{escaped}"',))
        db.execute("update Evaluator set name = ? || cast(x'ff' as text)", (SECRET,))
        events = json.dumps([json.dumps(SECRET)])
        db.execute("insert into lucky_pending_logs values (1, 't', 's', x'', ?, 0)", (events,))
    places = {it.table for it in file_store.scrub(SECRET).occurrences}
    assert places == {"Evaluator", "lucky_pending_logs", "privacy rules"}
    assert traces_in(path) == []
    found = shell(path, "select config, cast(name as blob) from Evaluator")
    assert found == [(f'"{MARK}"', MARK.encode() + b"\xff")]
    assert file_store.privacy.rules().patterns == (r"other|\[REDACTED\]",)


def test_an_id_is_renamed_unless_it_was_synced(mine, server):
    store = mine.store
    add_version(store)
    add_invocation(store, f"sent {SECRET}", feedback=SECRET)
    mine.sync()
    store.privacy.keep_local(f"wf {SECRET}")
    add_version(store, f"v {SECRET}", f"wf {SECRET}")
    add_invocation(store, f"i {SECRET}", f"v {SECRET}")
    with mine.settings():
        report = store.scrub(SECRET)
    assert {(it.where, it.reason) for it in report.unreached} == {
        ("file", rows.IN_SYNCED_ID),
        ("server", rows.IN_SYNCED_ID),
    }
    assert f"sent {MARK}" in {it.id for it in report.unreached}
    assert store.load_workflow_invocation(f"sent {SECRET}").feedback == MARK
    assert store.load_workflow_invocation(f"i {MARK}").wf_version_id == f"v {MARK}"
    assert store.messages.history(f"i {MARK}")
    assert shell(mine.path, "pragma foreign_key_check") == []
    assert mine.sync().complete
    assert server.sql('select wf_id from "Workflow"') == [("qa",)]
    assert mine.verify().matches


def test_the_server_and_teammates_follow_and_never_get_the_secret_again(
    mine, theirs, server, proxy, monkeypatch
):
    monkeypatch.setattr(run, "ROWS_PER_REQUEST", 1)
    leak(mine.store)
    mine.sync()
    add_version(theirs.store, dsl=mine.store.load_workflow_config("v1"))  # a shared definition
    theirs.sync(pull=True)
    proxy.requests.clear()
    with mine.settings():
        before = on_server(server)
        assert mine.store.scrub(SECRET, dry_run=True).on_server == 6
        assert (on_server(server), server.sql("table lucky_private.scrubs")) == (before, [])
        report = mine.store.scrub(SECRET)
    assert (report.in_file, report.on_server, report.unreached) == (6, 6, [])
    assert not server_has_it(server)
    assert server.sql("select rows_changed, is_finished from lucky_private.scrubs") == [(6, True)]
    assert mine.verify().matches

    mine.store.update_workflow_invocation("wfi_1", fitness=1)
    assert mine.sync(pull=True).complete
    assert_same(mine, server)
    assert theirs.pull().skipped == 0
    assert traces_in(theirs.path) == traces_in(mine.path) == []
    [audit] = [row for (table, _), row in in_file(theirs.path).items() if table == "task_audits"]
    assert (audit["event_type"], audit["payload"]["on_server"]) == ("SECRET_SCRUBBED", 6)

    mine.store.feedback.create(content=f"Recorded again: {SECRET}")
    assert mine.sync().redacted == 1
    assert mine.verify().matches
    assert theirs.verify().matches
    assert not any(CORE.encode() in request.body for request in proxy.requests)


def test_a_member_reaches_only_their_own_rows_and_the_secret_key_anyones(
    mine, theirs, with_key, server
):
    leak(theirs.store)
    theirs.store.feedback.create(content=SECRET)
    theirs.sync()
    mine.pull()
    before = in_file(theirs.path)
    with mine.settings():
        report = mine.store.scrub(SECRET)
    assert (report.in_file, report.on_server, len(report.unreached)) == (7, 0, 7)
    assert "someone else's" in report.unreached[0].reason
    theirs.store.update_workflow_invocation("wfi_1", fitness=1)
    theirs.sync(pull=True)
    assert in_file(theirs.path)["Message", "wfi_1_m1"] == before["Message", "wfi_1_m1"]
    assert_same(theirs, server)
    mine.sync(pull=True)
    assert mine.verify().matches
    assert traces_in(mine.path) == []

    with with_key.settings():
        assert with_key.store.scrub(SECRET).on_server == 7
    assert theirs.verify(repair=True).matches
    assert not server_has_it(server)
    assert traces_in(theirs.path) == []


def test_a_teammate_who_pulls_during_the_scrub_keeps_no_trace(mine, theirs, proxy):
    mine.store.feedback.create(content=SECRET)
    mine.sync()
    theirs.pull()
    proxy.on("lucky_record_scrub", drop, after=1, times=None)
    with mine.settings():
        mine.store.scrub(SECRET)
    assert theirs.pull().updated == 1
    proxy.heal()
    mine.sync()
    theirs.pull()
    assert traces_in(theirs.path) == []


def test_following_a_teammates_scrub_names_no_local_row_to_the_server(mine, theirs, proxy):
    mine.store.privacy.keep_local(f"wf {SECRET}")
    mine.store.ensure_workflow_exists(f"wf {SECRET}")
    with theirs.settings():
        theirs.store.scrub(SECRET)
    mine.sync(pull=True)
    assert not any(CORE.encode() in request.body for request in proxy.requests)


def test_a_resend_does_not_claim_to_redact_what_the_server_keeps(mine, server, proxy, command):
    mine.store.feedback.create(content=f"The key is {CORE}.")
    mine.sync()
    mine.store.privacy.redact(CORE)
    proxy.requests.clear()
    with mine.settings():
        done = command("sync", "--resend")
    assert server_has_it(server)
    assert "0 redacted" in done.out
    assert "now redacted: 1. To remove a secret there, run `lucky scrub`." in done.err
    assert not any(CORE.encode() in request.body for request in proxy.requests)


def test_an_admin_without_a_file_scrubs_the_server(mine, server, lucky):
    mine.store.feedback.create(content=CORE)
    mine.sync()
    options = {"env": server.settings(), "input": CORE}
    assert "--db :memory:" in lucky("scrub", code=1, **options).stderr
    assert "1 on the server" in lucky("scrub", "--db", ":memory:", **options).stdout
    assert not server_has_it(server)
    assert mine.verify().matches
    assert traces_in(mine.path) == []


def test_it_reaches_rows_that_only_the_server_has(mine, my_other, server):
    leak(my_other.store)
    my_other.sync()
    with mine.settings():
        assert mine.store.scrub(SECRET).on_server == 6
    assert my_other.sync().complete
    assert traces_in(my_other.path) == []
    assert_same(my_other, server)


@pytest.mark.parametrize("release", [False, True], ids=["this release", "older release"])
def test_an_old_backup_does_not_bring_it_back(mine, server, laptop, tmp_path, monkeypatch, release):
    leak(mine.store)
    mine.sync()
    mine.store.backup(tmp_path / "restored.db")
    with mine.settings():
        mine.store.scrub(SECRET)
    if release:
        as_the_release(monkeypatch)
    old = laptop(mine.env, "restored")
    old.store.feedback.create(content=SECRET)
    old.store.update_workflow_invocation("wfi_1", extras={"key": SECRET})
    assert old.sync().complete
    server.sql('delete from "Message"')
    assert old.verify(repair=True).matches is not release
    assert old.sync(resend=True).complete
    assert len(server.sql('table "Message"')) == 2
    assert not server_has_it(server)
    assert release or traces_in(old.path) == []


def test_an_old_export_does_not_bring_it_back(file_store):
    leak(file_store)
    file_store.files.export_jsonl("old.jsonl")
    file_store.scrub(SECRET)
    assert file_store.files.import_jsonl("old.jsonl").updated == 0
    with lucky_local.open("new.db") as new:
        new.scrub(SECRET)
        assert new.files.import_jsonl("old.jsonl").added
        assert traces_in(new.path) == []


def test_a_server_restored_from_before_the_scrub_is_scrubbed_again(mine, server):
    mine.store.feedback.create(content=SECRET)
    mine.sync()
    with mine.settings():
        mine.store.scrub(SECRET)
    server.sql("delete from lucky_private.scrubs")
    with server.connect() as db:
        db.execute("set local session_replication_role = replica")
        db.execute("update feedback set content = %s", (SECRET,))
    assert mine.sync().complete
    assert_same(mine, server)


@pytest.mark.parametrize("function", ["lucky_hello", "lucky_scrub"])
def test_the_next_sync_finishes_a_scrub_that_lost_the_server(mine, server, proxy, function):
    leak(mine.store)
    mine.sync()
    proxy.on(function, drop, times=None)
    with mine.settings():
        [unreached] = mine.store.scrub(SECRET).unreached
    assert "The next sync will scrub the server" in unreached.reason
    assert (traces_in(mine.path), server_has_it(server)) == ([], True)
    proxy.heal()
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_scrub_that_the_server_keeps_refusing_does_not_stop_sync(mine, server, tamper, caplog):
    function = "function public.lucky_record_scrub"
    tamper(
        f"revoke execute on {function} from authenticated",
        f"grant execute on {function} to authenticated",
    )
    mine.store.feedback.create(content=SECRET)
    with mine.settings():
        assert "refused" in mine.store.scrub(SECRET).unreached[0].reason
    assert mine.sync().complete
    assert "unfinished" in caplog.text
    assert not server_has_it(server)


def test_verify_passes_where_a_pattern_had_redacted_more_than_the_secret(mine):
    mine.store.privacy.redact(r"token=pa\S+")
    add_version(mine.store)
    add_invocation(mine.store, workflow_input=f"with token={SECRET} and more")
    mine.sync()
    with mine.settings():
        mine.store.scrub(SECRET)
    mine.store.update_workflow_invocation("wfi_1", fitness=0)
    assert mine.sync(pull=True).complete
    assert mine.verify().matches


def test_a_scrub_cannot_break_choices_or_open_append_only_rows(mine, server, accounts):
    fill_every_table(mine.store)
    mine.sync()
    with mine.settings():
        mine.store.scrub("completed")
    mine.store.update_workflow_invocation("wfi_1", status="completed")
    assert mine.sync().complete
    assert mine.verify().matches
    edit = {"token": accounts[0].token, "json": {"payload": MARK}}
    assert not server.request("PATCH", "/rest/v1/Message?msg_id=eq.m1", **edit).is_success


def test_a_malformed_or_outside_request_records_no_scrub(server, accounts):
    [(instance,)] = server.sql("select instance::text from lucky_private.server")
    good = {"prefix": "a", "size": 8, "salt": "0" * 32, "digest": "0" * 64}
    outsider = server.sign_up(member=False)
    for account, given in [
        (outsider, [good]),
        *((accounts[0], bad) for bad in ([], None, [good | {"size": 0}], [good | {"prefix": ""}])),
    ]:
        request = {"instance": instance, "id": "0" * 32, "fingerprints": given, "finished": True}
        options = {"token": account.token, "json": {"request": json.dumps(request)}}
        assert not server.request("POST", "/rest/v1/rpc/lucky_record_scrub", **options).is_success
    assert server.sql("table lucky_private.scrubs") == []


def test_an_open_read_is_named_as_keeping_the_log(file_store, monkeypatch):
    monkeypatch.setattr(rows, "_READERS_WAIT_SECONDS", 0)
    leak(file_store)
    with closing(sqlite3.connect(file_store.path, isolation_level=None)) as reader:
        reader.execute("begin")
        reader.execute("select * from Workflow").fetchall()
        assert [it.table for it in file_store.scrub(SECRET).unreached] == ["write-ahead log"]
    assert file_store.scrub(SECRET).unreached == []
    assert traces_in(file_store.path) == []


@pytest.mark.parametrize("secret", ["", "sh0rt", "x" * 20_000, "REDACTED", CORE.encode()])
def test_a_bad_secret_is_refused_without_being_quoted(file_store, secret):
    with pytest.raises(InvalidInput, match="The secret must") as refusal:
        file_store.scrub(secret)
    assert not any(part in str(refusal.value) for part in ("sh0rt", "xxx", CORE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_reads_standard_input(command, file_store, monkeypatch, encoding):
    def scrub(*arguments, code=0):
        typed = io.BytesIO(f"{SECRET}\r\n".encode(encoding))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(typed))
        printed = command("scrub", *arguments, code=code)
        assert CORE not in printed.out + printed.err
        return printed

    leak(file_store)
    assert "standard input" in scrub(SECRET, code=1).err
    found = scrub("--dry-run", "--json").json
    assert (found["dry_run"], found["in_file"]) == (True, 6)
    assert found["occurrences"][-1]["fields"] == ["payload"]
    said = scrub().out
    assert "Scrubbed 6 rows in the file and 0 on the server." in said
    assert "Rotate the key" in said
    assert traces_in(file_store.path) == []
