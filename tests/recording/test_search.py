import sqlite3
from contextlib import closing, suppress

import pytest

from lucky_local import InvalidInput
from tests.recorded import at, ran
from tests.samples import add_version


def say(store, name, *payloads, **columns):
    ran(store, "v1", name=name, **columns)
    for payload in payloads:
        store.messages.save(wf_invocation_id=name, role="user", payload=payload)


def found(store, text, **filters):
    return [row.wf_invocation_id for row in store.list_invocations(search=text, **filters)]


@pytest.mark.parametrize(
    ("payload", "hits", "misses"),
    [
        ({"text": "Hello"}, ["hELL"], ["text", '"', ":"]),
        ({"content": [{"deep": ["Needle"]}]}, ["needle"], ["deep", "["]),
        ('one\ntwo "2" C:\\dir', ["one\ntwo", '"2"', ":\\d"], ["ntwo", "\\n", '\\"']),
        ("ÉCOLE Straße ПРИВЕТ", ["école", "e\u0301cole", "STRASSE", "привет"], ["ecole"]),
        ("100% a_b", ["0%", "a_b"], ["1%0", "1_0"]),
        ("before\0after", ["after", "\0"], ["u0000"]),
        ({"answer": 1234, "ok": True, "none": None}, ["1234"], ["true", "null"]),
    ],
)
def test_search_reads_values_as_text_in_any_case(store, payload, hits, misses):
    add_version(store)
    say(store, "it", payload)
    assert [text for text in hits + misses if found(store, text)] == hits


def test_escapes_that_another_program_wrote_are_read_as_their_letters(file_store):
    add_version(file_store)
    say(file_store, "it")
    with closing(sqlite3.connect("lab.db")) as db, db:
        db.execute(
            'INSERT INTO "Message" (msg_id, wf_invocation_id, role, seq, payload) '
            "VALUES ('m', 'it', 'user', 1, ?)",
            [r'"caf\u00e9 a\/b"'],
        )
    assert (found(file_store, "CAFÉ a/b"), found(file_store, "u00e9")) == (["it"], [])


def test_matches_come_once_newest_first_and_are_filtered_and_paged(store):
    add_version(store)
    for n in range(6):
        words = ["hit", "hit again"] if n != 4 else ["miss"]
        say(store, f"i{n}", *words, start_time=at(n), status="failed" if n % 2 else "completed")
    assert found(store, "hit", limit=2, offset=1) == ["i3", "i2"]
    assert found(store, "hit", status="completed", workflow_id="qa") == ["i2", "i0"]
    assert len(found(store, "")) == 6
    for bad in ({"search": 4}, {"search": "hit", "limit": -1}):
        with pytest.raises(InvalidInput):
            store.list_invocations(**bad)


def test_inputs_outputs_and_errors_are_searched_too(store):
    add_version(store)
    given = {"workflow_input": {"q": "Asked"}, "actual_output": "Actual\0é"}
    with suppress(KeyError), store.invocation("it", "v1", **given) as run:
        run.output = 1234
        with suppress(ValueError), run.node("a", metadata={"input": ["Args"]}):
            raise ValueError("Inner")
        with run.node("b") as node:
            node.output = "Produced"
        raise KeyError("Outer")
    say(store, "other", "nothing")
    for text in ("asked", "actual", "1234", "inner", "args", "produced", "outer"):
        assert found(store, text) == ["it"], text
    assert found(store, "null") == []
