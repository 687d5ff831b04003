"""The unit of work as MLflow traces on SQLite. It runs in MLflow's own environment."""

import json
import sqlite3
import sys
import time

import mlflow
from traced_agent import make_agent

path, units, payload = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
mlflow.set_tracking_uri(f"sqlite:///{path}")
mlflow.set_experiment(experiment_id=mlflow.create_experiment("qa", f"{path}-artifacts"))


def in_spans(count):
    for _ in range(count):
        with mlflow.start_span("qa") as root:
            root.set_inputs({"question": "What is 17 times 23?"})
            for node_id in ("plan", "solve", "check"):
                with mlflow.start_span(node_id) as node:
                    node.set_outputs(payload)
            root.set_outputs({"score": 1})


def record(count):
    run(count)
    mlflow.flush_trace_async_logging()


run = make_agent(mlflow.trace, payload) if sys.argv[4:] == ["decorator"] else in_spans
record(5)  # its first traces import much of MLflow
start = time.perf_counter()
record(units)
elapsed = time.perf_counter() - start
[(spans,)] = sqlite3.connect(path).execute("SELECT count(*) FROM spans")
assert spans == (units + 5) * 4, f"only {spans} spans reached the file"
print(json.dumps({"seconds": elapsed, "version": mlflow.__version__}))
