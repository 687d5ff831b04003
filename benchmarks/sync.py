"""Push, pull and verify, as a member, against the real server on loopback."""

import json
import sqlite3
import sys
import time
from contextlib import closing

import psycopg

import lucky_local
from benchmarks.harness import Comparison, alternate, run_for_json, scratch
from benchmarks.workload import filled_file
from lucky_schema.catalog import TABLES
from tests.proxy import Proxy
from tests.supabase_server import SupabaseServer

UNIT = "rows/s"


def in_own_process(operation, path, settings):
    """Rows, seconds and peak megabytes."""
    return run_for_json(sys.executable, "-m", "benchmarks.sync_step", operation, path, env=settings)


def push(server, settings, folder, rows):
    server.empty()
    path = filled_file(folder, rows)
    result = in_own_process("push", path, settings)
    path.unlink()
    return result["rows"] / result["seconds"]


def psycopg_upserts(server, path):
    """As the database's owner, from rows already in memory, 2,000 to a commit."""
    server.empty()
    with closing(sqlite3.connect(path)) as source:
        content = {table: source.execute(table.select).fetchall() for table in TABLES.values()}
    content[TABLES["NodeVersion"]] = [
        [json.loads(v) if v == "[]" else v for v in row] for row in content[TABLES["NodeVersion"]]
    ]
    with psycopg.connect(server.database_url) as db:
        start = time.perf_counter()
        for table, rows in content.items():
            names = [f'"{name}"' for name in table.columns]
            sql = (
                f"insert into {table.quoted} ({', '.join(names)}) "
                f"values ({', '.join(['%s'] * len(names))}) on conflict ({names[0]}) "
                f"do update set {', '.join(f'{name} = excluded.{name}' for name in names[1:])}"
            )
            for first in range(0, len(rows), 2000):
                db.cursor().executemany(sql, rows[first : first + 2000])
                db.commit()
        return sum(map(len, content.values())) / (time.perf_counter() - start)


def round_trip(server, sender, receiver, folder, rows):
    server.empty()
    path, copy = filled_file(folder, rows), folder / f"{lucky_local.new_id()}.db"
    results = {
        "Push": in_own_process("push", path, sender),
        "Verify": in_own_process("verify", path, sender),
        "Pull": in_own_process("pull", copy, receiver),
    }
    assert len({result["rows"] for result in results.values()}) == 1, results
    path.unlink()
    copy.unlink()
    return results


def measure(quick):
    rows, rounds = (10_000, 1) if quick else (100_000, 3)
    with scratch() as folder, SupabaseServer(durable=True) as server, Proxy(server.url) as proxy:
        proxy.record = False
        member, teammate = server.sign_up().settings(), server.sign_up().settings()
        source = filled_file(folder, rows)

        def through_proxy(delay):
            proxy.delay = delay
            return push(server, member | {"SUPABASE_URL": proxy.url}, folder, rows)

        ours, theirs, far, near = alternate(
            rounds,
            lambda: push(server, member, folder, rows),
            lambda: psycopg_upserts(server, source),
            lambda: through_proxy(0.05),
            lambda: through_proxy(0),
        )
        name = f"Push of {rows:,} rows"
        yield Comparison(name, "psycopg `executemany`", UNIT, ours, theirs, at_least=0.6)
        yield Comparison("Push with 50 ms added", "none added", UNIT, far, near, at_least=0.6)

        # The large one runs once, amid the small ones.
        sizes = (rows, rows, rows * 10, rows, rows)
        trips = [round_trip(server, member, teammate, folder, size) for size in sizes]
    large = trips.pop(2)
    for step in large:
        for figure, unit, most in (("seconds", "s", 11), ("memory", "MB", 1.2)):
            small = [trip[step][figure] for trip in trips]
            name = f"{step} of {rows * 10:,} rows: {'time' if unit == 's' else 'peak memory'}"
            yield Comparison(
                name, f"{rows:,} rows", unit, [large[step][figure]], small, at_most=most
            )
