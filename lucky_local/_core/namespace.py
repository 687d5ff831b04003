"""The base classes of a store and of its groups of methods, such as `store.messages`."""

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database


class Namespace:
    def __init__(self, database: Database) -> None:
        self._database = database


class AsyncNamespace:
    def __init__(self, database: AsyncDatabase) -> None:
        self._database = database
