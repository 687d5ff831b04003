"""Faults on the way up, put in front of the real server."""

import sqlite3
from contextlib import closing

import pytest

from lucky_local import Offline, SyncPaused
from lucky_sync.outbound import batch, push
from lucky_sync.remote import server as calls
from tests.proxy import Proxy, answer, drop, during, lose_reply, redirect
from tests.samples import add_invocation, add_version
from tests.sync.records import say, start
from tests.sync.sides import assert_same, ids, on_server, set_aside


@pytest.fixture(autouse=True)
def _invocation(mine, monkeypatch):
    monkeypatch.setattr(calls, "RETRY_WAIT_SECONDS", 0)
    add_version(mine.store)
    start(mine.store)


def fail_to_sync(mine, proxy, fault, path="lucky_push", error=Offline):
    proxy.on(path, fault, times=None)
    with pytest.raises(error) as raised:
        mine.sync()
    proxy.heal()
    return raised.value


def many_messages(mine, count, payload="hello"):
    with mine.store.transaction():
        for number in range(count):
            say(mine.store, f"m{number:03}", payload)


def test_a_lost_reply_leaves_one_copy(mine, server, proxy):
    say(mine.store, "m1")
    proxy.on("lucky_push", lose_reply)
    assert mine.sync().sent == 6
    assert_same(mine, server)


def test_a_change_after_lost_replies_is_no_conflict(mine, server, proxy):
    for feedback in ("a", "b"):
        fail_to_sync(mine, proxy, lose_reply)
        mine.store.update_workflow_invocation("wfi_1", feedback=feedback)
    assert mine.store.sync_status().pending == 5
    assert mine.sync().complete
    assert_same(mine, server)


@pytest.mark.parametrize("was_there", [False, True])
def test_a_late_request_does_not_undo_a_newer_one(mine, server, proxy, was_there):
    mine.store.update_workflow_invocation("wfi_1", feedback="kept")
    if was_there:
        mine.sync()
    mine.store.update_workflow_invocation("wfi_1", feedback="stale")
    fail_to_sync(mine, proxy, drop)
    late = proxy.calls("lucky_push")[-1]
    mine.store.update_workflow_invocation("wfi_1", feedback="kept")
    mine.sync()
    assert late.forward().status == 200
    assert_same(mine, server)
    mine.store.update_workflow_invocation("wfi_1", status="completed")
    assert mine.sync().complete


def test_a_change_while_its_batch_is_in_flight_is_sent_too(mine, server, proxy):
    proxy.on(
        "lucky_push", during(lambda: mine.store.update_workflow_invocation("wfi_1", feedback="new"))
    )
    assert mine.sync().pending == 1
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_child_written_between_the_reads_of_two_tables_waits(mine, server, monkeypatch):
    pending = batch._BatchBuilder.pending

    def interrupted(chooser, table, after):
        if table.name == "Message" and len(mine.store.list_invocations()) == 1:
            add_invocation(mine.store, "wfi_2")
        return pending(chooser, table, after)

    monkeypatch.setattr(batch._BatchBuilder, "pending", interrupted)
    report = mine.sync()
    assert (report.pending, report.set_aside) == (3, 0)
    assert mine.sync().complete
    assert_same(mine, server)


def test_rows_written_beside_overlapping_batches_are_not_set_aside(
    mine, server, proxy, monkeypatch
):
    monkeypatch.setattr(push, "MAX_BATCH_ROWS", 5)
    many_messages(mine, 60)
    names = iter(range(10))
    writing = during(lambda: add_invocation(mine.store, f"new{next(names)}"))
    proxy.on("lucky_push", writing, times=10)
    assert mine.sync().set_aside == 0
    proxy.heal()
    assert mine.sync().complete
    assert_same(mine, server)


def test_one_refused_row_in_500_stops_only_its_children(mine, server, tamper):
    tamper(
        """alter table "WorkflowInvocation" add constraint odd check (wf_invocation_id <> 'i13')""",
        'alter table "WorkflowInvocation" drop constraint odd',
    )
    with mine.store.transaction():
        for number in range(499):
            start(mine.store, f"i{number}")
            say(mine.store, f"m{number}", wf_invocation_id=f"i{number}")
    report = mine.sync()
    assert (report.set_aside, report.waiting, report.pending) == (1, 1, 0)
    assert 'constraint "odd"' in set_aside(mine)["i13"][0]
    assert (len(ids(server, "WorkflowInvocation")), len(ids(server, "Message"))) == (499, 498)


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503])
def test_a_brief_failure_is_retried(mine, server, proxy, status):
    proxy.on("lucky_push", answer(status))
    assert mine.sync().complete


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), ("Fri, 01 Jan 2100 00:00:00 GMT", 3600), ("soon", None), ("1.2.3", None)],
)
def test_a_long_retry_after_is_passed_on_and_not_waited_for(mine, proxy, header, seconds):
    error = fail_to_sync(mine, proxy, answer(429, headers={"retry-after": header}))
    assert error.retry_after == seconds
    assert len(proxy.calls("lucky_push")) == (1 if seconds else calls.ATTEMPTS)


