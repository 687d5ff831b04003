"""`open(sync=True)`."""

import subprocess
import sys
import threading

import pytest

import lucky_local
from lucky_local import LuckyWarning
from tests.samples import add_version
from tests.supabase_server import wait_until
from tests.sync.sides import assert_same, ids, on_server

RECORD = """
import sys, lucky_local
store = lucky_local.open(sync=True, flush_timeout=120)
for number in range(50):
    store.feedback.create(feedback_id=f"{sys.argv[1]}{number}", content="")
"""


@pytest.fixture
def _signed_in(mine, proxy):
    with mine.settings():
        yield


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


@pytest.mark.usefixtures("_signed_in")
class TestSignedIn:
    @pytest.mark.parametrize("path", [None, ":memory:"])
    def test_rows_go_up_while_the_store_is_open_and_at_close(self, server, path):
        with lucky_local.open(path, sync=True, flush_timeout=120) as store:
            add_version(store)
            wait_until(lambda: len(on_server(server)) == 4, "the push")
            store.feedback.create(feedback_id="last", content="")
        assert ids(server, "feedback") == {"last"}
        wait_until(lambda: "lucky-sync" not in str(threading.enumerate()), "its threads to end")

    async def test_an_async_store_flushes_too(self, server):
        async with lucky_local.open_async(sync=True, flush_timeout=120) as store:
            await store.feedback.create(feedback_id="last", content="")
        assert ids(server, "feedback") == {"last"}

    def test_close_gives_up_on_a_silent_server_and_keeps_the_rows(self, mine, server, proxy):
        released = threading.Event()
        proxy.on("/", lambda request: released.wait() and None, times=None)
        store = lucky_local.open(sync=True, flush_timeout=0.2)
        add_version(store)
        with pytest.warns(LuckyWarning, match=r"`lucky sync` sends them later.*0\.2 s"):
            store.close()
        released.set()
        proxy.heal()
        assert mine.sync().sent == 4

    def test_refused_rows_of_a_store_in_memory_are_not_lost_in_silence(self, theirs):
        theirs.store.feedback.create(feedback_id="f1", content="theirs")
        theirs.sync()
        store = lucky_local.open(":memory:", sync=True, flush_timeout=120)
        store.feedback.create(feedback_id="f1", content="mine")
        with pytest.warns(LuckyWarning, match="refused some rows"):
            store.close()

    def test_processes_that_share_a_file_and_never_close_send_it_all(
        self, mine, server, monkeypatch
    ):
        # A host name must be looked up at exit, which takes a thread.
        monkeypatch.setenv("SUPABASE_URL", server.url.replace("127.0.0.1", "localhost"))
        for process in [python(RECORD, "a"), python(RECORD, "b")]:
            assert (process.communicate()[1], process.returncode) == ("", 0)
        assert len(ids(server, "feedback")) == 100
        assert_same(mine, server)

    def test_a_second_store_takes_over_when_the_first_closes(self, mine, server):
        first = lucky_local.open(sync=True)
        wait_until(lambda: mine.store.sync_status().last_sync, "the first daemon")
        with lucky_local.open(sync=True) as second:
            first.close()
            add_version(second)
            wait_until(lambda: len(on_server(server)) == 4, "the push")


def test_recording_goes_on_without_a_project_and_close_says_so():
    store = lucky_local.open("lab.db", sync=True)
    add_version(store)
    with pytest.warns(LuckyWarning, match="SUPABASE_URL"):
        store.close()
    store.close()


@pytest.mark.parametrize("seconds", [-1, float("inf"), "10"])
def test_a_bad_flush_timeout_is_refused_before_a_file_is_made(tmp_path, seconds):
    with pytest.raises(lucky_local.InvalidInput, match="flush_timeout"):
        lucky_local.open("lab.db", sync=True, flush_timeout=seconds)
    assert not (tmp_path / "lab.db").exists()
