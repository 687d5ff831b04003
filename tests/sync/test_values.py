"""Whatever the file holds arrives exactly, or is set aside with a reason."""

import math
import random
import struct

import pytest

import lucky_local
from lucky_schema.jsonvalue import MAX_DEPTH, MAX_DIGITS, MAX_ROW_BYTES, MAX_VALUES
from tests.samples import add_version
from tests.sync.records import add, say, start
from tests.sync.sides import assert_same, ids, in_file, on_server, set_aside, shell

AWKWARD = [
    *(0, False, True, "", [], {}, [None], {"": None}, "null", "4", '{"a": 1}', "[1]"),
    *(2**53 + 1, -(10**30), 0.1 + 0.2, 1.0, 1e-7, 5e-324, 1.7976931348623157e308),
    *("é😀\u2028\ufeff", "\x01\x7f\t\r\n", "\\u0000", "\\", "'; drop table x; --", "%s %I $1"),
    {"b": 1, "a": 2, "é": 3, "aa": {"Z": [1, "1", True]}},
]


@pytest.fixture(autouse=True)
def _invocation(mine):
    add_version(mine.store)
    start(mine.store)


def assert_round_trip(mine, theirs, server):
    assert mine.sync().complete
    assert theirs.pull().skipped == 0
    assert in_file(mine.path) == on_server(server) == in_file(theirs.path)
    assert mine.verify().matches
    assert theirs.verify().matches


def test_awkward_values_make_the_round_trip_and_verify_by_digest(mine, theirs, server, proxy):
    for number, value in enumerate(AWKWARD):
        say(mine.store, f"m{number}", value)
    texts = [value for value in AWKWARD if isinstance(value, str)]
    for number, text in enumerate(texts):
        start(mine.store, f"'\"\\é/{number}", feedback=text)
    for number, cost in enumerate([0.1 + 0.2, 5e-324, 1e22, 1.7976931348623157e308, -3.0]):
        start(mine.store, f"cost{number}", usd_cost=cost)
    for number, time in enumerate(["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"]):
        start(mine.store, f"time{number}", start_time=time)
    mine.store.nodes.create_node_invocation_start(
        wf_invocation_id="wfi_1", node_id="solver", files=[*texts, "NULL", "a,b", "{}"]
    )
    assert_round_trip(mine, theirs, server)
    assert proxy.calls("lucky_fetch") == []


def test_numbers_come_back_equal_and_of_the_same_type(mine, theirs, proxy):
    chance = random.Random(0)
    floats = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(500)]
    numbers = [6.022e23, -6.022e23, 1e16, 1e22, 1e23, 2.0**63, 1.0, 602200000000000000000000]
    numbers += [10**23, 2**64 + 1, -(7**400), *filter(math.isfinite, floats)]
    payload = {"numbers": numbers, "text": ['6.022e+23, \\"1e+16', "1e16]"], "1e+16": 1e16}
    say(mine.store, "m1", payload)
    say(mine.store, "m2", 6.022e23)
    say(mine.store, "m3", [6.022e23, "sk-" + "a1" * 20])  # rewritten by redaction
    shell(mine.path, """update "WorkflowInvocation" set fitness = '[6.022e23, 1E+30, 2.5E1]'""")
    assert mine.sync().redacted == 1
    theirs.pull()
    first, second, third = (it.payload for it in theirs.store.messages.history("wfi_1"))
    assert (first, second, third[0]) == (payload, 6.022e23, 6.022e23)
    assert list(map(type, first["numbers"])) == list(map(type, numbers))
    assert theirs.store.load_workflow_invocation("wfi_1").fitness == [6.022e23, 1e30, 25]
    assert (mine.verify().matches, theirs.verify().matches) == (True, True)
    assert proxy.calls("lucky_fetch") == []


def test_nul_goes_up_replaced_and_counted_and_stays_whole_here(mine, server):
    say(mine.store, "m1", {"a\0": "b\0c", "a\ufffd": 1})
    start(mine.store, "wfi_2", feedback="x\0y")
    report = mine.sync(pull=True)
    assert (report.nul_replaced, report.redacted, report.complete) == (2, 0, True)
    there = on_server(server)
    assert there["Message", "m1"]["payload"] == {"a\ufffd\ufffd": "b\ufffdc", "a\ufffd": 1}
    assert there["WorkflowInvocation", "wfi_2"]["feedback"] == "x\ufffdy"
    assert mine.store.load_workflow_invocation("wfi_2").feedback == "x\0y"
    assert mine.verify().matches


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * (MAX_ROW_BYTES - 200),
        lambda: [7] * MAX_VALUES,
        lambda: [nested(MAX_DEPTH - 1), 10**MAX_DIGITS - 1, "\x01"],
    ],
    ids=["bytes", "values", "depth and digits"],
)
def test_the_largest_rows_that_the_store_accepts_do_sync(mine, theirs, server, make):
    say(mine.store, "large", make())
    say(mine.store, "small")
    assert mine.sync().complete
    theirs.pull()
    assert theirs.store.messages.history("wfi_1")[0].payload == make()
    assert ids(server, "Message") == {"large", "small"}
    assert mine.verify().matches


def test_writes_by_a_session_and_by_the_shell_sync(mine, theirs, server):
    add(mine.store, lucky_local.Feedback(feedback_id="f1", content="from a session"))
    shell(
        mine.path,
        """insert into "Message" (msg_id, wf_invocation_id, role, seq, payload, created_at) values
        ('m1', 'wfi_1', 'user', 1, ' { "n" : 1.50E+2 , "e":"\\u00e9"} ', datetime('now'))""",
    )
    assert_round_trip(mine, theirs, server)
    shell(mine.path, "update feedback set status = 'read'")
    assert mine.sync().sent == 1
    assert_same(mine, server)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("created_at", "'2026-19-39'", "out of range"),
        ("wf_invocation_id", "'nowhere'", "foreign key"),
        ("payload", "'null'", "not-null"),
        ("payload", "'1e999999'", "overflows"),
        ("from_node_id", "cast(x'ff' as text)", "not UTF-8"),
        ("msg_id", "'bad' || char(0)", "ID"),
        ("msg_id", "'bad' || char(10)", "ID"),
    ],
)
def test_a_shell_row_that_cannot_go_is_set_aside_alone(mine, server, column, value, cause):
    row = {"msg_id": "'bad'", "wf_invocation_id": "'wfi_1'", "role": "'user'", "seq": "9"}
    row |= {"payload": "'1'", column: value}
    shell(mine.path, f'insert into "Message" ({", ".join(row)}) values ({", ".join(row.values())})')
    say(mine.store, "good")
    assert mine.sync(pull=True).set_aside == 1
    [(reason, _)] = set_aside(mine).values()
    assert cause in reason
    assert ids(server, "Message") == {"good"}
    assert mine.verify().unsent == 1


def test_a_shell_id_that_is_not_utf8_is_set_aside_alone(mine, server):
    shell(mine.path, "insert into feedback (feedback_id, content) values (cast(x'ff' as text), '')")
    mine.store.feedback.create(feedback_id="good", content="")
    report = mine.sync()
    assert (report.set_aside, report.pending) == (1, 0)
    assert ids(server, "feedback") == {"good"}
