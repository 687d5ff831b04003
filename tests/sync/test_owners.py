"""Who made each row, offline after a pull."""

import pytest

from lucky_local import NotFound, SyncError
from tests.proxy import drop
from tests.samples import add_invocation, add_version


@pytest.fixture
def pulled(mine, theirs, with_key, monkeypatch):
    """Each of two members and the secret key ran one version, which the teammate pushed first."""
    for laptop, name in ((theirs, "theirs"), (with_key, "ci"), (mine, "mine")):
        add_invocation(laptop.store, name, add_version(laptop.store))
        laptop.store.evolution.create_run(run_id=f"run_{name}", goal_text="Win", config={})
        laptop.sync()
    mine.pull()
    add_invocation(mine.store, "unsent")
    monkeypatch.setenv("LUCKY_DB", str(mine.path))
    return mine.store


def test_rows_have_their_owners_and_lists_filter_by_them(pulled, accounts):
    me, teammate = (account.email for account in accounts)
    assert pulled.owners("WorkflowInvocation", ["theirs", "mine", "unsent", "ci", "absent"]) == {
        "theirs": teammate,
        "mine": me,
        "unsent": me,
        "ci": None,
    }

    def invocations(owner, **filters):
        return [row.wf_invocation_id for row in pulled.list_invocations(owner=owner, **filters)]

    assert invocations("me") == invocations(me) == ["unsent", "mine"]
    assert invocations(f" {teammate.upper()}", workflow_id="qa", limit=1) == ["theirs"]
    assert [run.run_id for run in pulled.evolution.list_runs(owner=teammate)] == ["run_theirs"]
    with pytest.raises(NotFound, match="lucky remote members"):
        invocations("nobody@example.com")

    assert pulled.owners("Workflow", ["qa"]) == {"qa": teammate}
    for owner in ("me", teammate):  # both made the shared definition
        assert (
            len(pulled.list_workflows(owner=owner)) == len(pulled.list_versions(owner=owner)) == 1
        )


def test_commands_show_and_filter_owners_without_a_server(command, pulled, accounts):
    me, teammate = (account.email for account in accounts)
    header, row = command("invocations", "--owner", teammate).rows
    assert "OWNER" in header
    assert (row[0], teammate in row) == ("theirs", True)
    assert [run["owner"] for run in command("runs", "--owner", "me", "--json").json] == [me]
    for arguments in (["workflows"], ["versions"], ["show", "theirs"], ["runs", "run_theirs"]):
        assert teammate in command(*arguments).out
    assert command("show", "qa", "--json").json["owner"] == teammate
    listed = command("remote", "members")
    assert [me, "member", "(you)"] in listed.rows
    assert [teammate, "member"] in listed.rows
    assert "from the last pull" in listed.err


def test_a_file_without_a_team_shows_no_owner(command, file_store):
    add_invocation(file_store, "wfi_1", add_version(file_store))
    header, row = command("invocations", "--owner", "me").rows
    assert ("OWNER" in header, row[0]) == (False, "wfi_1")


def test_a_removed_members_rows_keep_their_address(command, server, mine, laptop, with_key):
    leaver = server.sign_up()
    theirs = laptop(leaver.settings())
    theirs.store.datasets.create(name="sums")
    theirs.sync()
    with with_key.settings():
        command("remote", "remove-member", leaver.email)
        assert [leaver.email, "removed"] in command("remote", "members", "--db", "none.db").rows
    mine.pull()
    listed = command("datasets", "--owner", leaver.email, "--db", mine.path, "--json").json
    assert [(it["name"], it["owner"]) for it in listed] == [("sums", leaver.email)]


def test_only_members_learn_who_the_members_are(server, mine, proxy):
    stranger = server.sign_up(member=False)
    for token in (None, stranger.token):
        path = "/rest/v1/rpc/lucky_members"
        reply = server.request("POST", path, token=token, json={"request": "{}"})
        assert not reply.is_success
    proxy.on("lucky_members", drop, times=None)
    with pytest.raises(SyncError):
        mine.pull()
    assert mine.store.members() == []
