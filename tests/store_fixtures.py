"""Fixtures for stores that already have a version and a running invocation."""

import pytest

import lucky_local
from tests.samples import add_version


@pytest.fixture
def running(store):
    """The store, with version `v1` and its running invocation `wfi_1`."""
    return start(store)


@pytest.fixture
def on_file(file_store):
    """The same for the blocking store at `lab.db`."""
    return start(file_store)


@pytest.fixture
async def astore(on_file):
    """An async store on the same file as `on_file`, for tests that await it themselves."""
    async with lucky_local.open_async("lab.db") as store:
        yield store


def start(store):
    add_version(store)
    store.create_workflow_invocation(wf_invocation_id="wfi_1", wf_version_id="v1")
    return store
