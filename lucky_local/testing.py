"""pytest fixtures, which pytest finds by itself once lucky-local is installed."""

from collections.abc import Iterator

import pytest

import lucky_local
from lucky_local._internal import as_async

__all__ = ["lucky_async_store", "lucky_store"]


@pytest.fixture
def lucky_store() -> Iterator[lucky_local.Store]:
    """An empty store in memory."""
    with lucky_local.open(":memory:") as store:
        yield store


@pytest.fixture
def lucky_async_store(lucky_store: lucky_local.Store) -> lucky_local.AsyncStore:
    """An async store on the same rows as `lucky_store`. It needs no async plugin of its own."""
    return as_async(lucky_store)
