"""A store with a run in it, and moving rows between stores."""

import sqlite3
from contextlib import closing

from lucky_schema.catalog import TABLES
from tests.samples import add_invocation, add_version


def fill(store):
    """Run r, whose best version descends from another workflow's, and a bystander."""
    add_version(store, "seed", "seeds")
    add_invocation(store, "of_seed", "seed")
    store.datasets.add("d", [{"workflow_input": n, "ground_truth": n} for n in range(2)])
    store.evolution.create_run(run_id="r", goal_text="Do better", config={})
    store.evolution.create_generation(run_id="r", generation_id="g")
    add_version(store, generation_id="g", parent1_id="seed", operation="mutation")
    case = store.datasets.records("d")[0].dataset_record_id
    add_invocation(store, run_id="r", generation_id="g", dataset_record_id=case)
    store.evals.create(wf_inv_id="wfi_1", accuracy=0.1)
    store.evolution.complete_generation("g", best_workflow_version_id="v1")
    add_version(store, "bystander", "other")


def carry(source, target, name="out.jsonl", **scope):
    source.files.export_jsonl(name, **scope)
    return target.files.import_jsonl(name)


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return {t.name: db.execute(f"{t.select} ORDER BY 1").fetchall() for t in TABLES.values()}
