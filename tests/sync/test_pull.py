"""Bringing the server's rows into a file."""

import pytest

from lucky_local import Conflict, NotFound, Offline
from lucky_sync.inbound import pull
from tests.proxy import drop, during
from tests.samples import add_invocation, add_version
from tests.sync.records import add_generation, add_run, audit, fill_every_table, say, start
from tests.sync.sides import assert_same, in_file, on_server, set_aside, shell

FEEDBACK = "insert into feedback (feedback_id, content) values (%s, '')"


def held_ids(laptop, table):
    return {row_id for name, row_id in in_file(laptop.path) if name == table}


def test_a_pull_is_exact_and_then_brings_only_what_changed(mine, theirs, server, proxy):
    fill_every_table(theirs.store)
    theirs.sync()
    server.sql("delete from agent_threads")
    assert mine.pull().added == len(on_server(server))
    assert_same(mine, server)
    assert mine.store.sync_status().pending == 0
    theirs.store.update_workflow_invocation("wfi_1", status="completed")
    say(theirs.store, "m2")
    theirs.sync()
    proxy.requests.clear()
    report = mine.pull()
    assert (report.added, report.updated, report.skipped) == (1, 1, 0)
    assert len(proxy.calls("lucky_pull")) == 3  # a page for each table, and an empty one
    assert_same(mine, server)


def test_thousands_of_rows_with_one_time_and_one_transaction_come_once(mine, server):
    server.sql("insert into feedback select 'f' || n, '' from generate_series(1, 4500) n")
    assert mine.pull().added == 4500
    assert_same(mine, server)


def test_a_transaction_that_commits_late_is_not_skipped(mine, server):
    with server.connect() as slow:
        slow.execute(FEEDBACK, ("begun first",))
        server.sql(FEEDBACK, ("begun second",))
        assert mine.pull().added == 1
    assert mine.pull().added == 1
    assert_same(mine, server)


def test_a_commit_behind_the_cursor_during_a_pull_comes_with_the_next(
    mine, server, proxy, monkeypatch
):
    monkeypatch.setattr(pull, "PAGE_ROWS", 1)
    with server.connect() as slow:
        slow.execute(FEEDBACK, ("a",))
        server.sql(FEEDBACK, ("b",))
        server.sql(FEEDBACK, ("c",))
        proxy.on("lucky_pull", during(slow.commit))
        assert mine.pull().added == 2
    assert mine.pull().added == 1


def test_an_interrupted_pull_resumes_where_it_stopped(mine, server, proxy, monkeypatch):
    monkeypatch.setattr(pull, "PAGE_ROWS", 10)
    server.sql("insert into feedback select 'f' || n, '' from generate_series(1, 50) n")
    proxy.on("lucky_pull", drop, after=3, times=None)
    with pytest.raises(Offline):
        mine.pull()
    assert len(in_file(mine.path)) == 30
    proxy.heal()
    proxy.requests.clear()
    assert mine.pull().added == 20
    assert len(proxy.calls("lucky_pull")) == 3


def test_a_run_comes_with_the_parents_that_it_needs_and_no_more(mine, theirs):
    add_run(theirs.store, "r1")
    add_run(theirs.store, "r2")
    add_version(theirs.store, "seed", "other")
    theirs.store.datasets.create(dataset_id="d1", name="sums")
    theirs.store.datasets.create_record(dataset_id="d1", dataset_record_id="rec1")
    columns = {"run_id": "r1", "generation_id": "g_r1_0", "dataset_record_id": "rec1"}
    add_invocation(theirs.store, "borrowed", "seed", **columns)
    audit(theirs.store, "a1", "borrowed")
    audit(theirs.store, "a2", "i_r2_0")
    theirs.sync()
    mine.pull(run_id="r1")
    assert held_ids(mine, "WorkflowVersion") == {"v_r1_0", "seed"}
    assert held_ids(mine, "WorkflowInvocation") == {"i_r1_0", "borrowed"}
    assert held_ids(mine, "task_audits") == {"a1"}
    assert len(held_ids(mine, "NodeVersion")) == 4
    assert shell(mine.path, "pragma foreign_key_check") == []


def test_each_filter_has_its_own_cursor(mine, theirs, server):
    add_run(theirs.store, "r1", workflow_id="first")
    add_run(theirs.store, "r2", workflow_id="second")
    theirs.store.feedback.create(content="of no run")
    theirs.sync()
    mine.pull(workflow_id="second")
    assert held_ids(mine, "EvolutionRun") == {"r2"}
    mine.pull(run_id="r1")
    add_generation(theirs.store, "r1", 1, "first")
    theirs.sync()
    assert mine.pull(workflow_id="second").added == 0
    assert mine.pull(run_id="r1").added == 7
    assert mine.pull().added == 1
    assert_same(mine, server)


@pytest.mark.parametrize("filter_", ["run_id", "workflow_id"])
def test_a_filter_that_names_nothing_is_an_error(mine, filter_):
    with pytest.raises(NotFound, match="is not on the server"):
        mine.pull(**{filter_: "it's %s; --"})


