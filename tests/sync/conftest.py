from contextlib import ExitStack

import pytest

from tests.proxy import Proxy


@pytest.fixture
def proxy(server, mine):
    """Stands between `mine` and the server."""
    with Proxy(server.url) as opened:
        mine.env["SUPABASE_URL"] = opened.url
        yield opened


@pytest.fixture
def my_other(server, accounts, laptop):
    """A second laptop of the member who has `mine`."""
    return laptop(accounts[0].settings(), "my_other")


@pytest.fixture
def with_key(server, laptop):
    """A machine that has only the secret key."""
    return laptop({"SUPABASE_URL": server.url, "SUPABASE_SECRET_KEY": server.secret_key}, "ci")


@pytest.fixture
def tamper(server):
    """`tamper(sql, undo)` changes the shared server until the test ends."""
    with ExitStack() as undoing:

        def change(sql, undo):
            server.sql(sql)
            undoing.callback(server.sql, undo)

        yield change
