"""What a column accepts, and what comes back."""

import dataclasses
import enum
import math
import os
import uuid
from collections import Counter, OrderedDict, deque
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lucky_local
from lucky_local import InvalidInput, LuckyWarning
from tests.samples import add_version
from tests.support import day, python, refused, said, say, shell, start_node

AN_ID = uuid.UUID(int=7)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)
SHARED_STORE = settings(suppress_health_check=list(HealthCheck))


class Model(pydantic.BaseModel):
    rate: float = 0.5
    anything: Any = None
    path: PurePosixPath = PurePosixPath("a/b")


@dataclasses.dataclass
class Point:
    x: Any


class Colour(enum.StrEnum):
    RED = "red"


class Prediction:
    def toDict(self):
        return {"answer": "6"}


def last(store):
    return said(store)[-1]


def test_empty_values_and_keys_stay_what_they_are(running):
    values = [0, 0.0, "", False, [], {}, "null", "1", [None], {"camelCase": 1, "": 2}, 10**40]
    for value in values:
        say(running, value)
    assert repr(said(running)) == repr(values)


@SHARED_STORE
@given(value=JSON.filter(lambda value: value is not None), text=st.text())
def test_any_json_and_text_come_back_as_they_went_in(on_file, value, text):
    saved = say(on_file, value, from_node_id=text)
    [loaded] = on_file.messages.history("wfi_1", offset=saved.seq - 1)
    assert repr(loaded.payload) == repr(saved.payload) == repr(value)
    assert loaded.from_node_id == text
    assert say(on_file, value, msg_id=saved.msg_id) == saved


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Model(), {"rate": 0.5, "anything": None, "path": "a/b"}),
        (Point(Point((1, 2))), {"x": {"x": [1, 2]}}),
        (OrderedDict({Colour.RED: Colour.RED}), {"red": "red"}),
        (day(0), "2020-01-01T00:00:00+00:00"),
        (date(2020, 1, 2), "2020-01-02"),
        (AN_ID, str(AN_ID)),
        ([Decimal("0.1"), Decimal(3)], [0.1, 3]),
        (Decimal("0.12345678901234567890123"), "0.12345678901234567890123"),
        ([np.int64(3), np.float32(0.5), np.float64(0.1), np.bool_(True)], [3, 0.5, 0.1, True]),
        (Counter({42: 3}), {"42": 3}),
        ({None: 1, True: 2, 0.5: 3, (1, "a"): 4}, {"null": 1, "true": 2, "0.5": 3, '[1,"a"]': 4}),
        ({"b", 10, "a", 9, (1,)}, [9, 10, "a", "b", [1]]),
        (PurePosixPath("a/b"), "a/b"),
        ([b"caf\xc3\xa9", b"\xff"], ["café", "data:application/octet-stream;base64,/w=="]),
        (ValueError("no"), {"type": "ValueError", "message": "no"}),
        (timedelta(seconds=3), "PT3S"),
        (np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (np.array(["2020-01-02"], "datetime64[ns]"), ["2020-01-02T00:00:00"]),
        ([deque([1]), range(2), {"a": 1}.keys()], [[1], [0, 1], ["a"]]),
        (SimpleNamespace(a=1), {"a": 1}),
        (Prediction(), {"answer": "6"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_richer_objects_become_json(on_file, value, stored):
    assert repr(say(on_file, value).payload) == repr(last(on_file)) == repr(stored)


@pytest.mark.parametrize("value", [object(), Point, iter([]), mock.Mock()], ids=type)
def test_any_other_object_is_refused_with_its_path(on_file, value):
    with refused(on_file, "payload", r"payload\['a'\]\[1\] is of type"):
        say(on_file, {"a": [0, value]})


@pytest.mark.parametrize(
    "value", [{1: "a", "1": "b"}, {"null": "a", None: "b"}, Model(anything={1: "a", "1": "b"})]
)
def test_a_key_whose_text_would_hide_another_is_refused_and_not_renamed(on_file, value):
    with refused(on_file, "payload", "JSON keys are text"):
        say(on_file, value)


def test_a_set_is_stored_alike_in_every_process():
    program = """
        import pydantic
        class Tagged(pydantic.BaseModel):
            tags: set[str]
        tags = {"red", "green", "blue", "black", "white"}
        with lucky_local.open(":memory:") as store:
            store.ensure_workflow_exists("qa")
            dsl = {"tags": tags, "model": Tagged(tags=tags)}
            print(store.create_workflow_version(workflow_id="qa", dsl=dsl, commit_message="")
                .wf_version_id)
    """
    assert len({python(program, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}) == 1


def test_a_models_set_of_numbers_keeps_the_order_that_pydantic_gives(on_file):
    assert say(on_file, Model(anything={8, 1})).payload["anything"] == [8, 1]


@pytest.mark.parametrize("value", [range(10**12), np.broadcast_to(0, (10**6, 10**6))], ids=type)
def test_a_huge_range_or_array_is_refused_without_being_built(on_file, value):
    with refused(on_file, "payload", "1,000,000 values"):
        say(on_file, value)


def test_an_answer_that_is_not_text_is_stored_as_json_text(running):
    row = running.update_workflow_invocation("wfi_1", actual_output=6, expected_output={"a": {1}})
    assert (row.actual_output, row.expected_output) == ("6", '{"a":[1]}')
    with refused(running, "actual_output"):
        running.update_workflow_invocation("wfi_1", actual_output=object())


def test_a_model_that_holds_a_stranger_or_itself_is_refused(on_file):
    with refused(on_file, "payload", r"\['anything'\] is of type object"):
        say(on_file, Model(anything=object()))
    model = Model()
    model.anything = [model]
    with refused(on_file, "payload"):
        say(on_file, model)


def test_required_json_refuses_none(running):
    with refused(running, "payload", "required"):
        say(running, None)


def test_nan_and_infinity_in_json_become_text_with_one_warning_each(running):
    with pytest.warns(LuckyWarning, match="payload holds") as caught:
        say(running, [math.nan, math.inf, -math.inf, np.float32("nan"), Decimal("NaN")])
    assert last(running) == ["NaN", "Infinity", "-Infinity", "NaN", "NaN"]
    assert len(caught) == 3


def test_nan_inside_a_model_does_not_become_null(on_file):
    with pytest.warns(LuckyWarning):
        say(on_file, Model(rate=math.nan, anything={"loss": [math.inf, None]}))
    assert last(on_file) == {"rate": "NaN", "anything": {"loss": ["Infinity", None]}, "path": "a/b"}


def test_a_lone_surrogate_is_replaced_with_a_warning(running):
    with pytest.warns(LuckyWarning, match="surrogate"):
        saved = say(running, {chr(0xD800): "a\udfffb", "\ufffd": "kept"}, to_node_id="\ud83d")
    assert running.messages.history("wfi_1") == [saved]
    assert sorted(saved.payload.values()) == ["a\ufffdb", "kept"]
    assert saved.to_node_id == "\ufffd"


def test_nul_is_kept(running):
    say(running, {"\0": "a\0b"}, to_node_id="a\0b")
    [message] = running.messages.history("wfi_1", to_node_id="a\0b")
    assert (message.payload, message.to_node_id) == ({"\0": "a\0b"}, "a\0b")


def test_changing_a_value_after_the_write_changes_nothing(running):
    payload = {"items": [1]}
    saved = say(running, payload)
    payload["items"].append(2)
    assert saved.payload == {"items": [1]}
    saved.payload["items"].append(3)
    assert last(running) == {"items": [1]}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("usd_cost", bad) for bad in (math.nan, math.inf, Decimal("sNaN"), 10**400, "1", True)],
        *[("attempt_no", bad) for bad in (2**31, 1.0, "1", True)],
        *[("summary", bad) for bad in (1, b"x", ["x"])],
        *[("files", bad) for bad in ("a.txt", ["a", None], {"a"})],
        *[("start_time", bad) for bad in (0, "yesterday", date(2020, 1, 1), "0001-01-01T00+01")],
        *[("node_invocation_id", bad) for bad in ("", "é" * 128, "a\n", "\x85", "\ud800", 7)],
        ("status", "done"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_wrong_value_is_refused_by_its_field(on_file, field, value):
    with refused(on_file, field):
        start_node(on_file, **{field: value})


def test_numeric_columns_take_decimals_and_numpy(running):
    node = start_node(running, usd_cost=Decimal("0.25"), attempt_no=np.int32(2**31 - 1))
    assert repr((node.usd_cost, node.attempt_no)) == repr((0.25, 2**31 - 1))


@pytest.mark.parametrize("naive", [datetime(2020, 1, 1), "2020-01-01T00:00", "2020-01-01"])  # noqa: DTZ001
def test_a_naive_time_is_refused_as_such(on_file, naive):
    with refused(on_file, "created_at", "naive"):
        say(on_file, created_at=naive)


@SHARED_STORE
@given(
    moment=st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)),  # noqa: DTZ001
    minutes=st.integers(-1439, 1439),
)
def test_times_are_stored_in_one_sortable_form_to_the_microsecond(on_file, moment, minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    saved = say(on_file, created_at=moment.isoformat())
    [loaded] = on_file.messages.history("wfi_1", offset=saved.seq - 1)
    assert loaded.created_at == saved.created_at == moment
    assert loaded.created_at.tzinfo is UTC
    [(text,)] = shell('SELECT created_at FROM "Message" WHERE msg_id = ?', saved.msg_id)
    assert (len(text), text[-1], datetime.fromisoformat(text)) == (27, "Z", moment)


@pytest.mark.parametrize("msg_id", ["x" * 255, "é" * 127, " a/b'\"%_ 🙂", AN_ID], ids=range(4))
def test_ids_may_be_any_text_of_up_to_255_bytes_or_a_uuid(on_file, msg_id):
    say(on_file, msg_id=msg_id)
    assert on_file.messages.history("wfi_1")[0].msg_id == str(msg_id)


def test_generated_ids_have_their_tables_prefix_or_are_plain_uuids(running):
    run = running.evolution.create_run(goal_text="", config={})
    generated = [
        ("wf_", running.ensure_workflow_exists().wf_id),
        ("wf_ver_", add_version(running, None).wf_version_id),
        ("run_", run.run_id),
        ("gen_", running.evolution.create_generation(run_id=run.run_id).generation_id),
        ("wfi_", lucky_local.new_id("wfi")),
        ("", say(running).msg_id),
        ("", start_node(running).node_invocation_id),
        ("", running.nodes.list_versions("v1")[0].node_version_id),
    ]
    for prefix, value in generated:
        assert value == f"{prefix}{uuid.UUID(value[-36:])}"


def test_new_ids_are_in_time_order():
    ids = [lucky_local.new_id("wfi") for _ in range(2000)]
    assert ids == sorted(set(ids))


@pytest.mark.parametrize("prefix", [3, "a\n", "x" * 250], ids=range(3))
def test_a_prefix_that_would_give_no_valid_id_is_refused(prefix):
    with pytest.raises(InvalidInput, match="prefix"):
        lucky_local.new_id(prefix)
