"""Proving that the server has what the file has, and mending it where it does not."""

import pytest

from lucky_sync.reconcile import verify
from tests.samples import add_version
from tests.sync.records import fill_every_table, say, start
from tests.sync.sides import TEAM, assert_same, in_file, on_server, set_aside

REWORD = """update "Message" set payload = '"altered"' where msg_id = 'm1'"""


@pytest.fixture(autouse=True)
def _synced(mine, monkeypatch):
    monkeypatch.setattr(verify, "CHUNK_ROWS", 3)
    fill_every_table(mine.store)
    mine.sync()


def found(report):
    return {(problem.id, problem.reason, problem.fields) for problem in report.problems}


def test_equal_sides_match_and_nothing_is_downloaded(mine, proxy):
    report = mine.verify()
    assert (report.matches, report.checked) == (True, len(in_file(mine.path)))
    assert proxy.calls("lucky_fetch") == []


def test_unsent_rows_are_no_match(mine):
    say(mine.store, "m2")
    report = mine.verify()
    assert (report.matches, report.unsent, report.problems) == (False, 1, [])


def test_a_deleted_and_an_altered_row_are_found_and_repaired(mine, server):
    server.sql("delete from feedback")
    server.sql(REWORD)
    report = mine.verify()
    assert found(report) == {("f1", "missing", ()), ("m1", "differs", ("payload",))}
    assert (report.matches, mine.store.sync_status().pending) == (False, 0)
    report = mine.verify(repair=True)
    assert (report.repaired, report.matches) == (2, True)
    assert_same(mine, server)


def test_a_change_that_went_round_the_triggers_is_found(mine, server):
    server.sql(f"set session_replication_role = replica; {REWORD}")
    assert found(mine.verify(repair=True)) == {("m1", "differs", ("payload",))}


def test_a_number_spelled_otherwise_is_no_difference(mine, server):
    server.sql("""update "DatasetRecord" set ground_truth = '4.00'""")
    assert mine.verify().matches


def test_repair_fills_emptied_tables(mine, server):
    server.sql(f"truncate {', '.join(table.quoted for table in TEAM)} cascade")
    report = mine.verify(repair=True)
    assert report.missing == report.repaired == len(in_file(mine.path))
    assert_same(mine, server)


def test_only_rows_that_match_afterwards_count_as_repaired(mine, server, tamper):
    server.sql("delete from feedback; delete from task_audits; delete from agent_threads")
    tamper(
        """create function shout() returns trigger language plpgsql
          as $$ begin new.content := upper(new.content); return new; end $$;
        create trigger shout before insert on feedback for each row execute function shout();
        alter table task_audits add constraint closed check (false)""",
        "drop function shout cascade; alter table task_audits drop constraint closed",
    )
    report = mine.verify(repair=True)
    assert (report.missing, report.repaired, report.matches) == (3, 1, False)


def test_other_rows_that_are_refused_meanwhile_do_not_lower_the_count(mine, theirs, server):
    for each, content in ((mine, "mine"), (theirs, "theirs")):
        each.store.feedback.create(feedback_id="f2", content=content)
    theirs.sync()
    server.sql(REWORD)
    report = mine.verify(repair=True)
    assert (report.repaired, report.unsent) == (1, 1)


def test_repair_never_overwrites_anothers_row(mine, theirs, server):
    server.sql("delete from feedback")
    theirs.store.feedback.create(feedback_id="f1", content="Theirs")
    theirs.sync()
    assert mine.verify(repair=True).repaired == 0
    assert "f1" in set_aside(mine)
    assert on_server(server)["feedback", "f1"]["content"] == "Theirs"


def test_a_teammates_rows_are_reported_and_left_to_them(mine, theirs, server):
    theirs.pull()
    server.sql("delete from feedback")
    mine.store.update_workflow_invocation("wfi_1", status="completed")
    mine.sync()
    report = theirs.verify(repair=True)
    assert (report.missing, report.behind, report.repaired) == (1, 1, 0)
    assert ("feedback", "f1") not in on_server(server)


def test_requests_shrink_to_what_the_server_takes(mine, server, proxy, monkeypatch):
    monkeypatch.setattr(verify, "CHUNK_ROWS", 2000)
    add_version(mine.store)
    for number in range(60):
        start(mine.store, f"an invocation with a long name {number}")
    mine.sync()
    server.sql("""update "WorkflowInvocation" set feedback = 'altered'""")
    proxy.size_cap = 2000
    assert mine.verify().differing == 62
