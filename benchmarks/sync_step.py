"""One push, pull or verify in a process of its own, so that its peak memory is its alone."""

import json
import sys
import time

import lucky_local
import lucky_sync.daemon.background  # noqa: F401 (the import is not part of the time)
from benchmarks.harness import peak_memory_mb

operation, path = sys.argv[1:]
with lucky_local.open(path) as store:
    start = time.perf_counter()
    if operation == "push":
        report = store.sync()
        rows, succeeded = report.sent, report.complete
    elif operation == "pull":
        report = store.pull()
        rows, succeeded = report.added, not report.skipped
    else:
        report = store.verify()
        rows, succeeded = report.checked, report.matches
    seconds = time.perf_counter() - start
assert succeeded, report
print(json.dumps({"rows": rows, "seconds": seconds, "memory": peak_memory_mb()}))
