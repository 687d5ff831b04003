"""Runs, generations and scores."""

import pytest

from lucky_local import AlreadyFinished, Conflict
from tests.samples import add_version
from tests.support import refused, unchanged


@pytest.fixture
def evolution(running):
    running.evolution.create_run(run_id="r", goal_text="Be right", config={"size": 2})
    return running.evolution


def score(store, name, version, fitness, **columns):
    return store.create_workflow_invocation(
        wf_invocation_id=name, wf_version_id=version, fitness=fitness, status="completed", **columns
    )


def test_an_interrupted_run_can_be_resumed_and_a_completed_one_cannot(running, evolution):
    assert evolution.complete_run("r", "interrupted").end_time
    resumed = evolution.resume_run("r")
    assert (resumed.status, resumed.end_time) == ("running", None)
    done = evolution.complete_run("r", notes="fine")
    with unchanged(running):
        assert evolution.complete_run("r", notes="fine") == done
        with pytest.raises(AlreadyFinished):
            evolution.resume_run("r")
        with pytest.raises(AlreadyFinished):
            evolution.complete_run("r", "failed")
    with refused(running, "status"):
        evolution.complete_run("r", "running")


def test_generations_are_numbered_from_zero_and_each_number_once(running, evolution):
    first, second = (evolution.create_generation(run_id="r") for _ in range(2))
    assert (first.number, second.number) == (0, 1)
    with unchanged(running):
        assert evolution.create_generation(run_id="r", number=0) == first
        with pytest.raises(Conflict):
            evolution.create_generation(run_id="r", number=0, generation_id="other")


def test_the_last_completed_generation_tells_where_to_resume(running, evolution):
    first = evolution.create_generation(run_id="r").generation_id
    assert evolution.get_last_completed_generation("r") is None
    done = evolution.complete_generation(first, best_workflow_version_id="v1")
    with unchanged(running):
        evolution.complete_generation(first, best_workflow_version_id="v1")
    evolution.create_generation(run_id="r")
    assert evolution.get_last_completed_generation("r") == done


def test_an_invocation_without_a_score_is_counted_apart_and_never_as_zero(running, evolution):
    evolution.create_generation(run_id="r", generation_id="g")
    add_version(running, "v2", generation_id="g")
    results = [("v1", 0), ("v1", {"score": 0.5}), ("v2", True), ("v2", "good"), ("v2", None)]
    for number, (version, fitness) in enumerate(results):
        score(running, f"i{number}", version, fitness, run_id="r", generation_id="g", usd_cost=1)
    [stats] = evolution.generation_stats("r")
    assert (stats.population, stats.invocations, stats.unscored, stats.usd_cost) == (2, 5, 2, 5)
    assert (stats.mean_score, stats.best_score) == (0.5, 1)
    top = [(v.wf_version_id, v.mean_score, v.unscored) for v in evolution.top_versions("r")]
    assert top == [("v2", 1, 2), ("v1", 0.25, 0)]


@pytest.mark.parametrize(
    ("fitness", "expected"),
    [
        (0.25, 0.25),
        (False, 0),
        (10**30, 1e30),
        ({"score": 0, "accuracy": 9}, 0),
        ({"success": True, "data": {"score": 3}}, 3),
        ({"score": None, "data": {"score": 3}}, 3),
        ({"accuracy": 1}, None),
        ({"score": "1"}, None),
        ({"data": [1]}, None),
        ([1], None),
        (10**400, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_python_and_sql_find_the_same_score(on_file, fitness, expected):
    assert score(on_file, "x", "v1", fitness).score == expected
    assert on_file.evolution.top_versions()[0].mean_score == expected


def test_lineage_follows_both_parents_and_the_deprecated_one(running):
    add_version(running, "left", parent_id="v1")
    add_version(running, "right", parent1_id="v1")
    add_version(running, "child", parent1_id="left", parent2_id="right", operation="crossover")
    line = [version.wf_version_id for version in running.evolution.lineage("child")]
    assert line == ["child", "left", "right", "v1"]
