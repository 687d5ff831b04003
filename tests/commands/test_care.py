"""Backing up, deleting and pruning."""

import asyncio
import json
import threading
from datetime import UTC, datetime

import pytest

import lucky_local
from lucky_local._recording.costs import save_before_prune
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_sync import operations
from lucky_sync.maintenance.prune import prune
from tests.samples import add_invocation, add_version

LONG_AGO = "2020-01-01T00:00:00Z"


def add_run(store, run_id="run_1"):
    store.evolution.create_run(run_id=run_id, goal_text="better", config={})
    generation_id = store.evolution.create_generation(run_id=run_id).generation_id
    add_version(store, f"{run_id}_v", generation_id=generation_id)
    place = {"run_id": run_id, "generation_id": generation_id}
    add_invocation(store, f"{run_id}_wfi", f"{run_id}_v", **place)
    store.evolution.complete_generation(generation_id, best_workflow_version_id=f"{run_id}_v")
    return place


def add_old(store, name, place, payload="x" * 100_000):
    store.create_workflow_invocation(wf_invocation_id=name, wf_version_id="run_1_v", **place)
    node = store.nodes.create_node_invocation_start(wf_invocation_id=name, node_id="solver")
    origin = node.node_invocation_id
    for text in (payload, "second"):
        store.messages.save(
            wf_invocation_id=name, role="user", payload=text, origin_invocation_id=origin
        )
    store.nodes.update_node_invocation_end(origin, usd_cost=0.5)
    store.update_workflow_invocation(name, status="completed", fitness=0.5, end_time=LONG_AGO)


def test_backup_is_one_snapshot_while_another_writes(lucky, file_store):
    add_version(file_store)
    add_invocation(file_store)
    stop = threading.Event()

    def keep_writing():
        while not stop.wait(0.001):
            with file_store.transaction():
                add_invocation(file_store, lucky_local.new_id("wfi"))

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        lucky("backup", "copy.db", "--db", "lab.db")
    finally:
        stop.set()
        writer.join()
    with lucky_local.open("copy.db") as copy:
        status = copy.sync_status()
    assert status.tables["WorkflowInvocation"] == status.tables["Message"] > 1
    assert status.pending == status.rows


def test_backup_overwrites_nothing_unasked(lucky, file_store, tmp_path):
    add_version(file_store)
    (tmp_path / "notes").write_text("mine")
    assert "--force" in lucky("backup", "notes", "--db", "lab.db", code=1).stderr
    assert (tmp_path / "notes").read_text() == "mine"
    assert "in use" in lucky("backup", "lab.db", "--force", "--db", "lab.db", code=1).stderr
    lucky("backup", "notes", "--force", "--db", "lab.db")
    assert (tmp_path / "notes").read_bytes().startswith(b"SQLite")


def test_deleting_a_run_takes_its_rows_and_nothing_else(lucky, mine):
    add_run(mine.store)
    before = mine.store.sync_status()
    add_run(mine.store, "botched")
    mine.store.evals.create(wf_inv_id="botched_wfi", accuracy=0)
    deleted = json.loads(lucky("delete", "botched", "--json", env=mine.env).stdout)["deleted"]
    assert sum(deleted.values()) == 9
    assert mine.store.sync_status().tables == before.tables
    assert mine.sync().sent == before.rows


def test_deleting_refuses_what_others_need_and_what_was_sent(lucky, mine):
    add_run(mine.store)
    add_invocation(mine.store, "outside", "run_1_v")
    rows = mine.store.sync_status().rows
    assert "'outside' needs it" in lucky("delete", "run_1", code=1, env=mine.env).stderr
    assert "best_workflow_version_id" in lucky("delete", "qa", code=1, env=mine.env).stderr
    mine.sync()
    assert "has been synced" in lucky("delete", "outside", code=1, env=mine.env).stderr
    assert mine.store.sync_status().rows == rows


def test_deleting_a_workflow_empties_the_outbox_of_it(lucky, file_store):
    add_version(file_store, "qa")
    add_invocation(file_store, version="qa")
    assert "--kind" in lucky("delete", "qa", "--db", "lab.db", code=1).stderr
    lucky("delete", "qa", "--kind", "workflow", "--db", "lab.db")
    status = file_store.sync_status()
    assert (status.rows, status.pending) == (0, 0)


