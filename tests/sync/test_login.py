"""Logins, settings, and keeping keys to themselves."""

import asyncio
import logging
import socket
import stat
import subprocess
import sys
import time
import traceback
from dataclasses import replace

import jwt
import pytest

from lucky_local import InvalidInput, SyncError, SyncPaused
from lucky_sync import settings
from lucky_sync.remote import server as calls
from lucky_sync.remote.auth import Account
from lucky_sync.remote.logins import LoginFile
from lucky_sync.remote.transport import Transport
from tests.proxy import answer, drop
from tests.samples import add_version
from tests.supabase_server import PASSWORD

REFRESH = "grant_type=refresh_token"


def as_account(laptop, act):
    async def run():
        async with Transport(settings.load().url()) as transport:
            return await act(Account(transport, settings.load()))

    with laptop.settings():
        return asyncio.run(run())


@pytest.fixture
def saved(mine, proxy, monkeypatch):
    """The file of a login that `mine` uses in place of a password."""
    monkeypatch.setattr(calls, "RETRY_WAIT_SECONDS", 0)
    email, password = mine.env.pop("LUCKY_EMAIL"), mine.env.pop("LUCKY_PASSWORD")
    as_account(mine, lambda account: account.sign_in(email, password))
    add_version(mine.store)
    return LoginFile(proxy.url)


def test_a_login_is_readable_by_its_user_alone_and_ends_with_logout(saved, mine, proxy):
    assert stat.S_IMODE(saved.path.stat().st_mode) == 0o600
    assert stat.S_IMODE(saved.path.parent.stat().st_mode) == 0o700
    assert PASSWORD not in saved.path.read_text()
    assert mine.sync().sent == 4
    assert proxy.calls(REFRESH) == []
    as_account(mine, Account.sign_out)
    with pytest.raises(SyncPaused, match="not signed in"):
        mine.sync()


def test_a_token_that_expired_during_sleep_is_refreshed_and_saved(saved, mine, proxy):
    old = replace(saved.read(), expires_at=0)
    saved.write(old)
    assert mine.sync().sent == 4
    assert len(proxy.calls(REFRESH)) == 1
    assert saved.read().refresh_token != old.refresh_token


def test_a_token_that_only_the_server_knows_to_be_expired_is_refreshed(saved, mine, server):
    claims = jwt.decode(saved.read().access_token, options={"verify_signature": False})
    expired = jwt.encode(claims | {"exp": int(time.time()) - 3600}, server.jwt_secret)
    saved.write(replace(saved.read(), access_token=expired))
    assert mine.sync().sent == 4


