import pytest

from lucky_local.langgraph import LuckySaver


@pytest.fixture
def saver(file_store):
    return LuckySaver(file_store)
