"""Accounts on a default hosted project, whose replies the proxy gives where Lite's differ."""

import io
import json
import re
import stat
import sys
import uuid

import pytest

from lucky_local import Offline, SyncPaused
from lucky_sync.remote.logins import TokenCache
from tests.proxy import answer
from tests.samples import add_version
from tests.supabase_server import PASSWORD

SIGN_IN = "grant_type=password"
USER = {"aud": "authenticated", "app_metadata": {}, "user_metadata": {}, "created_at": "2026-01-01"}


def refusal(status, code):
    return answer(status, {"code": code, "message": "Auth's own words"})


@pytest.fixture
def terminal(command, server, proxy, monkeypatch):
    """Runs `lucky` with the project's settings, and with `lines` on standard input."""
    for name, value in (server.settings() | {"SUPABASE_URL": proxy.url}).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, lines=(), code=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        return command(*arguments, code=code)

    return run


@pytest.fixture
def admin_api(server, proxy):
    """Auth's admin API, which Lite lacks, made of Lite's sign-up and SQL."""

    def handle(request):
        assert request.headers["apikey"] == server.secret_key
        assert request.headers["authorization"] == f"Bearer {server.secret_key}"
        asked = json.loads(request.body)
        credentials = {"email": asked.get("email", new_address()), "password": asked["password"]}
        user_id = server.request("POST", "/auth/v1/signup", json=credentials).json()["user"]["id"]
        if request.method == "PUT":
            donor, user_id = user_id, request.path.rpartition("/")[2]
            copy = """update auth.users set encrypted_password = (
                select encrypted_password from auth.users where id = %s) where id = %s"""
            server.sql(copy, (donor, user_id))
        confirm = "update auth.users set email_confirmed_at = case when %s then now() end"
        server.sql(f"{confirm} where id = %s", (asked.get("email_confirm", False), user_id))
        return answer(200, USER | {"id": user_id})(request)

    proxy.on("/auth/v1/admin/users", handle, times=None)


def new_address():
    return f"new-{uuid.uuid4().hex[:8]}@example.com"


def password_in(printed):
    return re.search(r"only this once: (\S+)", printed.out)[1]


def test_a_teammate_gets_an_account_and_changes_its_first_password(
    terminal, admin_api, file_store, proxy, monkeypatch
):
    email = new_address()
    first = password_in(terminal("remote", "add-member", email))
    assert terminal("remote", "add-member", email).out == f"{email} is already a member.\n"
    monkeypatch.delenv("SUPABASE_SECRET_KEY")
    terminal("login", "--change-password", lines=[email, first, "a password of my own"])
    assert json.loads(proxy.calls("/auth/v1/user")[0].body)["current_password"] == first
    add_version(file_store)
    assert f"Sent 4 rows as {email}" in terminal("sync").out
    assert "Cannot sign in" in terminal("login", lines=[email, first], code=1).err
    terminal("login", lines=[email, "a password of my own"])


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_an_unconfirmed_or_reset_account_loses_its_earlier_password(
    terminal, admin_api, server, is_confirmed
):
    email = server.sign_up(member=False).email
    if not is_confirmed:
        server.sql("update auth.users set email_confirmed_at = null where email = %s", (email,))
    added = terminal("remote", "add-member", email, *["--reset-password"] * is_confirmed)
    assert "is now a member" in added.out
    terminal("login", lines=[email, PASSWORD], code=1)
    terminal("login", lines=[email, password_in(added)])


@pytest.mark.parametrize(("status", "code"), [(403, "bad_jwt"), (404, "not_found")])
def test_an_admin_api_that_refuses_points_to_the_dashboard(terminal, proxy, status, code):
    proxy.on("/auth/v1/admin/users", refusal(status, code))
    failed = terminal("remote", "add-member", new_address(), code=1)
    assert "Authentication > Users" in failed.err
    assert failed.out == ""


def test_the_password_is_printed_even_if_the_next_step_fails(terminal, admin_api, proxy):
    email = new_address()
    proxy.on("lucky_add_member", answer(540), after=1)
    password = password_in(terminal("remote", "add-member", email, code=1))
    assert "is now a member" in terminal("remote", "add-member", email).out
    terminal("login", lines=[email, password])


@pytest.mark.parametrize(
    ("path", "reply", "advice"),
    [
        ("signup", refusal(400, "email_address_not_authorized"), "organisation.*add-member a@b.co"),
        ("signup", refusal(429, "over_email_send_rate_limit"), "two an hour.*add-member a@b.co"),
        ("signup", refusal(422, "signup_disabled"), "not allow.*add-member a@b.co"),
        ("signup", refusal(422, "user_already_exists"), "already has an account.*--reset-password"),
        ("signup", answer(200, USER | {"id": "x", "identities": []}), "already has an account"),
        (SIGN_IN, refusal(400, "email_not_confirmed"), "not confirmed.*add-member a@b.co"),
        (
            SIGN_IN,
            answer(400, {"code": 400, "error_code": "email_not_confirmed", "msg": "No"}),
            "not confirmed",
        ),
    ],
)
def test_each_refusal_of_auth_has_its_advice(terminal, proxy, path, reply, advice):
    proxy.on(path, reply)
    flags = ["--sign-up"] * (path == "signup")
    assert re.search(advice, terminal("login", *flags, lines=["a@b.co", PASSWORD], code=1).err)


def test_a_password_in_the_environment_signs_in_once(mine, proxy):
    for call in (mine.sync, mine.pull, mine.verify, mine.sync):
        call()
    assert len(proxy.calls(SIGN_IN)) == 1
    cache = TokenCache(proxy.url, mine.env["LUCKY_EMAIL"])
    assert stat.S_IMODE(cache.path.stat().st_mode) == 0o600
    refresh_token = json.loads(proxy.calls(SIGN_IN)[0].reply.body)["refresh_token"]
    assert PASSWORD not in cache.path.read_text()
    assert refresh_token not in cache.path.read_text()

    proxy.on("lucky_hello", answer(401, {"code": "PGRST303", "message": "JWT expired"}))
    mine.sync()
    assert len(proxy.calls(SIGN_IN)) == 2
    mine.env["LUCKY_PASSWORD"] = "mistyped"
    with pytest.raises(SyncPaused, match="Cannot sign in"):
        mine.sync()


def test_a_home_folder_that_cannot_be_written_only_costs_the_cache(mine, tmp_path):
    (tmp_path / "config").write_text("a file, where the folder should be")
    add_version(mine.store)
    assert mine.sync().sent == 4


def test_the_sign_in_limit_is_waited_out_and_not_retried(mine, proxy):
    proxy.on(SIGN_IN, refusal(429, "over_request_rate_limit"), times=None)
    with pytest.raises(Offline, match="too many sign-ins") as raised:
        mine.sync()
    assert (len(proxy.calls(SIGN_IN)), raised.value.retry_after) == (1, 60)
