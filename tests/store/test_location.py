"""Finding, opening and closing the file."""

import os
import subprocess
from pathlib import Path

import pytest

import lucky_local
from lucky_local import InvalidInput, StorageError
from tests.support import database_of, python, say


def opened_at(*path):
    with lucky_local.open(*path) as store:
        return store._database.path


@pytest.mark.posix_only("needs git")
def test_the_default_is_here_and_git_ignores_it(tmp_path):
    assert opened_at() == tmp_path / ".lucky" / "lucky.db"
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_the_nearest_parent_that_has_a_file_wins(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "a"):
        opened_at(folder / ".lucky" / "lucky.db")
    (tmp_path / "a" / "b").mkdir()
    monkeypatch.chdir(tmp_path / "a" / "b")
    assert opened_at() == tmp_path / "a" / ".lucky" / "lucky.db"


def test_the_argument_comes_first_then_the_environment_then_dotenv(monkeypatch):
    Path(".env").write_text("LUCKY_DB=dotenv.db\n")
    assert opened_at().name == "dotenv.db"
    monkeypatch.setenv("LUCKY_DB", "environment.db")
    assert opened_at().name == "environment.db"
    assert opened_at("argument.db").name == "argument.db"


def test_a_path_may_have_new_folders_odd_characters_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    name = "a b#%é.db" if os.name == "nt" else "a b?#%é.db"
    for _ in range(2):
        assert opened_at(f"~/new/{name}") == tmp_path / "new" / name


def test_changing_folder_does_not_change_the_file(monkeypatch):
    with lucky_local.open("lab.db") as store:
        os.mkdir("elsewhere")
        monkeypatch.chdir("elsewhere")
        assert [store.ensure_workflow_exists("qa")] == store.list_workflows()
    assert os.listdir() == []


def test_stores_in_memory_are_apart_and_leave_no_file():
    with lucky_local.open(":memory:") as one, lucky_local.open(":memory:") as other:
        one.ensure_workflow_exists("qa")
        assert other.list_workflows() == []
    assert os.listdir() == []


@pytest.mark.parametrize(
    "bad", [{"path": ""}, {"path": 3}, {"path": "a\0"}, {"durability": "fast"}, {"durability": []}]
)
def test_bad_arguments_create_nothing(bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        lucky_local.open(**bad)
    assert os.listdir() == []


@pytest.mark.posix_only("uses links")
@pytest.mark.parametrize("path", [".", "plain/lab.db", "x" * 300, "loop"], ids=lambda p: p[:12])
def test_a_path_that_cannot_be_a_file_is_a_storage_error(path):
    Path("plain").touch()
    Path("loop").symlink_to("loop")
    with pytest.raises(StorageError):
        lucky_local.open(path)


@pytest.mark.parametrize(("options", "synchronous"), [({}, 2), ({"durability": "process"}, 1)])
def test_commits_are_synced_to_disk_unless_told_otherwise(options, synchronous):
    with lucky_local.open("lab.db", **options) as store:
        settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        found = database_of(store).write(lambda db: db.execute(settings).fetchone())
    assert found == ("wal", synchronous)


def test_a_closed_store_says_so(running):
    running.close()
    running.close()
    for call in (lambda: say(running), running.list_workflows, running.transaction().__enter__):
        with pytest.raises(StorageError, match="closed"):
            call()


@pytest.mark.posix_only("uses /dev/fd")
def test_closed_stores_leave_no_descriptor_thread_or_resource_warning():
    left = python(
        """
        import asyncio, gc, os, threading

        async def use():
            async with lucky_local.open_async("lab.db") as store:
                await store.ensure_workflow_exists()
                await store.list_workflows()

        before = len(os.listdir("/dev/fd"))
        asyncio.run(use())
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(30)
        gc.collect()
        print(len(os.listdir("/dev/fd")) - before, threading.active_count())
        """,
        env=os.environ | {"PYTHONWARNINGS": "always::ResourceWarning"},
    )
    assert left == "0 1"
