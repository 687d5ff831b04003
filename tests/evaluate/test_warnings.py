"""A warning names the user's line, also when it comes from another thread or task."""

import pytest

import lucky_local
from lucky_local import LuckyWarning

CASES = [{"input": n} for n in range(4)]


def test_on_the_blocking_store(lab):
    with pytest.warns(LuckyWarning) as caught:
        lab.store.evaluate(
            abs, dataset="numbers", version="right", scorers=[lambda: 1 / 0], budget_usd=1
        )
    assert [each.filename for each in caught] == [__file__] * 2


async def test_on_the_async_store():
    async with lucky_local.open_async(":memory:") as store:
        await store.datasets.add("numbers", CASES)
        await store.version("w", {"n": 1}, name="new")
        with pytest.warns(LuckyWarning) as caught:  # noqa: PT031
            await store.datasets.add("numbers", CASES[:1])
            await store.version("w", {"n": 2}, name="new")
            await store.evaluate(abs, dataset="numbers", version="new", budget_usd=1)
    assert [each.filename for each in caught] == [__file__] * 3
