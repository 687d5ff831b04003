"""The server goes back in time: real backups, point-in-time recovery and a dump."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from lucky_local import Offline, ServerLoss, SyncPaused
from lucky_local.langgraph import LuckySaver
from lucky_schema.engine.loop_thread import LoopThread
from lucky_schema.migrate import SUPABASE_MIGRATIONS
from lucky_sync.daemon import loop as daemon_loop
from lucky_sync.reconcile import recovery
from lucky_sync.remote import server as calls
from lucky_sync.remote import setup
from tests.checkpoints import graphs
from tests.proxy import drop, during
from tests.samples import add_version
from tests.supabase_server import SupabaseServer, wait_until
from tests.supabase_server.backups import Backups
from tests.sync.records import add_run, fill_every_table, say, start
from tests.sync.sides import assert_same, ids, in_file, on_server, set_aside, shell

SECRET = "Zq7" + "wXv9Lm2" * 3


@pytest.fixture
def backups(server):
    with Backups(server) as opened:
        yield opened


def write(laptop, prefix, count=1):
    """Rows that are pushed one at a time, so that each takes a transaction ID."""
    for number in range(count):
        laptop.store.feedback.create(feedback_id=f"{prefix}{number}", content="Good")
        report = laptop.sync()
    return report


def score(laptop, fitness):
    laptop.store.update_workflow_invocation("wfi_1", status="completed", fitness=fitness)
    return laptop.sync()


def fitness_on(server):
    return on_server(server)["WorkflowInvocation", "wfi_1"]["fitness"]


def begin(laptop):
    add_version(laptop.store)
    start(laptop.store)
    laptop.sync()


def old_copy(of, laptop):
    """A backup of a laptop's file, to be used later."""
    shell(of.path, "pragma wal_checkpoint(truncate)")
    shutil.copy(of.path, of.path.with_name("copy.db"))
    return laptop(of.env, "copy")


def test_everyone_notices_though_others_write_first_and_nothing_is_missed(
    mine, theirs, laptop, accounts, server, backups, command
):
    reader = laptop(accounts[1].settings())
    begin(mine)
    score(mine, 1)
    backup = backups.take()
    write(mine, "lost", 3)
    score(mine, 9)
    add_run(mine.store, generations=2)
    lost = mine.sync().sent + 4
    reader.pull()
    backups.restore(backup)
    write(theirs, "new", 8)

    pulled = reader.pull()
    assert (pulled.added, pulled.server_lost) == (8, ServerLoss(teammates=lost))
    assert reader.store.load_workflow_invocation("wfi_1").fitness == 9
    with mine.settings():
        done = command("sync", "--pull")
    assert f"Your rows, which `lucky sync` sends again: {lost}." in done.err
    assert "Up to date" not in done.out
    assert fitness_on(server) == 9
    assert (mine.sync().server_lost, reader.pull().server_lost) == (None, None)
    for each in (mine, reader):
        assert_same(each, server)
        assert each.verify().matches


def test_verify_lists_the_loss_and_repair_sends_the_newer_score(mine, server, backups):
    begin(mine)
    score(mine, 1)
    backup = backups.take()
    write(mine, "lost")
    score(mine, 2)
    backups.restore(backup)
    report = mine.verify()
    assert (report.missing, report.differing, report.matches) == (1, 1, False)
    report = mine.verify(repair=True)
    assert (report.repaired, report.matches, fitness_on(server)) == (2, True, 2)


