"""Giving a project its schema, and the views that come with it."""

import psycopg
import pytest

from lucky_local import InvalidInput, SyncError
from lucky_sync.remote import setup
from tests.samples import add_invocation
from tests.supabase_server import free_port
from tests.sync.records import add_run


@pytest.fixture
def blank(running_server):
    """The URL of an empty database beside the server's."""
    with psycopg.connect(running_server.database_url, autocommit=True) as db:
        db.execute("create database blank")
        url = running_server.database_url.removesuffix("postgres") + "blank"
        with psycopg.connect(url) as new:
            new.execute("create schema auth; create table auth.users (id uuid, email text)")
        yield url
        db.execute("drop database blank with (force)")


def test_the_printed_schema_is_all_that_set_up_applies(blank):
    with psycopg.connect(blank, autocommit=True) as db:
        db.execute(setup.whole_schema())
    assert setup.set_up(blank) == setup.SetupReport([], False, False, [], False)


def test_another_programs_table_stops_set_up_with_nothing_changed(blank):
    with psycopg.connect(blank, autocommit=True) as db:
        db.execute("create table feedback (id int)")
        with pytest.raises(SyncError, match=r"public\.feedback belongs to another program"):
            setup.set_up(blank)
        assert db.execute("select to_regnamespace('lucky_private')").fetchone() == (None,)


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("hunter2", InvalidInput),
        ("postgresql://postgres:hun@hunter2@127.0.0.1:{port}/postgres", InvalidInput),
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/postgres", SyncError),
    ],
)
def test_a_database_url_that_fails_is_not_quoted(url, error):
    with pytest.raises(error) as raised:
        setup.set_up(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value)


def test_set_up_ran_as_a_role_that_is_no_superuser(running_server):
    owner = """select rolname, rolsuper from pg_roles join pg_namespace on nspowner = pg_roles.oid
        where nspname = 'lucky_private'"""
    assert running_server.sql(owner) == [("postgres", False)]


def test_every_function_sets_its_search_path(running_server):
    """Supabase's linter warns of any that does not, as function_search_path_mutable."""
    functions = running_server.sql(
        """select oid::regprocedure::text, proconfig from pg_proc
        where proowner = 'postgres'::regrole"""
    )
    assert len(functions) > 40
    assert [name for name, config in functions if "search_path=" not in str(config)] == []


def test_the_direct_address_without_ipv6_points_to_the_session_pooler(monkeypatch):
    def unreachable(**options):
        raise psycopg.OperationalError("connection is bad: Network is unreachable")

    monkeypatch.setattr(psycopg, "connect", unreachable)
    with pytest.raises(SyncError, match=r"IPv6.*session mode.*postgres\.abc:") as raised:
        setup.set_up("postgresql://postgres:hunter2@db.abc.supabase.co:5432/postgres")
    assert "hunter2" not in str(raised.value)


def test_the_views_leave_unscored_rows_out_and_sum_costs(mine, server):
    add_run(mine.store)
    for number, fitness in enumerate([{"score": 0.5}, {"data": {"score": False}}, "good"]):
        columns = {"run_id": "r1", "generation_id": "g_r1_0", "fitness": fitness}
        add_invocation(mine.store, f"i{number}", "v_r1_0", **columns)
    mine.sync()
    stats = "select invocations, unscored, mean_score, usd_cost from lucky_generation_stats"
    assert server.sql(stats) == [(4, 1, 0.5, pytest.approx(0.008))]
    cost = "select workflow_id, model, sum(usd_cost) from lucky_cost group by 1, 2"
    assert server.sql(cost) == [("qa", "small", pytest.approx(0.008))]
