import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lucky_local
from lucky_local import InvalidInput, LuckyWarning
from lucky_local._readers import json_stream

CASES = [("Café, or\ntea?", "007"), ('Say "hi"', "hi")]
OBJECTS = [{"q": q, "a": a} for q, a in CASES]
CSV = 'q,a\n"Café, or\ntea?",007\n"Say ""hi""",hi\n'
SEMICOLONS = 'Q ;A\n"Café, or\ntea?";007\n;\n\n"Say ""hi""";hi'
TSV = 'q\ta\n"Café, or\ntea?"\t007\nSay "hi"\thi\n'
JSONL = "".join(json.dumps(each) + "\n" for each in OBJECTS)


def read(store, name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return store.datasets.import_file(name, name="d", **{"input": "q", "expected": "a"} | options)


SAVED = {
    "clean.csv": CSV,
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "titled.csv": f'sep=;\nMy 5" cases, v2;\n\n{SEMICOLONS}',
    "joined.csv": CSV + CSV,
    "spaced.csv": 'q, a\n"Café, or\ntea?", 007\n"Say ""hi""", hi\n',
    "clean.tsv": TSV,
    "unicode.txt": f"\n{TSV}".replace("\n", "\r\n").encode("utf-16"),
    "clean.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").replace('"q"', '"Q"').encode("utf-8-sig"),
    "lines.json": JSONL,
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"note": "x", "examples": OBJECTS}),
    "no_suffix": json.dumps(OBJECTS),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_version_that_python_values_give(file_store, name):
    report = read(file_store, name, SAVED[name])
    assert [(r.workflow_input, r.ground_truth) for r in file_store.datasets.records("d")] == CASES
    again = file_store.datasets.add(
        "d", [{"workflow_input": q, "ground_truth": a} for q, a in CASES]
    )
    assert (again.dataset_version_id, again.added) == (report.dataset_version_id, 0)


BAD = {
    "column.csv": (
        "Title\nq,answer\n1,2\n",
        "line 2: there is no column 'a'. Found: 'q', 'answer'",
    ),
    "twice.csv": ("q,a,a\n1,2,3\n", "line 1: 'a' could mean"),
    "comma.csv": (f"{CSV}one, two,3\n", "line 5: it has 3 cells"),
    "short.csv": (f"{CSV}Total\n", "line 5: it ends after 1 of 2 cells"),
    "quote.csv": (f'{CSV}"open,1\nx,2\n', "line 5: a quote is never closed"),
    "empty.csv": (f"{CSV},1\n", "line 5: it has nothing in 'q'"),
    "header.csv": ("q,a\n", "holds no case"),
    "legacy.csv": (CSV.encode("cp1252"), "line 2: it is not UTF-8 text.*--encoding"),
    "book.xlsx": (b"PK\x03\x04", "not an Excel workbook"),
    "cut.jsonl": (JSONL + '{"q": "a', "line 3: the file ends inside"),
    "syntax.jsonl": (JSONL + "{'q': 1}\n" + JSONL, "line 3: this is not valid JSON"),
    "key.jsonl": (JSONL + '\n{"q": 1}', "line 4: there is no column 'a'"),
    "repeated.jsonl": ('{"q": 1, "q": 2, "a": 3}', "line 1: .* key 'q' twice"),
    "scalar.jsonl": (JSONL + "7", "line 3: a case must be a JSON object"),
    "deep.jsonl": (JSONL + '{"q": ' + "[" * 100_000, "line 3: .* nested more than"),
    "cut.json": ('[\n{"q": 1, "a": 2},\n', "line 3: the file ends before its array"),
    "comma.json": ('[{"q": 1, "a": 2}\n{"q": 2, "a": 2}]', "line 2: .* comma is missing"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_names_its_line_and_cause_and_imports_nothing(file_store, name):
    content, message = BAD[name]
    with pytest.raises(InvalidInput, match=message):
        read(file_store, name, content)
    assert file_store.sync_status().rows == 0


def test_several_inputs_give_an_object_keyed_as_asked(store):
    read(
        store,
        "x.csv",
        "Q,Extra,A\né,,2\n".encode("cp1252"),
        input=["q", "extra"],
        encoding="cp1252",
    )
    assert store.datasets.records("d")[0].workflow_input == {"q": "é", "extra": ""}


def test_json_values_stay_what_they_are(file_store):
    values = [0, "", False, [], {"k": None}]
    read(file_store, "x.json", json.dumps([{"q": value, "a": value} for value in values]))
    assert repr([record.ground_truth for record in file_store.datasets.records("d")]) == repr(
        values
    )


def test_a_long_cell_is_read_and_an_empty_answer_is_reported(file_store):
    with pytest.warns(LuckyWarning, match="empty in 1 of the cases, first on line 2"):
        read(file_store, "x.csv", f"q,a\n{'x' * 500_000},\n")
    [record] = file_store.datasets.records("d")
    assert (len(record.workflow_input), record.ground_truth) == (500_000, None)


def test_a_value_past_the_limit_is_refused(file_store, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_ENTRY", 100_000)
    with pytest.raises(InvalidInput, match=r"line 3: .* past the limit"):
        read(file_store, "x.jsonl", JSONL + json.dumps({"q": "x" * 500_000, "a": 1}))


def test_where_the_window_ends_changes_nothing(monkeypatch):
    scalars = st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text()

    @given(st.lists(scalars | st.lists(scalars), min_size=1, max_size=4), st.integers(1, 40))
    def check(values, window):
        monkeypatch.setattr(json_stream, "_CHUNK", window)
        with lucky_local.open(":memory:") as store:
            read(store, "x.json", json.dumps([{"q": n, "a": v} for n, v in enumerate(values)]))
            assert [record.ground_truth for record in store.datasets.records("d")] == values

    check()
