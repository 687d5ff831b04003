"""No value, and no trouble of the store's, costs a block the work that it paid for."""

import math
import pickle
import sqlite3
import threading
import warnings
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import PurePosixPath

import pytest

import lucky_local
from lucky_local import AlreadyFinished, LuckyWarning, StorageError
from lucky_local._recording import block_lifecycle
from lucky_schema.engine import wal
from tests.faces import open_face
from tests.samples import add_version
from tests.support import said

MIB = 1024 * 1024


@contextmanager
def warns_of(*fields):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert {warning.category for warning in caught} <= {LuckyWarning}
    assert sorted(str(warning.message).split()[0] for warning in caught) == sorted(fields)


def test_natural_forms_are_stored_without_a_warning(running):
    with warns_of(), running.invocation("x", "v1", workflow_input={"a"}, expected_output=6) as run:
        with run.node("solver") as node:
            node.output, node.summary = Counter({42: 3}), ["a"]
            node.files, node.usd_cost = {PurePosixPath("b"), "a"}, "0.5"
        run.actual_output = 6
    assert (node.row.output, node.row.summary, node.row.files) == ({"42": 3}, '["a"]', ["a", "b"])
    row = run.row
    assert (row.workflow_input, row.expected_output, row.actual_output) == (["a"], "6", "6")
    assert (row.status, row.usd_cost) == ("completed", 0.5)


def test_a_value_with_no_json_form_becomes_a_stand_in_and_the_rest_is_kept(running):
    odd, stored = {"answer": "42", "detail": object()}, "[not JSON: <object object>]"
    with (
        warns_of("workflow_input", "payload", "output"),
        running.invocation("x", "v1", workflow_input=odd) as run,
        run.node("solver") as node,
    ):
        node.message("assistant", odd)
        node.output, node.usd_cost, node.summary = odd, 0.5, "kept"
    expected = {"answer": "42", "detail": stored}
    assert run.row.workflow_input == node.row.output == said(running, "x")[0] == expected
    assert (node.row.status, node.row.usd_cost, node.row.summary) == ("completed", 0.5, "kept")


def test_a_cost_that_is_no_number_is_unknown(running):
    with warns_of("usd_cost"), running.invocation("x", "v1") as run, run.node("solver") as node:
        node.output, node.usd_cost = "42", math.nan
    assert (node.row.status, node.row.output) == ("completed", "42")
    assert (node.row.cost_status, run.row.unknown_cost_calls) == ("unknown", 1)


def test_a_message_without_content_is_still_saved(running):
    with warns_of("payload"), running.invocation("x", "v1") as run:
        assert run.message("assistant", None).payload == "[no payload]"


def test_only_the_largest_of_what_does_not_fit_together_is_cut(on_file):
    with (
        warns_of("workflow_output", "summary", "payload"),
        on_file.invocation("x", "v1", workflow_input="i" * 15 * MIB) as run,
    ):
        with run.node("solver") as node:
            node.output, node.summary, node.usd_cost = "o" * 8 * MIB, "s" * 9 * MIB, 0.5
        run.message("assistant", "m" * 16 * MIB)
        run.output = {"log": "x" * 2 * MIB, "answer": "42"}
    assert (node.row.status, node.row.usd_cost, len(node.row.output)) == ("completed", 0.5, 8 * MIB)
    assert (run.row.status, len(run.row.workflow_input)) == ("completed", 15 * MIB)
    assert run.row.workflow_output["answer"] == "42"
    for text in (node.row.summary, run.row.workflow_output["log"], said(on_file, "x")[0]):
        assert text.endswith("more characters]")


def test_a_failure_keeps_its_error_and_its_odd_results(running):
    def work():
        with running.invocation("x", "v1") as run:
            run.output = [object(), "42"]
            raise KeyError

    with warns_of("workflow_output"), pytest.raises(KeyError):
        work()
    row = running.load_workflow_invocation("x")
    assert (row.extras["error"]["type"], row.workflow_output[1]) == ("KeyError", "42")


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_made_an_error_comes_after_the_write(running):
    with pytest.raises(LuckyWarning), running.invocation("x", "v1") as run:
        run.output = [object(), "42"]
    row = running.load_workflow_invocation("x")
    assert (row.status, row.workflow_output[1]) == ("completed", "42")


def test_a_misspelt_keyword_of_a_message_is_a_type_error(running):
    with running.invocation("x", "v1") as run, pytest.raises(TypeError, match="to_node"):
        run.message("user", 1, to_node="solver")


@pytest.fixture(params=["blocking-file", "async-file"])
def impatient(request, monkeypatch, tmp_path):
    """A store that gives up on SQLite's lock at once, and another program's connection."""
    monkeypatch.setattr(wal, "BUSY_SECONDS", 0.01)
    with open_face(request.param, tmp_path) as store:
        add_version(store)
        path = tmp_path / "lab.db"
        with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
            yield store, other


@pytest.mark.filterwarnings("ignore:.*Still trying")
def test_a_block_outwaits_another_programs_lock(impatient):
    store, other = impatient

    def lock_for_a_while():
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.1, other.rollback).start()

    lock_for_a_while()
    with store.invocation("x", "v1") as run:
        lock_for_a_while()
        run.message("user", "hello")
        run.output = "42"
        lock_for_a_while()
    assert (run.row.status, run.row.workflow_output) == ("completed", "42")


def test_a_success_that_cannot_be_written_is_never_stored_as_a_failure(impatient, monkeypatch):
    store, other = impatient
    monkeypatch.setattr(block_lifecycle, "LOCK_RETRY_SECONDS", 0)
    with pytest.raises(StorageError, match="locked"), store.invocation("x", "v1"):
        other.execute("BEGIN IMMEDIATE")
    other.rollback()
    assert store.load_workflow_invocation("x").status == "running"


def test_already_finished_carries_the_row(running):
    with pytest.raises(KeyError), running.invocation("x", "v1") as run:  # noqa: PT012
        with run.node("solver", node_invocation_id="n") as node:
            pass
        with pytest.raises(AlreadyFinished) as again, run.node("solver", node_invocation_id="n"):
            pass
        raise KeyError
    assert again.value.row == node.row
    with pytest.raises(AlreadyFinished) as entered, running.invocation("x", "v1"):
        pass
    with pytest.raises(AlreadyFinished) as changed:
        running.update_workflow_invocation("x", usd_cost=1)
    assert entered.value.row == changed.value.row == run.row
    assert pickle.loads(pickle.dumps(entered.value)).row.status == "failed"
    running.evolution.create_run(run_id="r", goal_text="", config={})
    ended = running.evolution.complete_run("r")
    for call in (running.evolution.stop_run, running.evolution.resume_run):
        with pytest.raises(lucky_local.AlreadyFinished) as caught:
            call("r")
        assert caught.value.row == ended
