"""What becomes of each row that is pushed."""

import pytest

import lucky_local
from lucky_sync.outbound import push
from tests.samples import DSL, add_invocation, add_version
from tests.sync.records import add_generation, add_run, fill_every_table, say, start
from tests.sync.sides import TEAM, assert_same, ids, in_file, on_server, set_aside

SOLVER_ONLY = {"nodes": DSL["nodes"][:1]}


def revision(server):
    return server.sql('select lucky_rev from "WorkflowInvocation"')[0][0]


def test_new_rows_of_every_table_travel_together(mine, server, proxy):
    fill_every_table(mine.store)
    report = mine.sync()
    assert {table for table, _ in on_server(server)} == {table.name for table in TEAM}
    assert_same(mine, server)
    assert (report.sent, report.complete) == (len(in_file(mine.path)), True)
    assert len(proxy.calls("lucky_push")) == 2  # the second adds the generation's best version


def test_recording_and_syncing_again_sends_nothing(mine, server, proxy):
    add_version(mine.store)
    start(mine.store)
    mine.sync()
    add_version(mine.store)
    start(mine.store)
    assert mine.sync().sent == 0
    assert len(proxy.calls("lucky_push")) == 1


def test_every_kind_of_store_syncs(store, server, accounts, monkeypatch):
    for name, value in accounts[0].settings().items():
        monkeypatch.setenv(name, value)
    add_version(store)
    assert store.sync().sent == store.verify().checked == len(on_server(server)) == 4
    assert store.pull().added == 0


def test_sync_is_refused_inside_a_transaction(mine):
    with mine.store.transaction(), pytest.raises(lucky_local.SyncError, match="committed"):
        mine.sync()


def test_an_owner_updates_and_the_token_advances_even_for_equal_content(mine, server):
    add_version(mine.store)
    start(mine.store, feedback="a")
    mine.sync()
    first = revision(server)
    mine.store.update_workflow_invocation("wfi_1", feedback="b")
    mine.store.update_workflow_invocation("wfi_1", feedback="a")
    mine.sync()
    assert revision(server) != first
    mine.store.update_workflow_invocation("wfi_1", status="completed", fitness=1)
    assert mine.sync().sent == 1
    assert_same(mine, server)


def test_two_laptops_with_the_same_row_are_both_acknowledged(mine, theirs, server, accounts):
    for each in (mine, theirs):
        add_version(each.store)
        start(each.store, start_time="2026-01-01T00:00:00Z")
    mine.sync()
    report = theirs.sync()
    assert (report.sent, report.shared, report.complete) == (5, 5, True)
    assert server.sql('select lucky_owner from "WorkflowInvocation"') == [(accounts[0].id,)]


def test_two_laptops_with_different_rows_conflict_and_both_stay(mine, theirs, server):
    for each, question in ((mine, "mine"), (theirs, "theirs")):
        add_version(each.store)
        start(each.store, workflow_input=question, start_time="2026-01-01T00:00:00Z")
    say(theirs.store, "m1")
    mine.sync()
    report = theirs.sync()
    assert (report.set_aside, report.waiting, report.complete) == (1, 1, False)
    assert set_aside(theirs) == {
        "wfi_1": ("Someone else has a different row with this ID.", ["workflow_input"])
    }
    assert theirs.store.load_workflow_invocation("wfi_1").workflow_input == "theirs"
    say(theirs.store, "m2")  # a later child waits too
    assert theirs.sync().waiting == 2
    assert_same(mine, server)


def test_a_definition_is_shared_despite_times_description_and_memory(mine, theirs, server):
    add_version(mine.store)
    theirs.store.ensure_workflow_exists("qa", "Other words", clerk_id="teammate")
    remembering = [{**node, "memory": {"seen": 1}} for node in DSL["nodes"]]
    add_version(theirs.store, dsl={**DSL, "nodes": remembering, "memory": {"seen": 2}})
    mine.sync()
    assert theirs.sync().shared == 4
    assert_same(mine, server)
    add_invocation(theirs.store)
    assert theirs.sync().complete
    assert theirs.verify().matches


def test_a_different_version_holds_back_all_that_descends_from_it(mine, theirs, server):
    add_version(mine.store)
    add_version(theirs.store, dsl=SOLVER_ONLY)
    add_version(theirs.store, "v2", parent1_id="v1")
    add_invocation(theirs.store, version="v2")
    mine.sync()
    assert theirs.sync().waiting == 7
    assert set_aside(theirs)["v1"][1] == ["dsl"]
    assert_same(mine, server)