OTHER_RECEIPT = '{"revision": "0123456789abcdef", "rows": 5, "xid": 1, "lines": {}}'


@pytest.mark.parametrize("path", ["/auth/", "lucky_hello", "lucky_push"])
def test_a_captive_portal_marks_nothing_as_sent(mine, server, proxy, path):
    for page in (
        answer(200, b"<html>Sign in to the hotel's network</html>"),
        answer(200, b"<html>", {"content-type": "application/json"}),
        answer(200, {"ok": True}),
        answer(200, []),
        answer(200, OTHER_RECEIPT),
        answer(204),
        answer(403, b"<html>Blocked</html>"),
        answer(511),
    ):
        fail_to_sync(mine, proxy, page, path)
    status = mine.store.sync_status()
    assert (status.pending, status.set_aside, status.last_sync) == (5, 0, None)
    assert mine.sync().sent == 5


@pytest.mark.parametrize("path", ["/auth/", "lucky_push"])
def test_no_key_follows_a_redirect(mine, server, proxy, path):
    with Proxy(server.url) as elsewhere:
        for status in (302, 307):
            assert "redirect" in str(
                fail_to_sync(mine, proxy, redirect(elsewhere.url, status), path)
            )
    assert elsewhere.requests == []
    assert on_server(server) == {}


def test_a_connection_that_drops_between_requests_is_made_again(mine, server, proxy, monkeypatch):
    choose = push.choose
    monkeypatch.setattr(push, "choose", lambda *given: proxy.hang_up() or choose(*given))
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_server_that_is_not_there_leaves_everything_pending(mine, server):
    with Proxy(server.url) as gone:
        mine.env["SUPABASE_URL"] = gone.url
    with pytest.raises(Offline, match="Cannot reach"):
        mine.sync()
    status = mine.store.sync_status()
    assert status.pending == 5
    assert "Cannot reach" in status.problem


def test_a_batch_is_split_after_a_statement_timeout(mine, server, tamper):
    tamper(
        """create function slow() returns trigger language plpgsql as $$ begin
          if (select count(*) from added) > 20 then raise query_canceled; end if;
          return null;
        end $$;
        create trigger slow after insert on "Message" referencing new table as added
          execute function slow()""",
        "drop function slow cascade",
    )
    many_messages(mine, 100)
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_small_row_is_not_blamed_for_a_slow_server(mine, proxy):
    fail_to_sync(mine, proxy, answer(500, {"code": "57014", "message": "statement timeout"}))
    assert mine.store.sync_status().pending == 5


def test_a_batch_is_split_after_413_and_a_row_past_the_cap_is_set_aside(mine, server, proxy):
    proxy.size_cap = 20_000
    many_messages(mine, 100, "x" * 1000)
    say(mine.store, "m050-huge", "x" * 30_000)
    assert mine.sync().sent == 105
    assert "413" in set_aside(mine)["m050-huge"][0]
    assert len(ids(server, "Message")) == 100


def test_a_batch_is_split_where_a_proxy_hangs_up_on_large_bodies(mine, server, proxy):
    proxy.on("lucky_push", lambda r: r.forward() if len(r.body) < 200_000 else None, times=None)
    many_messages(mine, 50, "x" * 10_000)
    assert mine.sync().complete
    assert_same(mine, server)


def test_rows_with_different_keys_or_written_twice_share_a_batch(mine, server):
    start(mine.store, "full", usd_cost=2.5, status="queued", extras={"a": 1})
    start(mine.store, "twice")
    mine.store.update_workflow_invocation("twice", feedback="again")
    assert mine.sync().sent == 7
    assert_same(mine, server)


def test_a_missing_grant_pauses_and_sets_nothing_aside(mine, tamper):
    tamper(
        'revoke insert on "WorkflowInvocation" from authenticated',
        'grant insert on "WorkflowInvocation" to authenticated',
    )
    with pytest.raises(SyncPaused, match="permission denied"):
        mine.sync()
    assert mine.store.sync_status().pending == 5


def test_a_restored_backup_does_not_roll_the_server_back(mine, laptop, server, tmp_path):
    mine.sync()
    with (
        closing(sqlite3.connect(mine.path)) as source,
        closing(sqlite3.connect(tmp_path / "backup.db")) as copy,
    ):
        source.backup(copy)
    mine.store.update_workflow_invocation("wfi_1", feedback="newer")
    mine.sync()
    restored = laptop(mine.env, "backup")
    for number in range(3):  # which would overtake a counter
        restored.store.update_workflow_invocation("wfi_1", feedback=f"older {number}")
        assert restored.sync().set_aside == 1
    assert restored.sync(resend=True).set_aside == 1
    assert restored.verify(repair=True).repaired == 0
    assert_same(mine, server)
