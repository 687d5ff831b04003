"""The encoder that takes any value."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pydantic
import pytest

from lucky_schema import jsonvalue, lenient

MIB = 1024 * 1024


class Client:
    pass


class Broken:
    def __repr__(self):
        raise RuntimeError

    def toDict(self):
        raise RuntimeError


class Reply(pydantic.BaseModel):
    text: str = "42"
    chunks: Iterable[int] | None = None
    raw: Any = None


def encode(detail):
    """The stored detail and the warnings, having checked that its neighbours are untouched."""
    warnings = []
    value = {"before": "41", "detail": detail, "after": {"answer": ["42"]}}
    stored = lenient.to_json(value, "output", warnings.append)
    assert (stored["before"], stored["after"]) == ("41", {"answer": ["42"]})
    assert jsonvalue.plain(stored, "output") == stored
    assert len(jsonvalue.dumps(stored).encode()) <= lenient.FIELD_BYTES
    assert all(message.startswith("output ") for message in warnings)
    return stored["detail"], warnings


def test_a_natural_form_needs_no_warning():
    assert encode({2: {"b", "a"}}) == ({"2": ["a", "b"]}, [])


@pytest.mark.parametrize(
    ("detail", "stored"),
    [
        (Client(), f"[not JSON: <{__name__}.Client object>]"),
        (Broken(), "[not JSON: <Broken>]"),
        (10**5000, "[not JSON: <int>]"),
        ({object(): 1}, {"[not JSON: <object object>]": 1}),
        ({1: "a", "1": "b"}, {"1\ufffd": "a", "1": "b"}),
        (math.nan, "NaN"),
        ("\ud800", "\ufffd"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_loss_is_marked_and_warned_of_once(detail, stored):
    got, warnings = encode([detail, detail])
    assert (got, len(warnings)) == ([stored, stored], 1)


def test_an_iterator_is_left_unread_also_inside_a_model():
    stream = (number for number in range(3))
    assert encode(stream)[0] == "[not JSON: <generator>]"
    stored, _ = encode(Reply(chunks=stream, raw=object()))
    assert (stored["text"], stored["raw"]) == ("42", "[not JSON: <object object>]")
    assert encode(Reply(chunks=stream))[0]["chunks"].startswith("[not JSON")
    assert list(stream) == [0, 1, 2]


def test_a_value_that_contains_itself_or_is_too_deep_is_cut_there():
    loop, reply, deep = [1], Reply(), "core"
    loop.append(loop)
    reply.raw = reply
    for _ in range(300):
        deep = [deep]
    assert encode(loop)[0] == [1, "[cut: circular]"]
    assert encode(reply)[0]["text"] == "42"
    assert "[cut: nested too deep]" in str(encode(deep)[0])


@pytest.mark.parametrize("text", ["x" * 17 * MIB, "é" * 9 * MIB], ids=len)
def test_a_long_text_keeps_its_start_and_says_how_much_is_missing(text):
    warnings = []
    for stored in (encode(text)[0], lenient.to_text(text, "summary", warnings.append)):
        kept, mark = stored.split("[cut: ")
        assert len(kept) > 1_000_000
        assert text.startswith(kept)
        assert mark == f"{len(text) - len(kept):,} more characters]"
    assert len(warnings) == 1


@pytest.mark.parametrize("detail", [np.zeros(2_000_000), [["x" * 100] * 500] * 500], ids=type)
def test_too_many_items_are_cut_at_the_end(detail):
    stored, [warning] = encode(detail)
    assert stored[-1].endswith("more items]")
    assert "too large" in warning


def test_any_value_can_be_text():
    values = [None, "six", 6, {"a": True}, b"six"]
    texts = [lenient.to_text(value, "actual_output") for value in values]
    assert texts == [None, "six", "6", '{"a":true}', "six"]
