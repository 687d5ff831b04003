import pytest

from lucky_local.supervisor import Supervisor
from tests.faces import Awaited


@pytest.fixture
def bare(store):
    """The store itself, for a constructor, where `store` may be a wrapper round an async one."""
    return store._target if isinstance(store, Awaited) else store


@pytest.fixture
def call(store):
    """Calls a function, and awaits it if the store is async."""
    if isinstance(store, Awaited):
        return store._task.call
    return lambda function, *args, **kwargs: function(*args, **kwargs)


@pytest.fixture
def supervise(store, bare):
    """Makes a Supervisor whose methods need no `await`."""

    def make(policies=None, **options):
        supervisor = Supervisor(bare, policies, **options)
        return Awaited(supervisor, store._task) if isinstance(store, Awaited) else supervisor

    return make
