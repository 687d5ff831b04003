"""Recording: blocking, async and from several processes."""

import asyncio
import json
import multiprocessing
import time

import lucky_local
from benchmarks import baselines
from benchmarks.harness import HERE, Comparison, alternate, peer_python, run_for_json, scratch
from benchmarks.workload import (
    NODES,
    PAYLOAD,
    QUESTION,
    VERSION,
    WRITES,
    add_version,
    empty_file,
    record,
    record_async,
)

UNIT = "writes/s"


def blocking(path, units, durability="full"):
    with lucky_local.open(path, durability=durability) as store:
        add_version(store)
        start = time.perf_counter()
        for _ in range(units):
            record(store)
        return units * WRITES / (time.perf_counter() - start)


def in_blocks(path, units):
    """The same unit of work, through `invocation` and `node` blocks."""
    with lucky_local.open(path) as store:
        start = time.perf_counter()
        for number in range(units):
            with store.invocation(f"wfi_{number}", VERSION, workflow_input=QUESTION) as run:
                for node_id in NODES:
                    with run.node(node_id) as node:
                        node.message("assistant", PAYLOAD)
                        node.usd_cost = 0.002
                run.fitness = {"score": 1}
        return units * WRITES / (time.perf_counter() - start)


async def in_tasks(path, tasks, units):
    async def work(store):
        for _ in range(units // tasks):
            await record_async(store)

    async with lucky_local.open_async(path) as store:
        start = time.perf_counter()
        await asyncio.gather(*(work(store) for _ in range(tasks)))
        return units // tasks * tasks * WRITES / (time.perf_counter() - start)


def _worker(path, barrier, seconds, results):
    with lucky_local.open(path) as store:
        record(store)  # the first write connects and reads the schema
        barrier.wait()
        units, longest, start = 0, 0.0, time.perf_counter()
        while (began := time.perf_counter()) - start < seconds:
            record(store)
            units, longest = units + 1, max(longest, time.perf_counter() - began)
        results.put((units, longest, time.perf_counter() - start))


def in_processes(path, count, seconds):
    """Writes a second in all, the least served writer against the mean, and the slowest unit."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.Queue()
    arguments = (path, barrier, seconds, results)
    workers = [context.Process(target=_worker, args=arguments) for _ in range(count)]
    for worker in workers:
        worker.start()
    units, longest, elapsed = zip(*(results.get(timeout=120) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    return sum(units) * WRITES / max(elapsed), min(units) * count / sum(units), max(longest)


def measure(quick):
    rounds, units = (2, 64) if quick else (9, 512)
    mlflow_version = None

    def mlflow():
        nonlocal mlflow_version
        python, path = peer_python("mlflow", "mlflow"), folder / f"{lucky_local.new_id()}.db"
        result = run_for_json(
            python, HERE / "mlflow_peer.py", path, units // 2, json.dumps(PAYLOAD)
        )
        mlflow_version = result["version"]
        return units // 2 * WRITES / result["seconds"]

    with scratch() as folder:
        ours, plain, session, one_task, async_session, many_tasks = alternate(
            rounds,
            lambda: blocking(empty_file(folder), units),
            lambda: baselines.plain_sqlite(folder, units),
            lambda: baselines.sqlmodel_session(folder, units // 2),
            lambda: asyncio.run(in_tasks(empty_file(folder), 1, units)),
            lambda: asyncio.run(baselines.sqlmodel_async_session(folder, units // 4)),
            lambda: asyncio.run(in_tasks(empty_file(folder), 64, units * 2)),
        )
        yield Comparison("Blocking writes", "plain `sqlite3`", UNIT, ours, plain, at_least=0.75)
        yield Comparison("Blocking writes", "SQLModel `Session`", UNIT, ours, session)
        against = "SQLModel `AsyncSession`"
        yield Comparison("One async task", against, UNIT, one_task, async_session)
        yield Comparison("64 async tasks", "plain `sqlite3`", UNIT, many_tasks, plain, at_least=3)

        ours, peer = alternate(min(rounds, 5), lambda: blocking(empty_file(folder), units), mlflow)
        against = f"MLflow {mlflow_version} tracing"
        yield Comparison("Blocking writes", against, UNIT, ours, peer, at_least=12)

        eight, one = alternate(
            min(rounds, 5),
            lambda: in_processes(empty_file(folder), 8, 1 if quick else 3),
            lambda: in_processes(empty_file(folder), 1, 1 if quick else 3)[0],
        )
        rates, shares, longest = map(list, zip(*eight, strict=True))
        yield Comparison("Eight processes", "one process", UNIT, rates, one, at_least=0.7)
        yield Comparison("… the least served of them", "an even share", "of it", shares, [])
        yield Comparison("… the slowest 11 writes", "", "ms", [s * 1000 for s in longest], [])
