"""Values from elsewhere build data, and run nothing."""

import dataclasses
import enum
import os
import pickle
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

import numpy
import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

import lucky_local
from lucky_local import InvalidInput
from lucky_local.langgraph import LuckySaver
from lucky_schema.checkpoints import CONTENTS, LINEAGES
from tests.checkpoints.graphs import column, put, say, thread, values_at

PICKLING = JsonPlusSerializer(pickle_fallback=True)
unpickled = []


class Witness:
    def __reduce__(self):
        return note_unpickling, ()


def note_unpickling():
    unpickled.append(1)
    return "unpickled"


class Scrambler:
    def encrypt(self, plaintext):
        key = os.urandom(1)
        return "xor", key + bytes(byte ^ (key[0] | 1) for byte in plaintext)

    def decrypt(self, name, ciphertext):
        return bytes(byte ^ (ciphertext[0] | 1) for byte in ciphertext[1:])


@pytest.fixture
def elsewhere(file_store):
    """Copies the rows to another store, as a pull or an import does."""
    unpickled.clear()
    with lucky_local.open(":memory:") as other:

        def copy():
            for table in (LINEAGES, *CONTENTS):
                sql = f"INSERT INTO {table.quoted} VALUES ({','.join('?' * len(table.columns))})"
                found = file_store._database.read(lambda db, t=table: list(db.execute(t.select)))
                other._database.write(lambda db, sql=sql, found=found: db.executemany(sql, found))
            return other

        yield copy


@pytest.mark.parametrize("serde", [PICKLING, EncryptedSerializer(Scrambler(), PICKLING)])
def test_a_pickle_is_read_only_where_it_was_saved(file_store, elsewhere, serde):
    saver = LuckySaver(file_store, serde=serde)
    put(saver, thread(), value=Witness())
    other = LuckySaver(elsewhere(), serde=serde)
    other.copy_thread("t", "copy")
    for name in ("t", "copy"):
        with pytest.raises(InvalidInput, match="nothing from elsewhere is unpickled"):
            other.get_tuple(thread(name))
    assert unpickled == []
    saver.copy_thread("t", "copy")
    assert values_at(saver, thread("copy")) == {"value": "unpickled"}


@pytest.mark.parametrize(
    "change", ["checkpoint_writes SET idx = 0", "checkpoint_blobs SET depth = 0"]
)
def test_a_row_that_was_changed_is_no_longer_trusted(file_store, change):
    saver, value = LuckySaver(file_store, serde=PICKLING), [Fraction(1, 3), "long" * 100]
    saver.put_writes(put(saver, thread()), [("a", value)], "task")
    assert saver.get_tuple(thread()).pending_writes == [("task", "a", value)]
    file_store._database.write(lambda db: db.execute(f"UPDATE {change}"))
    with pytest.raises(InvalidInput, match="unpickled"):
        saver.get_tuple(thread())


def call(module, name, argument):
    return ormsgpack.Ext(0, ormsgpack.packb([module, name, argument]))


LOADS = call("pickle", "loads", pickle.dumps(Witness()))


@pytest.mark.parametrize(
    "value",
    [
        LOADS,
        {"deep": [call("builtins", "set", [LOADS])]},
        ormsgpack.Ext(7, ormsgpack.packb([LOADS])),
        call(call("none", "such", "pickle"), "loads", pickle.dumps(Witness())),
        call("not_imported_yet", "Model", 1),
        ormsgpack.Ext(0, b"\xc1"),
    ],
)
def test_msgpack_cannot_name_a_function(saver, elsewhere, value):
    put(saver, thread(), value=value)
    with pytest.raises(InvalidInput, match="pulled or imported value"):
        LuckySaver(elsewhere()).get_tuple(thread())
    assert unpickled == []


def test_an_unknown_serializer_reads_nothing_from_elsewhere(file_store, elsewhere):
    put(LuckySaver(file_store, serde=pickle), thread(), value=Witness())
    with pytest.raises(InvalidInput, match="might unpickle"):
        LuckySaver(elsewhere(), serde=pickle).get_tuple(thread())
    assert unpickled == []


class Plan(BaseModel):
    due: datetime


class Mood(enum.Enum):
    GOOD = 1


class Pair(NamedTuple):
    left: int


@dataclasses.dataclass
class Box:
    holds: object


class Tags(set):
    pass


def test_the_programs_own_records_come_back(saver, elsewhere):
    value = [Plan(due=datetime.now(UTC)), Box(Mood.GOOD), Pair(1), AIMessage("hi"), {1: {2}}]
    put(saver, thread(), value=value, array=numpy.arange(3))
    found = values_at(LuckySaver(elsewhere()), thread())
    assert (found["value"], list(found["array"])) == (value, [0, 1, 2])


def test_another_class_needs_the_allow_list(saver, elsewhere):
    put(saver, thread(), value=Tags("a"))
    other = elsewhere()
    with pytest.raises(InvalidInput, match=r"Tags.*allowed_msgpack_modules"):
        LuckySaver(other).get_tuple(thread())
    strict = LuckySaver(other, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    allowed = strict.with_allowlist([(Tags.__module__, "Tags")])
    assert type(values_at(allowed, thread())["value"]) is Tags


def test_an_encrypted_thread_holds_no_plain_text_and_resumes_elsewhere(file_store, elsewhere):
    serde = EncryptedSerializer(Scrambler())
    say(LuckySaver(file_store, serde=serde), "secret " * 100)
    assert not any(b"secret" in d for d in column(file_store, "SELECT data FROM checkpoint_blobs"))
    assert say(LuckySaver(elsewhere(), serde=serde), "more") == ["secret " * 100, "more"]
