"""`store.threads` and `lucky threads`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import lucky_local
from lucky_local.langgraph import LuckySaver
from tests.checkpoints.graphs import say


def test_a_thread_is_created_once_and_read(store):
    with lucky_local.as_user("owner"):
        made = store.threads.create(id=1)
    assert store.threads.create(id="1", user_id="owner") == made == store.threads.load("1")
    with pytest.raises(lucky_local.Conflict, match="user_id"):
        store.threads.create(id="1", user_id="teammate")
    other = store.threads.create()
    assert [(t.thread_id, t.checkpoints) for t in store.threads.list()] == [(other.id, 0), ("1", 0)]
    assert [t.thread_id for t in store.threads.list(user_id="owner")] == ["1"]
    assert store.threads.history("1") == []
    for read in (store.threads.load, store.threads.history):
        with pytest.raises(lucky_local.NotFound, match="Thread 'none'"):
            read("none")


def test_threads_are_listed_by_their_latest_use(saver, file_store):
    file_store.threads.create(id="a", user_id="owner")
    for name in "aba":
        say(saver, "hi", name)
    listed = [(t.thread_id, t.user_id, t.checkpoints) for t in file_store.threads.list()]
    assert listed == [("a", "owner", 6), ("b", None, 3)]
    assert [t.thread_id for t in file_store.threads.list(limit=1, offset=1)] == ["b"]
    newest, parent = file_store.threads.history("a", limit=2)
    assert (newest.step, newest.parent_checkpoint_id) == (4, parent.checkpoint_id)


def test_a_copy_goes_its_own_way_and_never_lands_on_another_thread(saver, file_store):
    say(saver, "one" * 200)
    file_store.threads.create(id="copy", user_id="teammate")
    file_store.threads.copy("t", "copy")
    with pytest.raises(lucky_local.Conflict, match="'copy' already has checkpoints"):
        file_store.threads.copy("t", "copy")
    file_store.threads.delete("t")
    assert say(saver, "two", "copy") == ["one" * 200, "two"]
    assert {saved.user_id for saved in file_store.threads.history("copy")} == {"teammate"}


def test_the_command_lists_shows_copies_and_deletes(saver, lucky):
    say(saver, "hi", "a\u202eb")
    listed = lucky("threads", "--db", "lab.db").stdout
    assert listed.splitlines()[1].split()[:3] == ["a\\u202eb", "-", "3"]
    lucky("threads", "a\u202eb", "--copy-to", "c", "--delete", "--db", "lab.db")
    shown = lucky("threads", "c", "--limit", 2, "--json", "--db", "lab.db")
    assert [saved["step"] for saved in json.loads(shown.stdout)] == [1, 0]
    assert "--limit" in shown.stderr
    gone = lucky("threads", "a\u202eb", "--delete", "--db", "lab.db", code=1)
    assert "does not exist" in gone.stderr


def test_the_command_needs_a_file_and_an_id_to_delete(lucky):
    lucky("threads", "--db", "none.db", code=1)
    lucky("threads", "--delete", "--db", "none.db", code=2)
    assert not Path("none.db").exists()


def test_a_file_with_checkpoints_is_listed_without_langgraph(saver):
    say(saver, "hi")
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["langgraph", "langchain_core", "ormsgpack"]))
        import lucky_local, lucky_local.cli.threads, lucky_sync.operations
        print(len(lucky_local.open("lab.db").threads.history("t")))
        import lucky_local.langgraph
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "3\n"
    assert 'pip install "langgraph-checkpoint>=' in done.stderr


def test_an_export_carries_a_thread_but_does_not_undo_its_deletion(saver, file_store):
    say(saver, "one " * 200)
    file_store.files.export_jsonl("lab.jsonl")
    with lucky_local.open(":memory:") as other:
        other.files.import_jsonl("lab.jsonl")
        assert say(LuckySaver(other), "two") == ["one " * 200, "two"]
        other.threads.delete("t")
        other.files.import_jsonl("lab.jsonl")
        assert (other.threads.list(), other.sync_status().rows) == ([], 1)
