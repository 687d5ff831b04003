"""`@record` on both kinds of generator."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import lucky_local
from lucky_local import current


@lucky_local.record
def pay(cost):
    current().usd_cost = cost


def test_text_is_joined_and_other_items_are_listed_as_they_were(record, file_store):
    @record
    def grow():
        state = []
        for number in range(2):
            state.append(number)
            yield state
        return "done"

    @record
    def chat():
        yield from ("Hel", "lo")

    assert inspect.isgeneratorfunction(chat)
    assert (len(list(grow())), list(chat())) == (2, ["Hel", "lo"])
    outputs = [row.workflow_output for row in file_store.list_invocations()]
    assert outputs == ["Hello", {"yielded": [[0], [0, 1]], "returned": "done"}]


def test_send_throw_and_close_reach_the_generator_inside_its_block(record, file_store):
    @record
    def echo():
        try:
            yield (yield "a")
        except KeyError:
            yield "c"
        finally:
            pay(0.5)

    generator = echo()
    assert [next(generator), generator.send("b"), generator.throw(KeyError())] == ["a", "b", "c"]
    generator.close()
    [row] = file_store.list_invocations(status="completed")
    assert (row.workflow_output, row.usd_cost, row.extras) == ("abc", 0.5, {"stopped_early": True})


async def test_the_same_holds_for_an_async_generator(record, file_store):
    @record
    async def echo():
        try:
            yield (yield "a")
        except KeyError:
            yield "c"
        finally:
            await asyncio.to_thread(pay, 0.5)

    assert inspect.isasyncgenfunction(echo)
    stream = echo()
    items = [await anext(stream), await stream.asend("b"), await stream.athrow(KeyError())]
    assert (items, current()) == (["a", "b", "c"], None)
    await stream.aclose()
    [row] = file_store.list_invocations(status="completed")
    assert (row.workflow_output, row.usd_cost, row.extras) == ("abc", 0.5, {"stopped_early": True})


def test_streams_that_are_read_in_turn_on_other_threads_keep_their_own_costs(record, file_store):
    @record
    def stream(cost):
        with current().node("step"):
            for _ in range(2):
                pay(cost)
                yield cost

    streams = stream(0.5), stream(5)
    for generator in streams * 3:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(next, generator, None).result()
            assert pool.submit(current).result() is None
    assert [row.usd_cost for row in file_store.list_invocations()] == [10, 1]
    assert all(
        n.parent_node_invocation_id for n in file_store.nodes.list_invocations(node_id="pay")
    )


def test_a_stream_that_fails_keeps_what_it_had_yielded(record, file_store):
    @record
    def stream():
        yield "so far"
        raise KeyError

    with pytest.raises(KeyError):
        list(stream())
    [row] = file_store.list_invocations(status="failed")
    assert (row.workflow_output, row.extras["error"]["type"]) == ("so far", "KeyError")


def test_an_async_stream_that_is_still_open_when_its_loop_ends_is_closed_once(
    record, file_store, caplog
):
    @record
    async def stream():
        try:
            yield "so far"
        finally:
            await asyncio.sleep(0.01)

    generator = stream()

    async def main():
        await anext(generator)

    asyncio.run(main())
    [row] = file_store.list_invocations(status="completed")
    assert (row.workflow_output, caplog.records) == ("so far", [])


def test_a_very_long_stream_is_cut_and_still_delivered_whole(record, file_store):
    @record
    def stream():
        yield from ["x" * 1024 * 1024] * 20

    assert len(list(stream())) == 20
    assert file_store.list_invocations()[0].workflow_output.endswith("x[cut: 16 more items]")


def test_a_node_that_a_recorded_generator_holds_does_not_leak_to_its_consumer(record, file_store):
    @record
    def stream():
        with lucky_local.current().node("part") as part:
            for _ in range(2):
                yield lucky_local.current() is part

    assert [(is_current, lucky_local.current()) for is_current in stream()] == [(True, None)] * 2
