"""Recording never breaks or hangs the agent, and never loses a span in silence."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult

import lucky_local
from lucky_local.otel import LuckySpanExporter, _backlog, _exporter
from tests.otel.spans import captured, export, leaf, nodes_of, provider_for, tracing

PRELUDE = """
import os, lucky_local
from lucky_local.otel import LuckySpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
provider = TracerProvider()
tracer = provider.get_tracer("script")
"""


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(_exporter, "EXPORT_WAIT_SECONDS", 0.05)


def run_script(text):
    done = subprocess.run([sys.executable, "-c", PRELUDE + text], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    with lucky_local.open("lab.db") as store:
        return set(nodes_of(store))


def test_a_span_outlives_the_transaction_that_it_ended_in(store):
    def undone():
        with store.transaction():
            leaf(tracer, "call")
            raise KeyError("k")

    with tracing(store) as tracer, pytest.raises(KeyError):
        undone()
    assert list(nodes_of(store)) == ["call"]


def test_a_transaction_may_wait_for_a_thread_that_ends_spans(file_store):
    with tracing(file_store) as tracer, file_store.transaction(), ThreadPoolExecutor(1) as pool:
        pool.submit(leaf, tracer, "call").result()
    assert list(nodes_of(file_store)) == ["call"]


async def test_a_span_may_end_while_another_task_has_a_transaction_open():
    async def agent():
        leaf(tracer, "call")
        return exporter.force_flush()

    async with lucky_local.open_async("lab.db") as store:
        exporter = LuckySpanExporter(store)
        tracer = provider_for(SimpleSpanProcessor(exporter)).get_tracer("tests")
        async with store.transaction():
            assert await asyncio.create_task(agent()) is False
        assert exporter.force_flush() is True
        assert len(await store.nodes.list_invocations()) == 1
        exporter.shutdown()


def test_a_flush_in_the_middle_of_a_write_does_not_wait_for_that_write(file_store):
    """As a signal handler's or a finalizer's does."""
    exporter = LuckySpanExporter(file_store)

    def interrupted(db):
        exporter.export(captured(lambda tracer: leaf(tracer, "call")))
        return exporter.force_flush(3_600_000)

    assert file_store._database.write(interrupted) is False
    exporter.shutdown()
    assert list(nodes_of(file_store)) == ["call"]


def test_the_writers_own_thread_does_not_wait_for_itself(file_store, monkeypatch):
    """The garbage collector may run there, and flush."""
    exporter, prepare, flushed = LuckySpanExporter(file_store), _backlog._prepare, []

    def flushing(*arguments):
        flushed.append(exporter.force_flush())
        return prepare(*arguments)

    monkeypatch.setattr(_backlog, "_prepare", flushing)
    exporter.export(captured(lambda tracer: leaf(tracer, "call")))
    exporter.shutdown()
    assert (flushed, list(nodes_of(file_store))) == ([False], ["call"])


def test_a_full_disk_is_logged_and_the_spans_are_written_once_there_is_room(file_store, caplog):
    def limit(pages):
        file_store._database.write(
            lambda db: db.execute(f"PRAGMA max_page_count = {pages}").close()
        )

    exporter = LuckySpanExporter(file_store)
    limit(1)
    exporter.export(captured(lambda tracer: leaf(tracer, "call", {"big": "x" * 100_000})))
    assert exporter.force_flush() is False
    assert "The disk may be full" in caplog.text
    limit(1_000_000)
    exporter.shutdown()
    assert list(nodes_of(file_store)) == ["call"]


def test_a_span_that_cannot_be_stored_is_logged_and_fails_alone(file_store, caplog):
    def run(tracer):
        with tracer.start_as_current_span("root"):
            tracer.start_span("timeless").end(end_time=10**30)

    export(file_store, captured(run))
    assert list(nodes_of(file_store)) == ["root"]
    assert "Could not record span 'timeless'" in caplog.text


def test_a_closed_store_in_memory_is_logged_and_not_raised(caplog):
    with lucky_local.open(":memory:") as store:
        pass
    with tracing(store) as tracer:
        leaf(tracer, "call")
    assert "is closed" in caplog.text
    assert "1 spans not recorded" in caplog.text


def test_spans_past_the_backlog_or_after_shutdown_are_logged(file_store, caplog, monkeypatch):
    monkeypatch.setattr(_backlog, "MAX_WAITING", 2)
    spans = captured(lambda tracer: [leaf(tracer, name) for name in "abcd"])
    exporter = LuckySpanExporter(file_store)
    assert exporter.export(spans) is SpanExportResult.FAILURE
    exporter.shutdown()
    assert exporter.export(spans) is SpanExportResult.FAILURE
    assert list(nodes_of(file_store)) == ["a", "b"]
    assert "Dropped 2 spans" in caplog.text
    assert "has been shut down" in caplog.text


def test_a_script_that_closes_its_store_and_never_flushes_loses_nothing():
    script = """
with lucky_local.open("lab.db") as store:
    provider.add_span_processor(BatchSpanProcessor(LuckySpanExporter(store)))
    tracer.start_span("call").end()
"""
    assert run_script(script) == {"call"}


@pytest.mark.posix_only("uses fork")
def test_a_forked_child_records_its_own_spans():
    script = """
provider.add_span_processor(SimpleSpanProcessor(LuckySpanExporter(lucky_local.open("lab.db"))))
tracer.start_span("before").end()
if os.fork() == 0:
    tracer.start_span("child").end()
    provider.shutdown()
    os._exit(0)
os.wait()
tracer.start_span("after").end()
"""
    assert run_script(script) == {"before", "child", "after"}
