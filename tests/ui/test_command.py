"""`lucky ui` itself."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import lucky_local.ui
from lucky_local.ui import _server


@pytest.mark.posix_only("sends signals")
def test_it_opens_a_browser_serves_makes_no_file_and_stops_at_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "lucky_local", "ui", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"BROWSER": "echo"}, **pipes) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            assert process.stdout.readline().strip() == address
            assert "Record your first run" in httpx.get(address, trust_env=False, timeout=60).text
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert list(tmp_path.iterdir()) == []


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(lucky):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = lucky("ui", "--no-open", "--port", taken.getsockname()[1], code=1)
    assert "Choose another with --port" in done.stderr


def test_a_second_server_takes_another_loopback_port():
    with _server.listen(None) as first, _server.listen(None) as second:
        assert first.getsockname()[0] == second.getsockname()[0] == "127.0.0.1"
        assert first.getsockname() != second.getsockname()


def test_what_cannot_be_shown_is_refused_at_the_start(lucky, tmp_path):
    (tmp_path / "notes.txt").write_text("some notes " * 100)
    assert "not a SQLite database" in lucky("ui", "--no-open", "--db", "notes.txt", code=1).stderr
    assert "in memory" in lucky("ui", "--no-open", "--db", ":memory:", code=2).stderr


def test_the_pages_have_no_queries_of_their_own():
    for source in Path(lucky_local.ui.__file__).parent.rglob("*.py"):
        if source.parent.name != "_queries":
            assert not re.search(r"SELECT |\.execute\(|Query\(", source.read_text("utf-8")), source
