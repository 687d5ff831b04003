"""LangGraph's own suite for savers."""

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

import lucky_local
from lucky_local.langgraph import LuckySaver
from tests.faces import FACES


@pytest.mark.parametrize("face", FACES)
async def test_every_capability_is_there_and_passes(face):
    @checkpointer_test(name=face)
    async def savers():
        path = ":memory:" if face.endswith("memory") else f"{lucky_local.new_id()}.db"
        if face.startswith("blocking"):
            with lucky_local.open(path, durability="process") as store:
                yield LuckySaver(store)
        else:
            async with lucky_local.open_async(path, durability="process") as store:
                yield LuckySaver(store)

    results = (await validate(savers)).results
    assert {"put", "copy_thread", "prune", "delete_for_runs"} <= results.keys()
    assert {name: r.failures for name, r in results.items() if not r.passed} == {}