def test_point_in_time_recovery_of_every_table_with_unsent_changes(mine, server, backups):
    write(mine, "before")
    backup = backups.take()
    write(mine, "replayed")
    backups.name_this_moment("chosen")
    fill_every_table(mine.store)
    mine.sync()
    mine.store.update_workflow_invocation("wfi_1", feedback="Not sent yet")
    backups.restore_to_moment(backup, "chosen")
    assert ids(server, "feedback") == {"before0", "replayed0"}
    assert mine.pull().server_lost == ServerLoss(own=len(in_file(mine.path)) - 2)
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_move_to_a_new_cluster_costs_pulls_nothing(mine, theirs, server, backups, proxy):
    with server.connect() as db:  # use up more transaction IDs than loading the dump takes
        db.autocommit = True
        db.execute(
            "do $$ begin for i in 1..20000 loop perform txid_current(); commit; end loop; end $$"
        )
    write(theirs, "old", 2)
    write(mine, "mine")
    mine.pull()
    dump = backups.dump()
    write(mine, "lost")
    [(old_xid,)] = server.sql("select txid_current()")
    backups.load_into_new_cluster(dump)
    assert server.sql("select txid_current()")[0][0] < old_xid
    write(theirs, "new", 2)
    report = mine.sync(pull=True)
    assert (report.server_lost, report.pulled.added) == (ServerLoss(own=1), 2)
    proxy.requests.clear()
    mine.pull()
    assert [json.loads(json.loads(it.reply.body))["rows"] for it in proxy.calls("_pull")] == [[]]
    assert_same(mine, server)


def test_a_restart_compares_no_rows_and_brings_back_none_that_an_admin_deleted(
    mine, server, backups, proxy
):
    write(mine, "f", 3)
    server.sql("delete from feedback where feedback_id = 'f2'")
    backups.restart()
    report = mine.sync()
    assert (report.server_lost, report.sent, proxy.calls("lucky_fetch")) == (None, 0, [])
    server.sql("delete from feedback")
    backups.restart()
    with pytest.raises(SyncPaused, match="--resend"):
        mine.sync()


def test_a_push_that_committed_late_is_not_taken_to_have_survived(mine, theirs, server, backups):
    """Its transaction ID is lower than one that the backup holds."""
    write(mine, "first")
    with server.connect() as blocker, ThreadPoolExecutor() as pool:
        blocker.execute("lock table feedback")
        late = pool.submit(write, mine, "late")
        wait_until(lambda: server.sql("select 1 from pg_locks where not granted"), "the push")
        theirs.store.ensure_workflow_exists("qa")
        theirs.sync()
        backup = backups.take()
        blocker.rollback()
        late.result()
    backups.restore(backup)
    assert mine.sync().server_lost == ServerLoss(own=1)


def test_two_restores_and_the_undoing_of_one(mine, theirs, server, backups):
    begin(mine)
    early = backups.take()
    score(mine, 1)
    write(theirs, "never_pulled")
    late = backups.take()
    score(mine, 2)
    for backup in (early, early, late):
        backups.restore(backup)
        assert mine.sync(pull=True).server_lost == ServerLoss(own=1)
        assert fitness_on(server) == 2
    assert_same(mine, server)


def test_a_recovery_that_is_cut_short_or_overtaken_by_a_restore_runs_again(
    mine, server, backups, proxy, monkeypatch
):
    monkeypatch.setattr(recovery, "CHUNK_ROWS", 1)
    monkeypatch.setattr(calls, "RETRY_WAIT_SECONDS", 0)
    begin(mine)
    early = backups.take()
    score(mine, 1)
    late = backups.take()
    score(mine, 2)
    write(mine, "lost", 3)
    backups.restore(late)
    proxy.on("lucky_fetch", drop, after=2, times=None)
    with pytest.raises(Offline):
        mine.sync()
    assert mine.store.sync_status().pending == 2
    proxy.heal()
    proxy.on("lucky_fetch", during(lambda: backups.restore(early)))
    with pytest.raises(Offline, match="restarted during the sync"):
        mine.sync()
    assert mine.sync().server_lost == ServerLoss(own=4)
    assert_same(mine, server)


def test_rows_that_need_a_teammates_lost_rows_go_up_once_those_are_back(
    mine, theirs, server, backups
):
    backup = backups.take()
    add_version(theirs.store)
    theirs.sync()
    mine.pull()
    start(mine.store)
    say(mine.store, "m1")
    mine.sync()
    backups.restore(backup)
    report = mine.sync()
    assert (report.server_lost, report.waiting) == (ServerLoss(own=2, teammates=4), 1)
    assert "teammate's row that the server has lost" in set_aside(mine)["wfi_1"][0]
    theirs.sync()
    assert mine.sync().complete
    assert_same(mine, server)


