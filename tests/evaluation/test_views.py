"""The server's views give what the library gives, on random mixes of every kind of invocation."""

import math
import random
import warnings
from dataclasses import asdict

import pytest
from psycopg.rows import dict_row

import lucky_local
from lucky_schema.interruptions import ERROR_TYPES, was_interrupted
from tests.recorded import add_node, add_splits, at, ran

SCORES = {
    "pass_fail": [True, False],
    "losses": [-3, -0.5, {"score": -1.25}, 0.5],
    "any": [0, 0.25, 1, {"data": {"score": 2}}, "NaN", {"score": "-Infinity"}, -1e305, "A", None],
}
ERRORS = [
    *({"error": {"type": each}} for each in (*ERROR_TYPES, *["ValueError"] * 9)),
    {"error": {"type": "Custom", "interrupted": True}},
    {"error": {"type": "Stale"}, "lucky_error": {"type": "ValueError"}},
    {"error": "text"},
]


def add_attempt(store, pick, version, case, scores, place):
    status = pick(["completed"] * 6 + ["failed"] * 3 + ["running", "rolled_back"])
    mark = pick([{}, {}, {"repeat": 0}, {"repeat": 0}, {"repeat": 1}, {"repeat": 0, "reused": "x"}])
    start = pick(range(5))
    invocation = ran(
        *(store, version, pick([None, pick(scores)]) if status == "failed" else pick(scores), case),
        status=status,
        extras={"lucky_evaluate": mark, **(pick(ERRORS) if status == "failed" else {})},
        start_time=at(start),
        end_time=None if status == "running" else at(start + 1.5),
        usd_cost=pick([0, 0.5]),
        workflow_output=pick([None, {"n": 1}]),
        actual_output=pick([None, "text"]),
        **place,
    )
    if paid := pick([None, None, {"usd_cost": 2}, {"metadata": {"usage": {"input_tokens": 3}}}]):
        add_node(store, lucky_local.new_id(), invocation=invocation, status="completed", **paid)
    return invocation


def fill(store):
    pick = random.Random(7).choice
    add_splits(store, train=2, val=6)
    add_splits(store, test=8)
    splits = add_splits(store, train=2, val=6)  # changed back
    splits = add_splits(store, train=2, val=2, test=2) | {"dropped": splits["val"][-2:]}
    with warnings.catch_warnings(action="ignore"):
        versions = [store.version("qa", {"n": n}, name=f"v{n % 3}") for n in range(4)]
    with store.transaction():
        for kind, scores in SCORES.items():
            for used in (splits, ["train", "test"], ["train"]):
                run = store.evolution.create_run(goal_text=kind, config={}).run_id
                cases = [None, *(case for split in used for case in splits[split])]
                for size in (0, 6, 15, 40):
                    generation = store.evolution.create_generation(run_id=run).generation_id
                    place = {"run_id": run, "generation_id": generation}
                    for _ in range(size):
                        version = pick(versions).wf_version_id
                        add_attempt(store, pick, version, pick(cases), scores, place)
    for invocation in store.list_invocations(limit=5):
        for _ in range(8):
            value = pick([0, 0.5, 1, 1, None, math.nan])
            store.scores.add(invocation.wf_invocation_id, pick("ab"), value, author=pick("xyz"))


def assert_same(served, expected):
    assert served.keys() == expected.keys()
    for key, row in served.items():
        numbers = {name for name, value in expected[key].items() if isinstance(value, float)}
        for name, value in expected[key].items():
            assert row[name] == (pytest.approx(value) if name in numbers else value), (name, row)


def test_the_views_agree_with_the_library(mine, server):
    store = mine.store
    fill(store)
    mine.sync()

    def view(name, *keys):
        with server.connect() as connection:
            rows = connection.cursor(row_factory=dict_row).execute(f"select * from {name}")
            return {tuple(row[key] for key in keys): row for row in rows}

    runs = store.evolution.list_runs()
    stats = [each for run in runs for each in store.evolution.generation_stats(run.run_id)]
    assert {each.split for each in stats} == {"val", "test", "train"}
    assert_same(
        view("lucky_generation_stats", "generation_id"),
        {(each.generation_id,): asdict(each) for each in stats},
    )

    invocations = store.list_invocations()
    costs = store.invocation_costs(each.wf_invocation_id for each in invocations)
    traces = {each.wf_invocation_id: store.trace(each.wf_invocation_id) for each in invocations}
    assert all(costs[key].usd_cost == trace.usd_cost for key, trace in traces.items())
    assert_same(
        view("lucky_invocation_results", "wf_invocation_id"),
        {
            (key,): {
                "score": trace.score,
                "answer": trace.invocation.answer,
                "seconds": trace.seconds,
                "interrupted": was_interrupted(trace.invocation),
                **costs[key]._asdict(),
            }
            for key, trace in traces.items()
        },
    )

    rows = store.results("sums", split="all", metric="fitness", cases=True).rows
    current = {row.dataset_record_id for row in rows}
    served = view("lucky_case_results", "wf_version_id", "dataset_record_id")
    assert_same(
        {key: row for key, row in served.items() if key[1] in current},
        {
            (row.wf_version_id, row.dataset_record_id): {
                "value": row.value,
                "failed": row.failed,
                "invocations": row.invocations,
                "splits": [row.split],
            }
            for row in rows
        },
    )

    expected = {}
    for score in store.scores.list(latest=True):
        expected.setdefault((score.wf_invocation_id, score.name), []).append(score.value)
    for key, values in expected.items():
        numbers = [value for value in values if value is not None]
        invalid = any(map(math.isnan, numbers))
        mean = sum(numbers) / len(numbers) if numbers and not invalid else None
        expected[key] = {"value": mean, "invalid": invalid}
    assert_same(view("lucky_scores", "wf_invocation_id", "name"), expected)

    ids = [version.wf_version_id for version in store.list_versions()]
    names = {(key, name) for key in ids for name in store.version_names(key)}
    assert view("lucky_version_names", "wf_version_id", "name").keys() == names
