"""The thread that writes an exporter's backlog.

A span ends wherever the agent happens to be. A write from there would join the agent's
transaction and be undone with it, or wait for a transaction that is waiting for the agent.
"""

import math
import os
import sys
import threading
import time
from weakref import WeakSet

from lucky_local.otel._backlog import Backlog
from lucky_local.otel._origins import log
from lucky_schema.engine.database import Database

RETRY_SECONDS = 5.0
_GLANCE_SECONDS = 0.02

_writers: "WeakSet[Writer]" = WeakSet()


class Writer:
    def __init__(self, database: Database, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog
        self.is_stopped = False
        self._start()
        _writers.add(self)

    def _start(self) -> None:
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._went_well = True
        self._is_failing = False
        self._queuing_since = math.inf
        # Now and not on demand: Python starts no thread once it is exiting.
        threading.Thread(target=self._run, name="lucky-otel", daemon=True).start()

    def write(self, patience: float) -> bool | None:
        """Whether the backlog was recorded, or None if it will be once the file is free.

        It waits while the thread is at work, but not once that has queued for `patience` seconds.
        """
        with self._changed:
            self._asked = request = self._asked + 1
            self._changed.notify_all()
            while self._answered < request:
                owner = self._database.lock.owner
                in_own_way = owner and owner[0] is threading.current_thread()
                if in_own_way or time.monotonic() - self._queuing_since > patience:
                    return None
                if self.is_stopped:
                    return False
                self._changed.wait(_GLANCE_SECONDS)
            return self._went_well

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self.is_stopped or self._answered < self._asked,
                    RETRY_SECONDS if self._is_failing else None,
                )
                if self.is_stopped:
                    return
                request = self._asked
            went_well = self._attempt()
            with self._changed:
                self._answered, self._went_well = request, went_well
                self._changed.notify_all()

    def _attempt(self) -> bool:
        self._queuing_since = time.monotonic()
        try:
            went_well = self._backlog.write(self._stop_queuing)
        except Exception as error:
            if not self._is_failing:
                log.error("Could not record spans, and will try again: %s", error)
            self._is_failing = True
            return False
        finally:
            self._stop_queuing()
        self._is_failing = False
        return went_well

    def _stop_queuing(self) -> None:
        self._queuing_since = math.inf


def _after_fork_in_child() -> None:
    for writer in _writers:
        writer._backlog.spans.clear()  # the parent writes them
        if not writer.is_stopped:
            writer._start()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork_in_child)
