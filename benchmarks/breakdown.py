"""Where a write's time goes, and the most that any recorder could gain at this durability."""

import asyncio

from benchmarks import baselines
from benchmarks.harness import Comparison, alternate, scratch
from benchmarks.workload import empty_file
from benchmarks.writes import UNIT, blocking, in_tasks


def measure(quick):
    rounds, units = (2, 64) if quick else (7, 384)
    with scratch() as folder:
        memory, unflushed, full, awaited, plain, session, async_session = alternate(
            rounds,
            lambda: blocking(":memory:", units),
            lambda: blocking(empty_file(folder), units, "process"),
            lambda: blocking(empty_file(folder), units),
            lambda: asyncio.run(in_tasks(empty_file(folder), 1, units)),
            lambda: baselines.plain_sqlite(folder, units),
            lambda: baselines.sqlmodel_session(folder, units // 2),
            lambda: asyncio.run(baselines.sqlmodel_async_session(folder, units // 4)),
        )
    before = [0.0] * rounds
    for part, rates in (
        ("checks, SQL, triggers and the row object", memory),
        ("the lock, and writing pages to the log", unflushed),
        ("flushing the log to disk", full),
        ("if awaited, going to a thread and back", awaited),
    ):
        so_far = [1e6 / rate for rate in rates]
        added = [total - earlier for total, earlier in zip(so_far, before, strict=True)]
        yield Comparison(f"One write: {part}", "", "µs", added, [])
        before = so_far
    yield Comparison("Plain `sqlite3`", "SQLModel `Session`", UNIT, plain, session)
    yield Comparison("Plain `sqlite3`", "SQLModel `AsyncSession`", UNIT, plain, async_session)