def test_an_old_copy_of_the_file_never_rolls_the_restored_server_back(
    mine, laptop, server, backups
):
    begin(mine)
    early = backups.take()
    score(mine, 1)
    old = old_copy(mine, laptop)
    score(mine, 2)
    late = backups.take()
    score(mine, 3)
    backups.restore(late)
    assert (old.sync().sent, fitness_on(server)) == (0, 2)
    backups.restore(early)
    mine.sync()
    assert (old.sync().set_aside, fitness_on(server)) == (1, 3)
    assert (old.verify(repair=True).repaired, fitness_on(server)) == (0, 3)


def test_a_finished_row_replaces_what_an_old_copy_or_a_clean_up_job_wrote_first(
    mine, laptop, server, backups
):
    add_version(mine.store)
    start(mine.store, "marked")
    mine.sync()
    backup = backups.take()
    start(mine.store)
    mine.sync()
    old = old_copy(mine, laptop)
    mine.store.update_workflow_invocation("marked", status="completed")
    score(mine, 1)
    backups.restore(backup)
    server.sql("""update "WorkflowInvocation" set status = 'failed', end_time = now()""")
    assert old.sync().sent == 1
    assert mine.sync().complete
    assert_same(mine, server)


def test_verify_reports_pruned_rows_that_the_server_lost(mine, server, backups, command):
    begin(mine)
    say(mine.store, "kept")
    node = mine.store.nodes.create_node_invocation_start(wf_invocation_id="wfi_1", node_id="solver")
    mine.sync()
    backup = backups.take()
    mine.store.nodes.update_node_invocation_end(node.node_invocation_id, status="completed")
    say(mine.store, "lost")
    score(mine, 1)
    with mine.settings():
        assert mine.store.prune(timedelta(0)).messages == 2
        assert mine.verify().matches
        backups.restore(backup)
        assert mine.sync().server_lost == ServerLoss(own=1, pruned=2)
        assert "lost 2 of its rows, which were pruned" in command("verify", code=3).out
    report = mine.verify(repair=True)
    assert (report.missing, report.pruned_missing, report.matches) == (2, 2, False)

    shell(mine.path, "update lucky_ledger set pruned_counts = null")  # as version 0.1 left it
    server.sql('delete from "Message"; delete from "NodeInvocation"')
    assert mine.verify().pruned_missing == 1


def test_checkpoints_and_a_threads_deletion_go_up_again_once_there_is_a_key(
    mine, laptop, server, backups
):
    mine.env["SUPABASE_SECRET_KEY"] = server.secret_key
    saver = LuckySaver(mine.store)
    graphs.say(saver, "one")
    graphs.say(saver, "gone", "deleted")
    mine.sync()
    backup = backups.take()
    graphs.say(saver, "two")
    saver.delete_thread("deleted")
    mine.sync()
    backups.restore(backup)
    del mine.env["SUPABASE_SECRET_KEY"]
    assert mine.sync().server_lost is None
    mine.env["SUPABASE_SECRET_KEY"] = server.secret_key
    assert mine.sync().server_lost.own > 1
    other = laptop(server.settings())
    other.pull(thread_id="t")
    assert list(LuckySaver(other.store).list(None)) == list(saver.list(None))
    assert server.sql("select distinct thread_id from checkpoints") == [("t",)]


def test_a_scrubbed_secret_does_not_come_back(mine, server, backups):
    begin(mine)
    say(mine.store, "m1", SECRET)
    mine.store.update_workflow_invocation("wfi_1", feedback=SECRET)
    mine.sync()
    backup = backups.take()
    say(mine.store, "m2", SECRET)
    score(mine, 1)
    with mine.settings():
        mine.store.scrub(SECRET)
    backups.restore(backup)
    assert SECRET in repr(on_server(server))
    assert mine.sync(pull=True).complete
    assert SECRET not in repr(on_server(server))
    assert_same(mine, server)


