"""Whether a large file is slower than a small one."""

import os
import random
from functools import partial

import lucky_local
from benchmarks.harness import Comparison, alternate, scratch, seconds
from benchmarks.workload import empty_file, filled_file
from benchmarks.writes import UNIT, blocking

CALLS = 200
READS = {
    "Lookup of an invocation": lambda store, it: store.load_workflow_invocation(it),
    "Lookup by ID prefix": lambda store, it: store.find(it[:-4]),
    "Message history": lambda store, it: store.messages.history(it),
    "An invocation's nodes": lambda store, it: store.nodes.list_invocations(it),
    "First page": lambda store, _: store.list_invocations(limit=50),
    "First page by status": lambda store, _: store.list_invocations(status="completed", limit=50),
    "First page by version": lambda store, _: store.list_invocations(wf_version_id="v1", limit=50),
    "First page by workflow": lambda store, _: store.list_invocations(workflow_id="qa", limit=50),
}


def _microseconds(read, store, ids, pick):
    chosen = pick.choices(ids, k=CALLS)
    return 1e6 * seconds(lambda: [read(store, it) for it in chosen]) / CALLS


def _cache(file):
    """The system may drop a large file from its cache at any time, and keep a small one."""
    file.seek(0)
    while file.read(1 << 20):
        pass


def _uncache(file):
    os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(quick):
    rows, rounds, units = (50_000, 2, 64) if quick else (1_000_000, 9, 512)
    with scratch() as folder:
        big_path, pick = filled_file(folder, rows), random.Random(1)
        with (
            big_path.open("rb") as big_file,  # closed last, since closing it drops SQLite's locks
            lucky_local.open(big_path) as big,
            lucky_local.open(filled_file(folder, 10_000)) as small,
        ):
            ids = [[i.wf_invocation_id for i in s.list_invocations()] for s in (big, small)]
            cases = [(name, read, _cache, 2) for name, read in READS.items()]
            cases.append(("Message history from disk", READS["Message history"], _uncache, None))
            for name, read, prepare, most in cases:
                prepare(big_file)
                samples = alternate(
                    rounds,
                    partial(_microseconds, read, big, ids[0], pick),
                    partial(_microseconds, read, small, ids[1], pick),
                )
                yield Comparison(
                    f"{name} at {rows:,} rows", "10,000 rows", "µs", *samples, at_most=most
                )
        samples = alternate(
            rounds, lambda: blocking(big_path, units), lambda: blocking(empty_file(folder), units)
        )
        yield Comparison(f"Writes at {rows:,} rows", "an empty file", UNIT, *samples, at_least=0.8)
