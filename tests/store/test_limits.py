"""Up to a limit everything works and syncs; past it, the refusal comes at once."""

import pytest

from tests.samples import add_version
from tests.support import refused, said, say, start_node

MIB = 1024 * 1024


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = {"in": value}
    return value


def test_200_levels_are_stored_and_compared_and_201_refused(running):
    say(running, nested(200), msg_id="m")
    say(running, nested(200), msg_id="m")
    add_version(running, None, dsl=nested(200))
    assert said(running) == [nested(200)]
    with refused(running, "payload", "200 levels"):
        say(running, nested(201))


def test_a_value_that_contains_itself_or_would_unfold_hugely_is_refused(on_file):
    loop = []
    loop.append(loop)
    with refused(on_file, "payload", "contains itself"):
        say(on_file, loop)
    for leaf, limit in ((0, "1,000,000 values"), ("x" * 1000, "16 MiB")):
        value = [leaf] * 1000
        for _ in range(10):
            value = [value] * 1000
        with refused(on_file, "payload", limit):
            say(on_file, value)


def test_a_row_may_take_16_mib(on_file):
    with refused(on_file, "payload", "16 MiB"):
        say(on_file, "é" * 8 * MIB)
    with refused(on_file, "summary", "16 MiB"):
        start_node(on_file, summary="x" * 9 * MIB, output="x" * 8 * MIB)
    say(on_file, "x" * (16 * MIB - 200))
    assert len(said(on_file)[0]) == 16 * MIB - 200


def test_an_update_cannot_grow_a_row_past_the_limit(on_file):
    on_file.update_workflow_invocation("wfi_1", workflow_input="x" * 8 * MIB)
    with refused(on_file, "feedback", "16 MiB"):
        on_file.update_workflow_invocation("wfi_1", feedback="x" * 9 * MIB)


@pytest.mark.filterwarnings("ignore::lucky_local.LuckyWarning")
def test_a_row_that_is_full_can_still_fail(on_file):
    with pytest.raises(KeyError), on_file.invocation("x", "v1", preparation="x" * (16 * MIB - 40)):
        raise KeyError
    assert on_file.load_workflow_invocation("x").status == "failed"


def test_an_integer_that_python_could_not_read_back_is_refused(on_file):
    assert say(on_file, 10**3999).payload == said(on_file)[0]
    with refused(on_file, "payload", "digits"):
        say(on_file, 10**4000)


def test_whatever_the_store_accepts_syncs(mine, server):
    add_version(mine.store, dsl=nested(200))
    mine.store.create_workflow_invocation(wf_invocation_id="wfi_1", wf_version_id="v1")
    extremes = [nested(200), "x" * (16 * MIB - 200), 10**3999, [1.7e308, 5e-324], {"\0": "\0"}]
    for value in extremes:
        say(mine.store, value)
    for moment in ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"):
        say(mine.store, created_at=moment, seq=-(2**31), to_node_id="\0")
    say(mine.store, msg_id="🙂" * 63)
    start_node(mine.store, usd_cost=1.7e308, files=["", 'a,"b}', "NULL", "\0"])
    mine.sync()
    assert server.sql('select count(*) from "Message"') == [(8,)]
    assert server.sql('select files from "NodeInvocation"') == [(["", 'a,"b}', "NULL", "\ufffd"],)]
