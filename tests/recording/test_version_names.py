"""`store.version`, and names in place of a version's ID."""

import pytest

from lucky_local import InvalidInput, LuckyWarning, NotFound
from tests.recorded import add_cases, add_run, ran
from tests.samples import DSL, add_version
from tests.support import refused, unchanged

PLAIN, COT, TERSE = ({"prompt": text} for text in ("Answer.", "Think step by step.", "Be brief."))


def id_of(store, name):
    return store.load_workflow_version(name).wf_version_id


def test_the_id_depends_on_the_workflow_and_the_config_alone(store):
    first = store.version("solver", {"prompt": "Answer.", "temperature": 1})
    parent = store.version("solver", COT)
    assert first.wf_version_id == "wf_ver_e0248a16-3089-849c-b850-6feda93c37c8"
    assert first.config == {"prompt": "Answer.", "temperature": 1}
    with unchanged(store):
        again = store.version("solver", {"temperature": 1.0, "prompt": "Answer."}, parents=[parent])
    assert again == first
    assert store.version("solver", first.dsl, name="plain") == first
    assert store.version("checker", first.config).wf_version_id != first.wf_version_id
    assert {workflow.wf_id for workflow in store.list_workflows()} == {"solver", "checker"}


def test_parents_may_be_versions_ids_or_names(store):
    plain, cot = store.version("solver", PLAIN, name="plain"), store.version("solver", COT)
    store.version("checker", PLAIN, name="plain")
    child = store.version("solver", TERSE, parents=["plain", cot])
    assert (child.operation, child.parent_ids) == (
        "crossover",
        [plain.wf_version_id, cot.wf_version_id],
    )
    assert store.version("solver", {}, parents=cot.wf_version_id).operation == "mutation"
    with refused(store, "parents"):
        store.version("solver", {"n": 1}, parents=[plain, cot, child])
    with unchanged(store), pytest.raises(NotFound, match=r"'nobody'.*in use are plain"):
        store.version("new", {"n": 1}, parents=["nobody"])


