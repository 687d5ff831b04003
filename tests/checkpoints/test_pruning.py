"""Pruning, and deleting runs."""

import random

import pytest

from lucky_local.langgraph import LuckySaver
from tests.checkpoints.graphs import column, delta_graph, put, thread, values_at


def test_pruning_frees_what_the_latest_state_does_not_need(saver, file_store):
    config, window = thread(), []
    for step in range(120):
        window = [*window[-9:], random.Random(step).randbytes(2000)]
        saver.put_writes(config := put(saver, config, window=window), [("a", window[-1])], "task")
    saver.prune(["t"])
    assert values_at(LuckySaver(file_store), thread()) == {"window": window}
    assert column(file_store, "SELECT sum(length(data)) FROM checkpoint_blobs")[0] < 4 * 20_000
    assert column(file_store, "PRAGMA freelist_count")[0] > 40
    status = file_store.sync_status()
    assert status.checkpoints_unsent == status.rows


@pytest.mark.parametrize(("snapshot_every", "most_kept"), [(1000, 18), (4, 7)])
def test_a_delta_channel_survives_pruning(saver, file_store, snapshot_every, most_kept):
    graph, log = delta_graph(saver, snapshot_every), []
    for turn in range(6):
        assert graph.invoke({"log": [turn]}, thread())["log"][:-6] == log
        log = graph.get_state(thread()).values["log"]
        if turn >= 2:
            saver.prune(["t"])
            [latest] = graph.get_state_history(thread())
            assert latest.values["log"] == log
    assert len(log) == 36
    assert column(file_store, "SELECT count(*) FROM checkpoints")[0] <= most_kept
    saver.copy_thread("t", "copy")
    assert [s.values["log"] for s in graph.get_state_history(thread("copy"))] == [log]


def test_deleting_a_run_leaves_later_states_as_they_were(saver):
    graph = delta_graph(saver)
    for run in ("first", "second", "third"):
        graph.invoke({"log": [run]}, thread() | {"metadata": {"run_id": run}})
    others = [s for s in graph.get_state_history(thread()) if s.metadata["run_id"] != "second"]
    saver.delete_for_runs(["second"])
    assert [s.values for s in graph.get_state_history(thread())] == [s.values for s in others]
    saver.delete_for_runs(["third"])
    assert graph.get_state(thread()).values == others[3].values


def test_nothing_is_left_of_a_deleted_thread_but_its_lineage(saver, file_store):
    delta_graph(saver).invoke({"log": []}, thread())
    saver.prune(["t"])
    saver.delete_thread("t")
    status = file_store.sync_status()
    assert (status.rows, status.checkpoints_unsent) == (1, 1)
    notes = "SELECT * FROM lucky_saved_here UNION SELECT * FROM lucky_hidden_checkpoints"
    assert column(file_store, notes) == []
