"""The connections that read a file. There are as many as there have been reads at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from sqlite3 import Connection


class Readers:
    def __init__(self) -> None:
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self.changing = threading.Condition()
        """Held while connections open or close, so that no fork comes in between."""
        self._closed = False

    @contextmanager
    def lend(self, connect: Callable[[], Connection]) -> Iterator[Connection]:
        with self.changing:
            if self._idle:
                db = self._idle.pop()
            else:
                db = connect()
                db.execute("PRAGMA query_only = ON")
            self._busy.add(db)
        try:
            yield db
        finally:
            with self.changing:
                if db in self._busy:
                    db.rollback()
                    self._busy.remove(db)
                    self._idle.append(db)
                    if self._closed:
                        self.close_idle()
                    self.changing.notify_all()

    def close(self) -> None:
        """One that is in use closes when it comes back."""
        self._closed = True
        self.close_idle()

    def close_idle(self) -> None:
        with self.changing:
            while self._idle:
                self._idle.pop().close()

    def pause(self, patience: float) -> bool:
        """Lend none until `resume`. Says whether those in use came back in time."""
        self.changing.acquire()
        return self.changing.wait_for(lambda: not self._busy, patience)

    def resume(self) -> None:
        self.changing.release()

    def give_up(self) -> list[Connection]:
        """In a forked child: start afresh, and hand over the parent's connections."""
        inherited = [*self._idle, *self._busy]
        self._idle, self._busy, self.changing = [], set(), threading.Condition()
        return inherited
