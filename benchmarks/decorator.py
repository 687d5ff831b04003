"""`@lucky_local.record` against `@mlflow.trace`, until every call is in the file."""

import json

import lucky_local
from benchmarks.harness import (
    HERE,
    Comparison,
    alternate,
    peer_python,
    run_for_json,
    scratch,
    seconds,
)
from benchmarks.traced_agent import CALLS, make_agent
from benchmarks.workload import PAYLOAD


def ours(path, units):
    with lucky_local.open(path) as store:
        run = make_agent(lucky_local.record(store=store), PAYLOAD)
        run(5)
        elapsed = seconds(lambda: run(units))
        stored = len(store.list_invocations()) + len(store.nodes.list_invocations())
    assert stored == (units + 5) * CALLS, f"only {stored} calls reached the file"
    return units * CALLS / elapsed


def measure(quick):
    rounds, units = (2, 32) if quick else (5, 256)
    version = None

    def mlflow():
        nonlocal version
        python, path = peer_python("mlflow", "mlflow"), folder / f"{lucky_local.new_id()}.db"
        peer = (python, HERE / "mlflow_peer.py", path, units, json.dumps(PAYLOAD), "decorator")
        result = run_for_json(*peer)
        version = result["version"]
        return units * CALLS / result["seconds"]

    with scratch() as folder:
        samples = alternate(
            rounds, lambda: ours(folder / f"{lucky_local.new_id()}.db", units), mlflow
        )
    yield Comparison("`@record`", f"`@mlflow.trace` {version}", "calls/s", *samples, at_least=10)