def test_prune_frees_space_keeps_scores_and_pulling_the_run_undoes_it(lucky, mine):
    place = add_run(mine.store)
    for number in range(5):
        add_old(mine.store, f"old_{number}", place)
    mine.sync()
    mine.pull(run_id="run_1")
    history, top = mine.store.messages.history("old_0"), mine.store.evolution.top_versions("run_1")

    report = json.loads(lucky("prune", "--older-than", "30d", "--json", env=mine.env).stdout)
    assert (report["invocations"], report["nodes"], report["messages"]) == (5, 5, 10)
    assert report["bytes_freed"] > 400_000
    assert mine.store.evolution.top_versions("run_1") == top
    assert len(mine.store.messages.history("run_1_wfi")) == 1
    assert mine.verify().matches
    assert mine.sync(pull=True).pulled.added == 0
    with pytest.raises(lucky_local.Conflict, match="pruned"):
        mine.store.messages.save(wf_invocation_id="old_0", role="user", payload="late")

    lucky("pull", "--run", "run_1", env=mine.env)
    assert mine.store.messages.history("old_0") == history
    assert mine.store.messages.save(wf_invocation_id="old_0", role="user", payload="late").seq == 3


def test_prune_keeps_whatever_the_server_has_no_exact_copy_of(lucky, mine, server):
    place = add_run(mine.store)
    payloads = {
        "redacted": "sk-" + "aB3d" * 8,
        "nul": "a\0b",
        "altered": "a",
        "lost": "b",
        "late": "c",
    }
    for name, payload in payloads.items():
        add_old(mine.store, name, place, payload)
    mine.sync()
    add_old(mine.store, "unsent", place)
    mine.store.messages.save(wf_invocation_id="late", role="user", payload="unsent")
    server.sql("""update "Message" set payload = '0' where wf_invocation_id = 'altered'""")
    server.sql("""delete from "Message" where wf_invocation_id = 'lost' and seq = 2""")
    rows = mine.store.sync_status().rows
    assert "Kept 6 old invocations" in lucky("prune", "--older-than", "1d", env=mine.env).stdout
    assert mine.store.sync_status().rows == rows


@pytest.mark.parametrize("suffix", ["-wal", "-shm", "-lock"])
def test_backup_never_replaces_a_part_of_the_store(lucky, file_store, suffix):
    add_version(file_store)
    said = lucky("backup", f"lab.db{suffix}", "--force", "--db", "lab.db", code=1).stderr
    assert "in use" in said


@pytest.mark.posix_only("uses POSIX file modes")
def test_a_backup_is_as_private_as_its_file(lucky, file_store, tmp_path):
    (tmp_path / "lab.db").chmod(0o600)
    lucky("backup", "copy.db", "--db", "lab.db")
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600


def test_a_second_prune_frees_the_space_that_an_interrupted_one_left(lucky, mine):
    add_old(mine.store, "old", add_run(mine.store), "x" * 500_000)
    mine.sync()

    def interrupt(_):
        raise InterruptedError

    async def interrupted():
        async with operations.locked_link(
            AsyncDatabase(mine.store._database), operations.QUIET
        ) as link:
            await prune(link, datetime(2021, 1, 1, tzinfo=UTC), interrupt, save_before_prune)

    with mine.settings(), pytest.raises(InterruptedError):
        asyncio.run(interrupted())
    report = json.loads(lucky("prune", "--older-than", "30d", "--json", env=mine.env).stdout)
    assert (report["invocations"], report["bytes_freed"] > 400_000) == (0, True)


def test_a_pull_that_cannot_bring_the_parts_back_leaves_the_mark(lucky, mine, server):
    add_old(mine.store, "old", add_run(mine.store))
    mine.sync()
    lucky("prune", "--older-than", "30d", env=mine.env)
    for table in ("Message", "NodeInvocation"):
        server.sql(f"""delete from "{table}" where wf_invocation_id = 'old'""")
    mine.pull(run_id="run_1")
    assert "pruned" in lucky("show", "old", env=mine.env).stdout
