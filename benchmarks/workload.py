"""The unit of work: one invocation with three nodes and three 1 KB messages, in 11 writes."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import lucky_local
from benchmarks.harness import HERE

WRITES = 11
ROWS = 7
NODES = ("plan", "solve", "check")
QUESTION = {"question": "What is 17 times 23?"}
_SENTENCE = "The model weighs the task, checks each step of its sum, and says what it found. "
PAYLOAD = {"text": (_SENTENCE * 13)[:1012]}
VERSION = "v0"


def add_version(store, wf_version_id=VERSION):
    store.ensure_workflow_exists("qa", "Answers questions")
    dsl = {"nodes": [{"nodeId": node, "modelName": "small"} for node in NODES]}
    store.create_workflow_version(
        wf_version_id=wf_version_id, workflow_id="qa", dsl=dsl, commit_message="first"
    )


def record(store, version=VERSION):
    name = lucky_local.new_id("wfi")
    store.create_workflow_invocation(
        wf_invocation_id=name, wf_version_id=version, workflow_input=QUESTION
    )
    for node_id in NODES:
        node = store.nodes.create_node_invocation_start(wf_invocation_id=name, node_id=node_id)
        store.messages.save(wf_invocation_id=name, role="assistant", payload=PAYLOAD)
        store.nodes.update_node_invocation_end(
            node.node_invocation_id, status="completed", usd_cost=0.002
        )
    store.update_workflow_invocation(name, status="completed", fitness={"score": 1})


async def record_async(store):
    name = lucky_local.new_id("wfi")
    await store.create_workflow_invocation(
        wf_invocation_id=name, wf_version_id=VERSION, workflow_input=QUESTION
    )
    for node_id in NODES:
        node = await store.nodes.create_node_invocation_start(
            wf_invocation_id=name, node_id=node_id
        )
        await store.messages.save(wf_invocation_id=name, role="assistant", payload=PAYLOAD)
        await store.nodes.update_node_invocation_end(
            node.node_invocation_id, status="completed", usd_cost=0.002
        )
    await store.update_workflow_invocation(name, status="completed", fitness={"score": 1})


def empty_file(folder):
    """A new store with one version."""
    path = folder / f"{lucky_local.new_id()}.db"
    with lucky_local.open(path) as store:
        add_version(store)
    return path


@cache
def _filled(rows):
    folder = Path(tempfile.mkdtemp(dir=HERE, prefix=".scratch-"))
    atexit.register(shutil.rmtree, folder)
    with lucky_local.open(folder / "filled.db", durability="process") as store:
        units = rows // ROWS
        for number, start in enumerate(range(0, units, 500)):
            with store.transaction():
                add_version(store, f"v{number}")
                for _ in range(min(500, units - start)):
                    record(store, f"v{number}")
    return folder / "filled.db"


def filled_file(folder, rows):
    """A store with about this many rows, all unsent, and 500 invocations to a version."""
    return Path(shutil.copy(_filled(rows), folder / f"{lucky_local.new_id()}.db"))
