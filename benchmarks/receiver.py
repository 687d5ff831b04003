"""How fast `lucky ui` takes in OTLP spans, against MLflow's server on SQLite.

Both get the same requests from one client, one at a time: protobuf, with the 512 spans a request
that OpenTelemetry's batch processor sends. A trace is an agent's run of eight spans, with three
model calls that carry the conversation so far and their tokens. The time runs until another
connection can count every span in the server's file.
"""

import json
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Tracer

from benchmarks.harness import (
    NO_TELEMETRY,
    Comparison,
    alternate,
    peer_python,
    run_for_json,
    scratch,
)

SPANS_PER_REQUEST, _SPANS_PER_TRACE = 512, 8
_WORDS = ("the", "shop", "has", "some", "tea", "rice", "and", "flour", "in", "stock", "today")


def _sentence(words: int) -> str:
    return " ".join(random.choices(_WORDS, k=words))


def _model_call(history: list[dict[str, str]], answer: dict[str, str]) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o-mini",
        "llm.provider": "openai",
        "llm.token_count.prompt": 40 * len(history),
        "llm.token_count.completion": 40,
    }
    for side, messages in (("input", history), ("output", [answer])):
        for place, message in enumerate(messages):
            for name, value in message.items():
                attributes[f"llm.{side}_messages.{place}.message.{name}"] = value
    return attributes


def run_agent(tracer: Tracer) -> None:
    question = _sentence(20)
    history = [{"role": "system", "content": _sentence(40)}, {"role": "user", "content": question}]
    about = {"openinference.span.kind": "AGENT", "input.value": question}
    with tracer.start_as_current_span("agent", attributes=about) as root:
        for turn in range(3):
            answer = {"role": "assistant", "content": _sentence(30)}
            tracer.start_span("chat", attributes=_model_call(history, answer)).end()
            if turn < 2:
                result = _sentence(30)
                tool = {"input.value": json.dumps({"item": "tea"}), "output.value": result}
                with tracer.start_as_current_span("tools"):
                    tracer.start_span("count_stock", attributes=tool).end()
                history += [answer, {"role": "tool", "content": result}]
        root.set_attribute("output.value", answer["content"])


def new_request() -> bytes:
    memory = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(memory))
    for _ in range(SPANS_PER_REQUEST // _SPANS_PER_TRACE):
        run_agent(provider.get_tracer("benchmark"))
    return encode_spans(memory.get_finished_spans()).SerializeToString()


@dataclass
class Server:
    client: httpx.Client
    path: Path
    table: str

    def stored(self) -> int:
        if not self.path.exists():
            return 0
        with closing(sqlite3.connect(self.path, timeout=60)) as db:
            return db.execute(f'SELECT count(*) FROM "{self.table}"').fetchone()[0]

    def spans_per_second(self, bodies: list[bytes]) -> float:
        spans = len(bodies) * SPANS_PER_REQUEST
        expected, start = self.stored() + spans, time.perf_counter()
        for body in bodies:
            self.client.post("/v1/traces", content=body).raise_for_status()
        while self.stored() < expected:
            assert time.perf_counter() < start + 600, f"spans are missing from {self.path.name}"
            time.sleep(0.01)
        return spans / (time.perf_counter() - start)


@contextmanager
def _serving(command: list[object], path: Path, table: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
    with (
        subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            cwd=path.parent,
            # MLflow's background jobs would take processor time from both servers.
            env=os.environ | NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=600
        ) as client,
    ):
        try:
            while not _answers(client):
                assert process.poll() is None, f"{command} did not start"
                time.sleep(0.2)
            yield Server(client, path, table)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def _answers(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return bool(client.get("/health").status_code)
    return False


def measure(quick: bool) -> Iterator[Comparison]:
    rounds, requests = (1, 1) if quick else (5, 4)
    python = peer_python("mlflow", "mlflow")
    ask = "import importlib.metadata as m, json; print(json.dumps(m.version('mlflow')))"
    version = run_for_json(python, "-c", ask)
    with scratch() as folder:
        ours_path, their_path = folder / "lucky.db", folder / "mlflow.db"
        lucky_ui = [sys.executable, "-m", "lucky_local", "ui", "--no-open", "--db", ours_path]
        mlflow_server = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", 1]
        mlflow_server += ["--backend-store-uri", f"sqlite:///{their_path}"]
        with (
            _serving(lucky_ui, ours_path, "NodeInvocation") as ours,
            _serving(mlflow_server, their_path, "spans") as theirs,
        ):
            warm_up = [new_request()]  # each loads its price list on the first request
            ours.spans_per_second(warm_up)
            theirs.spans_per_second(warm_up)
            work = [[new_request() for _ in range(requests)] for _ in range(rounds)]
            our_work, their_work = iter(work), iter(work)
            our_rates, their_rates = alternate(
                rounds,
                lambda: ours.spans_per_second(next(our_work)),
                lambda: theirs.spans_per_second(next(their_work)),
            )
    yield Comparison(
        "OTLP spans received, until they can be queried",
        f"MLflow {version} server",
        "spans/s",
        our_rates,
        their_rates,
        at_least=5,
    )
