"""The store's own SQL, recorded and played back with its values ready and no row objects.

The lock, the transaction, the triggers and the outbox remain. So its speed is the most that
quicker Python could give.
"""

import asyncio
import time
from collections import defaultdict

import lucky_local
from benchmarks.workload import empty_file, record_async
from lucky_schema.engine.jobs import Indivisible


class _Listener:
    def __init__(self, db, heard):
        self._db, self._heard = db, heard

    def execute(self, sql, parameters=()):
        self._heard.append((sql, parameters))
        return self._db.execute(sql, parameters)


def _play(statements, db):
    for sql, parameters in statements:
        db.execute(sql, parameters).fetchone()


async def listen(folder, tasks, units):
    """For each task, a job for each of its writes."""
    scripts = defaultdict(list)

    async def listened(job):
        heard = []
        scripts[asyncio.current_task()].append(Indivisible(_play, heard))
        return await write(lambda db: job(_Listener(db, heard)))

    async def work():
        for _ in range(units // tasks):
            await record_async(store)

    async with lucky_local.open_async(empty_file(folder)) as store:
        write, store._database.write = store._database.write, listened
        await asyncio.gather(*(work() for _ in range(tasks)))
    return list(scripts.values())


def blocking(folder, script):
    with lucky_local.open(empty_file(folder)) as store:
        write, start = store._database.write, time.perf_counter()
        for job in script:
            write(job)
        return len(script) / (time.perf_counter() - start)


async def in_tasks(folder, scripts):
    async def work(script):
        for job in script:
            await store._database.write(job)

    async with lucky_local.open_async(empty_file(folder)) as store:
        start = time.perf_counter()
        await asyncio.gather(*map(work, scripts))
        return sum(map(len, scripts)) / (time.perf_counter() - start)
