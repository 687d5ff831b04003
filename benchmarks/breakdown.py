"""Where a write's time goes, and the most that any recorder could gain at this durability."""

import asyncio

from benchmarks import baselines, replay
from benchmarks.harness import Comparison, alternate, scratch
from benchmarks.workload import empty_file
from benchmarks.writes import UNIT, blocking, in_tasks


def measure(quick):
    rounds, units = (2, 64) if quick else (9, 320)
    with scratch() as folder:
        alone = asyncio.run(replay.listen(folder, 1, units))
        crowd = asyncio.run(replay.listen(folder, 64, units * 2))
        contenders = {
            "unflushed": lambda: blocking(empty_file(folder), units, "process"),
            "whole": lambda: blocking(empty_file(folder), units),
            "sql": lambda: replay.blocking(folder, alone[0]),
            "plain": lambda: baselines.plain_sqlite(folder, units),
            "sql in a crowd": lambda: asyncio.run(replay.in_tasks(folder, crowd)),
            "awaited": lambda: asyncio.run(in_tasks(empty_file(folder), 1, units)),
        }
        rates = dict(zip(contenders, alternate(rounds, *contenders.values()), strict=True))
    times = {name: [1e6 / rate for rate in taken] for name, taken in rates.items()}
    yield Comparison("One write: what plain `sqlite3` takes", "", "µs", times["plain"], [])
    for part, more, less in (
        ("our SQL's excess: lock, lookups, rule triggers, outbox", "sql", "plain"),
        ("our Python: checks, JSON, IDs, times, the row object", "whole", "sql"),
        ("if awaited, going to a thread and back", "awaited", "whole"),
        ("of all that, the flush to disk", "whole", "unflushed"),
    ):
        added = [a - b for a, b in zip(times[more], times[less], strict=True)]
        yield Comparison(f"One write: {part}", "", "µs", added, [])
    for how, ours in (("blocking", "sql"), ("64 tasks", "sql in a crowd")):
        name = f"Our SQL alone, {how}"
        yield Comparison(name, "plain `sqlite3`", UNIT, rates[ours], rates["plain"])
