"""From an empty project to a first sync, and the commands around it."""

import json
import stat

import psycopg
import pytest

from lucky_schema.migrate import SUPABASE_MIGRATIONS
from tests.release.make_format import THREAD, chat
from tests.samples import add_invocation, add_version
from tests.supabase_server import PASSWORD, SupabaseServer, free_port


@pytest.fixture
def recorded(file_store, monkeypatch):
    monkeypatch.setenv("LUCKY_DB", "lab.db")
    add_version(file_store)
    add_invocation(file_store)


def test_four_commands_lead_from_an_empty_project_to_a_first_sync(lucky, recorded, tmp_path):
    with SupabaseServer(schema=False) as project:
        (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in project.settings().items()))
        assert "lucky remote setup" in lucky("sync", code=1).stderr

        applied = lucky("remote", "setup", "--database-url", project.database_url).stdout
        project.restart_api()
        lucky("login", "--sign-up", input=f"you@example.com\n{PASSWORD}\n")
        assert "add-member you@example.com" in lucky("sync", code=1).stderr
        lucky("remote", "add-member", "You@Example.com")
        sent = lucky("sync").stdout

        assert f"Applied {len(SUPABASE_MIGRATIONS)} migrations" in applied
        assert "Sent 7 rows as you@example.com" in sent
        assert project.sql('select payload from "Message"') == [({"text": "4"},)]
        again = lucky("remote", "setup", "--database-url", project.database_url, "--json")
        assert json.loads(again.stdout)["applied"] == []
        assert "Up to date" in lucky("sync").stdout

        [saved] = (tmp_path / "config").rglob("*.json")
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
        assert "no longer" in lucky("remote", "remove-member", "you@example.com").stdout
        assert "not a member" in lucky("sync", code=1).stderr
        assert "Signed out you@example.com" in lucky("logout").stdout
        assert not saved.exists()


def test_printed_schema_is_the_one_that_setup_applies(lucky):
    with SupabaseServer(schema=False) as project:
        with psycopg.connect(project.database_url, autocommit=True) as db:
            db.execute(lucky("remote", "sql").stdout)
        arguments = ("remote", "setup", "--database-url", project.database_url)
        said = lucky(*arguments, "--private-messages").stdout
    assert "up to date" in said
    assert "its owner alone" in said


def test_status_counts_offline_and_remembers_the_last_sync(lucky, mine):
    add_version(mine.store)
    before = json.loads(lucky("status", "--json", "--db", mine.path).stdout)
    assert (before["rows"], before["pending"], before["last_sync"]) == (4, 4, None)
    assert before["oldest_pending"]

    assert json.loads(lucky("sync", "--json", env=mine.env).stdout)["sent"] == 4
    after = json.loads(lucky("status", "--json", "--db", mine.path).stdout)
    assert (after["pending"], after["oldest_pending"]) == (0, None)
    assert after["last_sync"]


def test_sync_without_a_network_fails_and_status_says_why(lucky, recorded):
    nowhere = {"SUPABASE_URL": f"http://127.0.0.1:{free_port()}", "SUPABASE_SECRET_KEY": "k" * 30}
    assert "Cannot reach" in lucky("sync", code=1, env=nowhere).stderr
    assert "Cannot reach" in lucky("status").stdout


@pytest.mark.parametrize(
    "command", ["status", "sync", "verify", "conflicts", "privacy", "sync --dry-run", "backup b.db"]
)
def test_commands_that_need_a_store_create_none(lucky, tmp_path, command):
    assert "There is no store" in lucky(*command.split(), code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_login_names_what_is_wrong_and_never_the_password(lucky, accounts):
    env = accounts[0].settings() | {"LUCKY_PASSWORD": "not the password"}
    refusal = lucky("login", code=1, env=env).stderr
    assert "Cannot sign in" in refusal
    assert "not the password" not in refusal
    assert "LUCKY_PASSWORD" in lucky("login", code=1, env=env | {"LUCKY_PASSWORD": ""}).stderr


def test_adding_a_member_needs_an_account_and_the_secret_key(lucky, server, accounts):
    command = ("remote", "add-member", "nobody@example.com")
    assert "--sign-up" in lucky(*command, code=1, env=server.settings()).stderr
    assert "SUPABASE_SECRET_KEY" in lucky(*command, code=1, env=accounts[0].settings()).stderr


@pytest.mark.parametrize(
    "url", ["postgresql://u:{}@127.0.0.1:{}/db", "postgres//u:{}@127.0.0.1:{}"]
)
def test_setup_never_prints_the_database_password(lucky, url):
    failed = lucky("remote", "setup", "--database-url", url.format("hunter2", free_port()), code=1)
    assert failed.stderr.startswith("Error: ")
    assert "hunter2" not in failed.stderr


@pytest.mark.parametrize("flags", ["--interval soon", "--interval 0s", "--watch --dry-run"])
def test_senseless_flags_are_usage_errors(lucky, flags):
    assert "Usage" in lucky("sync", *flags.split(), code=2).stderr


def test_sync_does_not_call_a_file_up_to_date_while_checkpoints_stay(lucky, mine):
    chat(mine.store).invoke({"lines": ["hello"]}, THREAD)
    said = lucky("sync", env=mine.env).stdout
    assert "only a secret key sends them" in said
    assert "Up to date" not in said