def test_processes_that_need_a_refresh_at_once_make_one(saved, mine, proxy, tmp_path):
    saved.write(replace(saved.read(), expires_at=0))
    script = (
        "import lucky_local, lucky_sync.operations\n"
        "print(flush=True); input(); lucky_local.open(':memory:').sync()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with mine.settings():
        both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    proxy.on(REFRESH, lambda request: time.sleep(0.5) or request.forward())
    for process in both:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in both:
        process.communicate()
        assert process.returncode == 0
    assert len(proxy.calls(REFRESH)) == 1
    assert mine.sync().sent == 4


def test_being_offline_at_a_refresh_keeps_the_login(saved, mine, proxy):
    saved.write(replace(saved.read(), expires_at=0))
    for fault in (drop, answer(503)):
        proxy.on(REFRESH, fault, times=calls.ATTEMPTS)
        with pytest.raises(SyncError, match=r"broke|busy"):
            mine.sync()
    assert mine.sync().sent == 4


def test_a_login_that_has_ended_pauses(saved, mine):
    saved.write(replace(saved.read(), expires_at=0, refresh_token="spent-long-ago"))
    with pytest.raises(SyncPaused, match=r"login has ended.*lucky login"):
        mine.sync()
    assert mine.store.sync_status().pending == 4


@pytest.mark.parametrize(
    ("name", "advice"),
    [("LUCKY_PASSWORD", "Cannot sign in"), ("SUPABASE_PUBLISHABLE_KEY", "accept the key")],
)
def test_a_wrong_password_or_key_pauses_without_quoting_it(mine, name, advice):
    mine.env[name] = "sb_publishable_mistyped"
    with pytest.raises(SyncPaused, match=advice) as raised:
        mine.sync()
    assert "mistyped" not in str(raised.value)


@pytest.mark.parametrize("status", [200, 400, 401, 413, 500])
@pytest.mark.parametrize("path", ["lucky_push", REFRESH])
def test_no_key_or_token_reaches_an_error_a_log_or_the_file(
    saved, mine, server, proxy, caplog, status, path
):
    """Not even from a server that quotes the request in its complaint."""

    def quoting(request):
        quoted = f"{request.headers['apikey']} {request.headers['authorization']}"
        if "/auth/" in request.path:
            quoted += request.body.decode()
        return answer(status, {"message": quoted, "msg": quoted})(request)

    caplog.set_level(logging.DEBUG)
    login, error = saved.read(), ""
    if path == REFRESH:
        saved.write(replace(login, expires_at=0))
    proxy.on(path, quoting, times=None)
    try:
        assert not mine.sync().complete
    except SyncError:
        error = traceback.format_exc()
    files = b"".join(file.read_bytes() for file in mine.path.parent.glob("mine.db*"))
    everything = error + caplog.text + files.decode(errors="replace")
    for secret in (server.publishable_key, login.access_token, login.refresh_token, PASSWORD):
        assert secret not in everything


@pytest.mark.parametrize("host", ["example.invalid", "192.0.2.1:8000", "localhost.example.invalid"])
@pytest.mark.posix_only("an event loop on Windows connects to itself")
def test_plain_http_is_refused_before_any_connection(laptop, monkeypatch, host):
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("This test has no network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    mine = laptop({"SUPABASE_URL": f"http://{host}", "SUPABASE_SECRET_KEY": "secret"})
    for call in (mine.sync, mine.pull, mine.verify):
        with pytest.raises(SyncPaused, match=r"plain HTTP.*LUCKY_ALLOW_HTTP"):
            call()
    assert attempts == []


@pytest.mark.parametrize(
    ("environment", "url"),
    [
        ({"SUPABASE_PROJECT_ID": "abc123"}, "https://abc123.supabase.co"),
        ({"SUPABASE_URL": " https://a.example/rest/v1/ "}, "https://a.example"),
        ({"SUPABASE_URL": "http://localhost:54321"}, "http://localhost:54321"),
        ({"SUPABASE_URL": "http://[::1]:54321"}, "http://[::1]:54321"),
        ({"SUPABASE_URL": "http://a.example", "LUCKY_ALLOW_HTTP": "1"}, "http://a.example"),
    ],
)
def test_the_projects_address_comes_from_the_environment_before_dotenv(
    tmp_path, monkeypatch, environment, url
):
    (tmp_path / ".env").write_text("SUPABASE_URL=https://from-the-file.example\n")
    assert settings.load().url() == "https://from-the-file.example"
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert settings.load().url() == url


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://postgres:hunter2@a.example/postgres",
        "https://user:hunter2@a.example",
        "https://:hunter2@a.example",
        "https://a.example:hunter2",
        "https://hunter2\x01.example",
        "https://hunter2\u200b..example",
    ],
)
def test_a_malformed_address_is_refused_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("SUPABASE_URL", url)
    with pytest.raises(SyncPaused, match="must look like") as raised:
        settings.load().url()
    assert "hunter2" not in str(raised.value)


def test_a_setting_that_cannot_be_used_is_named_also_in_the_status(laptop):
    mine = laptop({"LUCKY_ALLOW_HTTP": "perhaps"})
    with pytest.raises(InvalidInput, match="LUCKY_ALLOW_HTTP"):
        mine.sync()
    assert "LUCKY_ALLOW_HTTP" in mine.store.sync_status().problem