def test_pulled_rows_are_read_only(mine, theirs):
    add_version(theirs.store)
    start(theirs.store)
    theirs.sync()
    mine.pull()
    with pytest.raises(Conflict, match="teammate"):
        mine.store.update_workflow_invocation("wfi_1", feedback="mine")
    with pytest.raises(Conflict, match="teammate"):
        say(mine.store, "m1")
    assert mine.sync().sent == 0


def test_own_rows_can_be_carried_on_from_a_second_laptop(mine, my_other, server):
    add_version(mine.store)
    start(mine.store)
    mine.sync()
    my_other.pull()
    say(my_other.store, "m1")
    my_other.store.update_workflow_invocation("wfi_1", status="completed")
    assert my_other.sync().complete
    assert mine.verify().behind == 1
    mine.pull()
    mine.store.update_workflow_invocation("wfi_1", feedback="back here")
    assert mine.sync().complete
    assert_same(mine, server)


def test_a_pull_never_replaces_an_unsent_change(mine, my_other):
    add_version(mine.store)
    start(mine.store)
    mine.sync()
    my_other.pull()
    my_other.store.update_workflow_invocation("wfi_1", feedback="there")
    my_other.sync()
    mine.store.update_workflow_invocation("wfi_1", feedback="here")
    mine.pull()
    assert mine.sync(pull=True).set_aside == 1
    assert mine.store.load_workflow_invocation("wfi_1").feedback == "here"


def test_an_edit_made_on_the_server_does_not_replace_what_was_written_here(mine, server):
    mine.store.feedback.create(feedback_id="f1", content="written")
    mine.sync()
    server.sql("update feedback set content = 'edited'")
    assert mine.pull().skipped == 1
    assert mine.store.feedback.load("f1").content == "written"
    assert set_aside(mine)["f1"][1] == ["content"]


@pytest.fixture
def clash(mine, theirs, monkeypatch):
    monkeypatch.setattr(pull, "PAGE_ROWS", 2)
    for each, feedback in ((mine, "mine"), (theirs, "theirs")):
        add_version(each.store)
        start(each.store, feedback=feedback, start_time="2026-01-01T00:00:00Z")
    for number in range(6):
        say(theirs.store, f"m{number}")
    theirs.sync()


def test_a_clashing_row_gets_no_children_and_each_is_reported_once(clash, mine):
    report = mine.pull()
    assert report.skipped == 7
    assert sorted(p.id for p in report.problems) == [*(f"m{n}" for n in range(6)), "wfi_1"]
    assert mine.store.messages.history("wfi_1") == []
    assert set_aside(mine)["wfi_1"][1] == ["feedback"]
    assert mine.pull().skipped == 0


def test_what_a_clash_kept_out_comes_once_it_is_settled(clash, mine):
    mine.pull()
    mine.store.update_workflow_invocation("wfi_1", feedback="theirs")
    assert mine.sync(pull=True).pulled.added == 6


def test_a_row_that_this_file_cannot_hold_is_reported_and_the_rest_come(mine, server):
    server.sql(FEEDBACK, ("good",))
    server.sql("insert into feedback values ('bad', '', null, null, null, 'infinity')")
    server.sql(
        """insert into "Evaluator" (evaluator_id, name, config) values ('deep', '', %s)""",
        ("[" * 2000 + "]" * 2000,),
    )
    report = mine.pull()
    assert (report.added, {problem.id for problem in report.problems}) == (1, {"bad", "deep"})


def test_a_pruned_node_comes_back_only_if_another_row_needs_it(mine, theirs, server):
    add_version(theirs.store)
    for name in ("wfi_1", "wfi_2"):
        add_invocation(theirs.store, name)
    theirs.sync()
    mine.pull()
    shell(mine.path, "insert into lucky_state values ('rules_off', 'true')")
    shell(mine.path, 'delete from "Message"')
    shell(mine.path, 'delete from "NodeInvocation"')
    shell(mine.path, "delete from lucky_state where key = 'rules_off' or key glob 'cursor:*'")
    shell(mine.path, "update lucky_ledger set pruned_at = '2026' where tbl = 'WorkflowInvocation'")
    needed = theirs.store.nodes.list_invocations("wfi_1")[0].node_invocation_id
    start(theirs.store, "wfi_3")
    say(theirs.store, "m1", wf_invocation_id="wfi_3", origin_invocation_id=needed)
    theirs.sync()
    mine.pull()
    assert (held_ids(mine, "NodeInvocation"), held_ids(mine, "Message")) == ({needed}, {"m1"})


@pytest.mark.parametrize("only", [{"run_id": "r1"}, {"workflow_id": "qa"}])
def test_a_filter_brings_an_audit_that_arrived_before_its_invocation(mine, theirs, only):
    audit(theirs.store, "early", "i_r1_1")
    theirs.sync()
    add_run(theirs.store)
    theirs.sync()
    mine.pull(**only)
    add_generation(theirs.store, "r1", 1)
    theirs.sync()
    mine.pull(**only)
    assert held_ids(mine, "task_audits") == {"early"}