def test_an_update_from_a_file_that_is_behind_is_a_conflict(mine, my_other, server):
    add_version(mine.store)
    start(mine.store)
    mine.sync()
    my_other.pull()
    my_other.store.update_workflow_invocation("wfi_1", feedback="first")
    my_other.sync()
    mine.store.update_workflow_invocation("wfi_1", feedback="second")
    mine.sync()
    assert "changed since" in set_aside(mine)["wfi_1"][0]
    assert_same(my_other, server)


def test_a_refused_row_that_is_mended_goes_up_with_its_children(mine, server, tamper):
    tamper(
        """alter table "WorkflowInvocation" add constraint polite check (feedback <> 'rude')""",
        'alter table "WorkflowInvocation" drop constraint polite',
    )
    add_version(mine.store)
    add_invocation(mine.store, feedback="rude")
    assert mine.sync().waiting == 2
    mine.store.update_workflow_invocation("wfi_1", feedback="kind")
    assert mine.sync().complete
    assert_same(mine, server)


@pytest.mark.filterwarnings("ignore::lucky_local.LuckyWarning")
@pytest.mark.parametrize("pull_first", [False, True])
def test_a_replaced_version_drops_its_nodes_everywhere(mine, theirs, server, pull_first):
    add_version(mine.store)
    mine.sync()
    theirs.pull()
    add_version(mine.store, dsl=SOLVER_ONLY)
    if pull_first:
        assert mine.pull().added == 0
    assert mine.sync().complete
    theirs.pull()
    assert server.sql('select node_id from "NodeVersion"') == [("solver",)]
    assert_same(mine, server)
    assert_same(theirs, server)


@pytest.mark.filterwarnings("ignore::lucky_local.LuckyWarning")
def test_a_version_that_a_teammate_has_run_is_not_replaced(mine, theirs, server):
    add_version(mine.store)
    mine.sync()
    theirs.pull()
    add_invocation(theirs.store)
    theirs.sync()
    add_version(mine.store, dsl=SOLVER_ONLY)
    mine.sync()
    assert set_aside(mine)["v1"][1] == ["dsl"]
    assert_same(theirs, server)


def test_memory_changes_after_a_version_has_run(mine, server):
    add_version(mine.store)
    add_invocation(mine.store)
    mine.sync()
    mine.store.update_workflow_memory("v1", memory={"learnt": "carry the one"})
    node = mine.store.nodes.list_versions("v1")[0]
    mine.store.nodes.update_node_memory(node.node_version_id, {"seen": 3})
    assert mine.sync().complete
    assert_same(mine, server)


@pytest.mark.parametrize("rows", [1, 4, 2000])
def test_generations_and_best_versions_arrive_at_any_batch_size(mine, server, monkeypatch, rows):
    monkeypatch.setattr(push, "MAX_BATCH_ROWS", rows)
    add_run(mine.store, generations=3)
    assert mine.sync().sent == len(in_file(mine.path))
    assert_same(mine, server)


def test_a_generation_goes_without_a_best_version_that_was_refused(mine, theirs, server):
    add_version(theirs.store, "v_r1_0", dsl=SOLVER_ONLY)
    theirs.sync()
    add_run(mine.store)
    assert not mine.sync().complete
    assert server.sql(
        'select best_workflow_version_id, end_time > start_time from "Generation"'
    ) == [(None, True)]


def test_a_run_resumed_by_a_second_store_is_one_run_of_ten_generations(mine, laptop, server):
    add_run(mine.store, generations=5)
    mine.store.evolution.complete_run("r1", "interrupted")
    mine.sync()
    mine.store.close()
    again = laptop(mine.env, "mine")
    again.store.evolution.resume_run("r1")
    for number in range(5, 10):
        add_generation(again.store, "r1", number)
    again.store.evolution.complete_run("r1", "completed")
    assert again.sync().complete
    assert ids(server, "EvolutionRun") == {"r1"}
    assert server.sql(
        "select number, population, mean_score from lucky_generation_stats order by 1"
    ) == [(number, 1, 1.0) for number in range(10)]
    assert_same(again, server)


def test_a_local_delete_stays_local(mine, server):
    mine.store.feedback.create(feedback_id="f1", content="sent")
    mine.sync()
    mine.store.feedback.create(feedback_id="f2", content="never sent")
    with mine.store.session() as session:
        for feedback_id in ("f1", "f2"):
            session.delete(session.get(lucky_local.Feedback, feedback_id))
    assert mine.sync().complete
    assert ids(server, "feedback") == {"f1"}
