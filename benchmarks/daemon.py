"""The daemon: how soon a commit arrives, what idling costs, and what it costs a writer offline."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles

import psycopg

import lucky_local
from benchmarks.harness import Comparison, alternate, scratch
from benchmarks.workload import PAYLOAD, VERSION, empty_file
from benchmarks.writes import UNIT, blocking
from tests.supabase_server import SupabaseServer, free_port


@contextmanager
def daemon(path, settings, ready):
    """Runs `lucky sync --watch`, and waits until it has logged a line with `ready` in it."""
    command = [sys.executable, "-m", "lucky_local", "sync", "--watch", "--db", path]
    with subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE) as process:
        try:
            assert any(ready in line for line in process.stderr)
            yield process
        finally:
            process.terminate()
            process.communicate()


def p95_to_visible(store, db, commits):
    delays, pause = [], random.Random(1)
    for _ in range(commits):
        time.sleep(pause.uniform(0, 0.2))
        message = store.messages.save(wf_invocation_id="wfi", role="user", payload=PAYLOAD)
        start = time.perf_counter()
        while not db.execute('select from "Message" where msg_id = %s', [message.msg_id]).rowcount:
            time.sleep(0.002)
        delays.append(1000 * (time.perf_counter() - start))
    return quantiles(delays, n=20)[-1]


def percent_of_a_core(pid, seconds):
    def used():
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds


def measure(quick):
    rounds, commits, idle, units = (1, 20, 3, 64) if quick else (3, 60, 10, 1024)
    with scratch() as folder:
        path = empty_file(folder)
        with (
            SupabaseServer(durable=True) as server,
            daemon(path, server.sign_up().settings(), b"Sent") as process,
            lucky_local.open(path) as store,
            psycopg.connect(server.database_url, autocommit=True) as db,
        ):
            store.create_workflow_invocation(wf_invocation_id="wfi", wf_version_id=VERSION)
            delays = [p95_to_visible(store, db, commits) for _ in range(rounds)]
            time.sleep(1)
            load = [percent_of_a_core(process.pid, idle) for _ in range(rounds)]
        yield Comparison("Commit to visible in Postgres, p95", "", "ms", delays, [], at_most=250)
        yield Comparison("Idle daemon", "", "% of a core", load, [], at_most=0.5)

        def beside_an_offline_daemon():
            path = empty_file(folder)
            nowhere = {
                "SUPABASE_URL": f"http://127.0.0.1:{free_port()}",
                "SUPABASE_SECRET_KEY": "k",
            }
            with daemon(path, nowhere, b"Offline"):
                return blocking(path, units)

        samples = alternate(
            rounds * 2 + 1, beside_an_offline_daemon, lambda: blocking(empty_file(folder), units)
        )
        yield Comparison("Writes beside an offline daemon", "none", UNIT, *samples, at_least=0.8)