@pytest.mark.parametrize(
    ("field", "arguments"),
    [
        ("config", {"config": "Think."}),
        ("config", {"config": None}),
        ("config", {"config": {"client": object()}}),
        ("name", {"name": ""}),
        ("name", {"name": "v1"}),
        ("parents", {"parents": 3}),
        ("workflow_id", {"workflow_id": None}),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(store, field, arguments):
    add_version(store, "v1")
    with refused(store, field):
        store.version(**{"workflow_id": "solver", "config": PLAIN, **arguments})


def test_a_name_moves_to_a_new_config_and_back_and_says_so(store):
    first = store.version("solver", PLAIN, name="best")
    with unchanged(store):
        store.version("solver", PLAIN, name="best")
    with pytest.warns(LuckyWarning, match="'best' moved from version wf_ver_"):
        second = store.version("solver", COT, name="best")
    assert id_of(store, "best") == second.wf_version_id
    assert (store.version_names(first), store.version_names("best")) == ([], ["best"])
    with pytest.warns(LuckyWarning):
        store.version("solver", PLAIN, name="best")
    assert id_of(store, "best") == first.wf_version_id


def test_a_name_that_has_moved_deletes_nothing(file_store):
    first = file_store.version("solver", PLAIN, name="best")
    with pytest.warns(LuckyWarning):
        second = file_store.version("solver", COT, name="best")
    with unchanged(file_store), pytest.raises(InvalidInput, match=second.wf_version_id):
        file_store.delete("best")
    file_store.delete(second.wf_version_id)
    assert id_of(file_store, "best") == first.wf_version_id


def test_a_name_that_two_workflows_use_needs_the_workflow(store):
    solver, checker = (store.version(each, PLAIN, name="plain") for each in ("solver", "checker"))
    with pytest.raises(InvalidInput, match="ambiguous") as raised:
        store.load_workflow_version("plain")
    assert solver.wf_version_id in str(raised.value)
    assert checker.wf_version_id in str(raised.value)
    assert id_of(store, "solver/plain") == solver.wf_version_id


def test_a_name_works_in_every_method_that_takes_an_id(store):
    version_id = store.version("qa", DSL, name="cot").wf_version_id
    cases, place = add_cases(store, 2), add_run(store)
    store.create_workflow_invocation(wf_invocation_id="i", wf_version_id="cot", **place)
    again = store.create_workflow_invocation(wf_invocation_id="i", wf_version_id="cot")
    with store.invocation("i", "cot") as run, run.node("solver", wf_version_id="cot") as node:
        node.usd_cost = 1
    ran(store, "cot", 1, cases[0])
    alone = store.nodes.create_node_invocation_start(wf_version_id="cot", node_id="judge")
    saved = store.nodes.save_node_version(wf_version_id="cot", node_id="extra")
    child = {"workflow_id": "qa", "dsl": {}, "commit_message": "child"}
    by_name = store.create_workflow_version(**child, parent1_id="cot")
    evolution = store.evolution
    ended = evolution.complete_generation(place["generation_id"], best_workflow_version_id="cot")
    begun = evolution.create_generation(run_id="run_1", best_workflow_version_id="cot")
    assert by_name == store.create_workflow_version(**child, parent1_id=version_id)
    assert {
        *(again.wf_version_id, alone.wf_version_id, saved.wf_version_id, by_name.parent1_id),
        *(ended.best_workflow_version_id, begun.best_workflow_version_id),
        *(evolution.lineage("cot")[0].wf_version_id, store.diff("cot", "cot").a),
        *(store.find("cot").id, store.update_workflow_memory("cot", memory={}).wf_version_id),
    } == {version_id}
    assert store.workflow_version_exists("cot")
    assert store.load_workflow_config("cot")["entryNodeId"] == "solver"
    assert len(store.list_invocations(wf_version_id="cot")) == 2
    assert len(store.nodes.list_versions("cot")) == 3
    assert len(store.nodes.list_invocations(wf_version_id="cot")) == 2
    assert store.nodes.total_cost(wf_version_id="cot") == 1


def test_teammates_share_a_config_whatever_its_parents_and_names(mine, theirs):
    mine.store.version("solver", COT, name="cot", parents=[mine.store.version("solver", PLAIN)])
    cot = theirs.store.version("solver", COT, name="steps")
    theirs.store.version("solver", PLAIN, parents=[cot])
    ran(theirs.store, "steps", 1)
    mine.sync()
    assert theirs.sync().set_aside == 0
    for laptop in (mine, theirs):
        assert not laptop.pull().skipped
        assert laptop.verify().matches
        assert sorted(laptop.store.version_names(cot)) == ["cot", "steps"]
        assert len(laptop.store.list_invocations(wf_version_id="cot")) == 1


def test_a_pull_before_the_push_and_an_import_share_it_too(mine, theirs, tmp_path):
    mine.store.version("solver", COT, name="cot", parents=[mine.store.version("solver", PLAIN)])
    mine.sync()
    mine.store.files.export_jsonl(tmp_path / "mine.jsonl")
    theirs.store.version("solver", PLAIN, parents=[theirs.store.version("solver", COT)])
    theirs.store.files.import_jsonl(tmp_path / "mine.jsonl")
    assert not theirs.pull().skipped
    assert theirs.sync().set_aside == 0
    assert theirs.store.load_workflow_version("cot").parent_ids == []


def test_a_hand_chosen_id_with_other_parents_still_conflicts(mine, theirs):
    for laptop, parent in ((mine, None), (theirs, "v0")):
        add_version(laptop.store, "v0")
        add_version(laptop.store, "v1", parent1_id=parent)
    mine.sync()
    assert theirs.sync().set_aside == 1


def test_a_name_given_twice_at_once_is_ambiguous_until_someone_settles_it(mine, theirs):
    mine.store.version("solver", PLAIN, name="best")
    cot = theirs.store.version("solver", COT, name="best")
    mine.sync()
    theirs.sync()
    theirs.pull()
    with pytest.raises(InvalidInput, match=f"ambiguous.*{cot.wf_version_id}"):
        theirs.store.load_workflow_version("best")
    with pytest.warns(LuckyWarning):
        theirs.store.version("solver", COT, name="best")
    theirs.sync()
    mine.pull()
    assert id_of(mine.store, "best") == cot.wf_version_id
