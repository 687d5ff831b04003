"""The store in memory that takes the blocks of calls that could not be recorded."""

from functools import lru_cache
from itertools import count
from sqlite3 import Connection

from lucky_local._core.operation import perform
from lucky_local._recording import invocations, versions
from lucky_schema.engine.database import Database

INVOCATION_ID = "discarded"

_CALLS_PER_STORE = 200
"""Creating the tables takes as long as many calls, so calls share a store until it is dropped."""
_calls = count()


def database() -> Database:
    """It has the running invocation `INVOCATION_ID`."""
    return _numbered(next(_calls) // _CALLS_PER_STORE)


@lru_cache(maxsize=1)
def _numbered(number: int) -> Database:
    def start(db: Connection) -> None:
        version = perform(versions.get_or_create("discarded", {}), db)
        given = {"wf_invocation_id": INVOCATION_ID, "wf_version_id": version.wf_version_id}
        invocations.create(db, invocations.new_draft(given))

    created = Database(None)
    created.write(start)
    return created
