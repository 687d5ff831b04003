import pytest

import lucky_local
from tests.transfer.stores import fill


@pytest.fixture
def source(tmp_path):
    with lucky_local.open(tmp_path / "source.db", durability="process") as store:
        fill(store)
        yield store