@pytest.mark.parametrize("first", ["verify", "the admin's sync"])
def test_a_scrub_after_the_restore_does_not_pass_for_a_later_push(
    mine, with_key, server, backups, first
):
    begin(mine)
    mine.store.update_workflow_invocation("wfi_1", feedback=SECRET)
    score(mine, 1)
    backup = backups.take()
    score(mine, 2)
    scrubber = mine if first == "verify" else with_key
    with scrubber.settings():
        scrubber.store.scrub(SECRET)
    backups.restore(backup)
    if first == "verify":
        report = mine.verify()
        assert (report.differing, report.behind) == (1, 0)
    else:
        with_key.sync()
    assert SECRET not in repr(on_server(server))
    assert mine.sync().complete
    assert fitness_on(server) == 2


def test_a_members_sync_does_not_stand_in_for_the_secret_keys_scrub(mine, theirs, server, backups):
    theirs.store.feedback.create(content=SECRET)
    theirs.sync()
    backup = backups.take()
    mine.env["SUPABASE_SECRET_KEY"] = server.secret_key
    with mine.settings():
        assert mine.store.scrub(SECRET).on_server == 1
    backups.restore(backup)
    del mine.env["SUPABASE_SECRET_KEY"]
    mine.sync()
    mine.env["SUPABASE_SECRET_KEY"] = server.secret_key
    mine.sync()
    assert SECRET not in repr(on_server(server))


def test_teammates_follow_a_scrub_again_after_the_restore(mine, theirs, server, backups):
    add_version(mine.store, dsl={"nodes": [], "note": SECRET})
    add_version(mine.store, "v2", "other")
    mine.sync()
    backup = backups.take()
    with mine.settings():
        mine.store.scrub(SECRET)
    theirs.pull(workflow_id="other")
    backups.restore(backup)
    theirs.pull(workflow_id="qa")
    assert SECRET in repr(in_file(theirs.path))
    mine.sync()
    theirs.pull(workflow_id="other")
    assert SECRET not in repr(in_file(theirs.path))


def test_an_idle_daemon_sends_again_what_was_lost(mine, server, backups, monkeypatch, caplog):
    monkeypatch.setattr(daemon_loop, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(daemon_loop, "RESTORE_CHECK_SECONDS", 0.1)
    monkeypatch.setattr(daemon_loop, "MAX_BACKOFF_SECONDS", 0.25)
    backup = backups.take()
    write(mine, "lost")
    with mine.settings():
        daemon = LoopThread(mine.store._database, lambda db: daemon_loop.Daemon(db).run())
        try:
            wait_until(lambda: mine.store.sync_status().daemon_running, "the daemon")
            backups.restore(backup)
            server.restart_api()  # which ends a request that the restore left without a reply
            wait_until(lambda: ids(server, "feedback") == {"lost0"}, "the lost row")
        finally:
            daemon.cancel()
    assert "The server has lost changes" in caplog.text


def test_a_file_that_has_never_seen_an_epoch_notices_a_restore(mine, server, backups):
    """Such as one that version 0.1 synced."""
    write(mine, "kept")
    backup = backups.take()
    write(mine, "lost")
    shell(mine.path, "delete from lucky_state where key glob 'epoch:*'")
    backups.restore(backup)
    assert mine.sync().server_lost == ServerLoss(own=1)


def test_a_restore_to_before_the_migrations(laptop, monkeypatch):
    with SupabaseServer(schema=False) as server, Backups(server) as backups:
        with monkeypatch.context() as released:
            released.setattr(setup, "SUPABASE_MIGRATIONS", SUPABASE_MIGRATIONS[:7])
            setup.set_up(server.database_url)
        mine, theirs = laptop(server.sign_up().settings()), laptop(server.sign_up().settings())
        backup = backups.take()
        setup.set_up(server.database_url)
        server.restart_api()
        write(mine, "lost", 2)
        mine.pull()
        backups.restore(backup)
        with pytest.raises(SyncPaused, match="lucky remote setup"):
            mine.sync()
        server.sql("insert into feedback (feedback_id, content) values ('meanwhile', 'Good')")
        setup.set_up(server.database_url)
        write(theirs, "new")
        report = mine.sync(pull=True)
        assert (report.server_lost, report.pulled.added) == (ServerLoss(own=2), 2)
        assert_same(mine, server)
