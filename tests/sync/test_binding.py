"""A file stays with its project and its user, and pauses when either is amiss."""

import pytest

from lucky_local import SyncPaused
from tests.proxy import during
from tests.samples import add_version
from tests.sync.records import fill_every_table, say, start
from tests.sync.sides import TEAM, assert_same, ids, in_file, on_server


def assert_paused(laptop, advice, pending):
    with pytest.raises(SyncPaused, match=advice) as raised:
        laptop.sync()
    status = laptop.store.sync_status()
    assert (status.pending, status.set_aside, status.problem) == (pending, 0, str(raised.value))


def test_without_a_project_or_a_login_sync_says_what_to_do(laptop, server):
    mine = laptop({})
    add_version(mine.store)
    with pytest.raises(SyncPaused, match="SUPABASE_URL"):
        mine.sync()
    status = mine.store.sync_status()
    assert (status.label, status.pending, status.problem) == ("Local only", 4, None)
    mine.env["SUPABASE_URL"] = server.url
    assert_paused(mine, "SUPABASE_PUBLISHABLE_KEY", 4)
    mine.env["SUPABASE_PUBLISHABLE_KEY"] = server.publishable_key
    assert_paused(mine, "lucky login", 4)


def test_a_non_member_is_told_to_ask_an_admin(laptop, server):
    mine = laptop(server.sign_up(member=False).settings())
    add_version(mine.store)
    assert_paused(mine, "lucky remote add-member user-", 4)


def test_a_client_newer_than_the_server_pauses_until_it_is_migrated(mine, server):
    add_version(mine.store)
    [(last,)] = server.sql("select max(version) from lucky_private.migrations")
    server.sql("delete from lucky_private.migrations where version = %s", (last,))
    try:
        assert_paused(mine, "older than this release.*lucky remote setup", 4)
    finally:
        server.sql("insert into lucky_private.migrations values (%s)", (last,))
    assert mine.sync().sent == 4
    assert mine.store.sync_status().problem is None


def test_a_client_older_than_the_server_goes_on(mine, tamper):
    tamper(
        """insert into lucky_private.migrations values ('9'); alter table "Workflow" add x int""",
        """delete from lucky_private.migrations where version = '9';
        alter table "Workflow" drop x""",
    )
    add_version(mine.store)
    assert mine.sync(pull=True).sent == 4


def test_a_reset_server_is_never_up_to_date_and_resend_fills_it(mine, server):
    fill_every_table(mine.store)
    mine.sync()
    server.empty()
    assert_paused(mine, "another project or has been reset.*--resend", 0)
    for other_call in (mine.pull, mine.verify):
        with pytest.raises(SyncPaused, match="--resend"):
            other_call()
    assert mine.sync(resend=True).sent == len(in_file(mine.path))
    assert_same(mine, server)


def test_emptied_tables_are_noticed_too(mine, server):
    fill_every_table(mine.store)
    mine.sync()
    server.sql(f"truncate {', '.join(table.quoted for table in TEAM)} cascade")
    assert_paused(mine, "lost the rows.*--resend", 0)
    assert mine.sync(resend=True).complete
    assert_same(mine, server)


def test_a_reset_between_the_greeting_and_the_push_takes_no_rows(mine, server, proxy):
    add_version(mine.store)
    proxy.on("lucky_hello", during(server.empty))
    assert_paused(mine, "reset", 4)
    assert on_server(server) == {}


def test_resending_to_a_server_that_has_everything_changes_nothing(mine, server):
    fill_every_table(mine.store)
    mine.sync()
    mine.store.update_workflow_invocation("wfi_1", feedback="unsent")
    assert mine.sync(resend=True).complete
    assert_same(mine, server)


def test_resending_leaves_out_teammates_rows(mine, theirs, server):
    add_version(theirs.store)
    theirs.sync()
    mine.store.feedback.create(feedback_id="f1", content="mine")
    mine.sync(pull=True)
    server.empty()
    mine.sync(resend=True)
    assert list(on_server(server)) == [("feedback", "f1")]


def test_rows_that_need_a_teammates_wait_for_those_to_be_resent(mine, theirs, server):
    add_version(theirs.store)
    theirs.sync()
    mine.pull()
    start(mine.store)
    say(mine.store, "m1")
    mine.sync()
    server.empty()
    assert mine.sync(resend=True).set_aside == 1
    theirs.sync(resend=True)
    assert mine.sync(resend=True).complete
    assert_same(mine, server)


def test_a_file_stays_with_its_user_until_told_otherwise(mine, server, accounts):
    add_version(mine.store)
    mine.sync()
    start(mine.store)
    mine.env |= accounts[1].settings()
    assert_paused(mine, f"syncs as {accounts[0].email}, but you are using {accounts[1].email}", 1)
    assert mine.sync(resend=True).shared == 4
    assert server.sql('select lucky_owner from "WorkflowInvocation"') == [(accounts[1].id,)]
    assert mine.store.sync_status().identity == accounts[1].email


def test_a_member_with_the_secret_key_at_hand_still_pushes_as_a_member(mine, server, accounts):
    mine.env["SUPABASE_SECRET_KEY"] = server.secret_key
    add_version(mine.store)
    mine.sync()
    assert server.sql('select lucky_owner from "Workflow"') == [(accounts[0].id,)]
    del mine.env["LUCKY_EMAIL"]
    assert_paused(mine, "you are using the secret key", 0)


def test_a_file_first_pushed_with_the_secret_key_stays_with_it(with_key, server, accounts):
    add_version(with_key.store)
    with_key.sync()
    with_key.env |= accounts[0].settings()
    start(with_key.store)
    assert with_key.sync().identity == "the secret key"
    assert ids(server, "WorkflowInvocation") == {"wfi_1"}


def test_the_same_project_at_another_address_is_the_same(mine, server, proxy):
    add_version(mine.store)
    mine.sync()
    mine.env["SUPABASE_URL"] = server.url
    start(mine.store)
    assert mine.sync().sent == 1
