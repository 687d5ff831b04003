"""Scored invocations for these tests to ask about."""

from datetime import UTC, datetime, timedelta

from lucky_local import new_id
from tests.samples import add_version

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def add_cases(store, count):
    store.datasets.add("sums", [{"workflow_input": f"question {n}"} for n in range(count)])
    return [case.dataset_record_id for case in store.datasets.records("sums")]


def ran(store, version, fitness=None, case=None, name=None, **columns):
    return store.create_workflow_invocation(
        wf_invocation_id=name or new_id("wfi"),
        wf_version_id=version,
        fitness=fitness,
        dataset_record_id=case,
        **{"status": "completed", **columns},
    ).wf_invocation_id


def add_splits(store, **sizes):
    """The cases of `add_cases`, dealt out to splits in order. Gives each split's case IDs."""
    splits = [split for split, size in sizes.items() for _ in range(size)]
    store.datasets.add(
        "sums", [{"input": f"question {n}", "split": s} for n, s in enumerate(splits)]
    )
    return {
        split: [case.dataset_record_id for case in store.datasets.cases("sums", split=split)]
        for split in sizes
    }


def add_scored(store, version, cases, scores, workflow_id="qa", **columns):
    """A version that completed the first cases with these scores. Gives the invocations' IDs."""
    add_version(store, version, workflow_id)
    pairs = zip(cases, scores, strict=False)
    return [ran(store, version, score, case, **columns) for case, score in pairs]


def add_pair(store, won=0, lost=0, tied=0):
    """Versions `old` and `new`, on cases that `new` wins, loses and ties."""
    scores = [(0, 1)] * won + [(1, 0)] * lost + [(1, 1)] * tied
    cases = add_cases(store, len(scores) or 1)
    with store.transaction():
        add_version(store, "old")
        add_version(store, "new")
        for case, (old, new) in zip(cases, scores, strict=False):
            ran(store, "old", old, case)
            ran(store, "new", new, case)
    return cases


def add_run(store, run_id="run_1"):
    """A run with one generation. Gives the columns that put an invocation in it."""
    store.evolution.create_run(run_id=run_id, goal_text="Add well", config={})
    generation = store.evolution.create_generation(run_id=run_id)
    return {"run_id": run_id, "generation_id": generation.generation_id}


def add_node(store, name, parent=None, invocation="wfi_1", **columns):
    return store.nodes.create_node_invocation_start(
        wf_invocation_id=invocation,
        node_invocation_id=name,
        parent_node_invocation_id=parent,
        **{"node_id": name, **columns},
    )
