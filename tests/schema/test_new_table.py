"""A model's declaration and two migrations are all that a synced table needs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from lucky_schema.tables.base import Row, key

EXAMPLE = Path(__file__).with_name("new_table")
UNDO = """drop table "Remark"; delete from lucky_private.tables where name = 'Remark';
    delete from lucky_private.migrations where version = '99999999999999'"""


@pytest.fixture
def with_remarks(server):
    server.sql((EXAMPLE / "supabase.sql").read_text())
    yield server
    server.sql(UNDO)


def test_a_table_without_a_declaration_fails_at_import():
    with pytest.raises(TypeError, match="Undeclared needs `__declaration__"):

        class Undeclared(Row, table=True):
            id: str = key()


def test_privacy_pull_export_and_delete_follow_the_declaration(with_remarks, accounts, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[2]), prepend=os.pathsep)
    done = subprocess.run(
        [sys.executable, "-m", "tests.schema.new_table.scenario"],
        input=json.dumps({"mine": accounts[0].settings(), "theirs": accounts[1].settings()}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    on_server = with_remarks.sql('select remark_id from "Remark" order by 1')
    assert on_server == [("other",), ("reply",), ("shared",)]
    assert json.loads(done.stdout) == {
        "pulled": ["shared"],
        "verified": True,
        "exported": ["reply", "shared"],
        "after_delete": ["later_private", "other", "reply", "shared"],
    }

    with with_remarks.connect() as db:
        claims = json.dumps({"sub": accounts[0].id})
        db.execute("select set_config('request.jwt.claims', %s, true)", (claims,))
        db.execute("set local role authenticated")
        with pytest.raises(psycopg.Error, match="append-only"):
            db.execute("""update "Remark" set content = 'changed'""")
