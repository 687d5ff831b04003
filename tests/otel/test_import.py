"""`lucky traces import`."""

import base64
import gzip
import json
import re
import subprocess
import sys

import pytest

import lucky_local
from lucky_local._traces.otlp import read_spans
from tests.otel.spans import (
    INVOCATION,
    START,
    any_value,
    chat,
    document,
    log_document,
    log_record,
    nodes_of,
    otlp_span,
    protobuf,
    said,
    save,
)

SPANS = [
    otlp_span(3, 2, "call", chat([("user", "Thé?")], "Oui") | {"llm.token_count.prompt": 7}),
    otlp_span(2, 1, "chain", status={"code": 2, "message": "no luck"}),
    otlp_span(1, None, "main"),
]
WHOLE = json.dumps(document(*SPANS))


def load(store, *paths):
    return store.files.import_traces(paths).traces


def with_ids(spell):
    return re.sub(r'(Id": ")([0-9a-f]+)', lambda match: match[1] + spell(match[2]), WHOLE)


def in_base64(digits, encode=base64.b64encode):
    return encode(bytes.fromhex(digits)).decode()


FORMS = {
    "indented": json.dumps(document(*SPANS), indent=2, ensure_ascii=False),
    "list": json.dumps([document(span) for span in SPANS]),
    "lines": "".join(json.dumps(document(span)) + "\r\n\r\n" for span in SPANS),
    "joined": "".join(json.dumps(document(span), indent=1) for span in SPANS),
    "with logs": '{"resourceLogs": []}\n{}\n' + WHOLE,
    "base64": with_ids(in_base64),
    "url-safe": with_ids(lambda digits: in_base64(digits, base64.urlsafe_b64encode).rstrip("=")),
    "upper case": with_ids(str.upper),
    "no leading zeros": with_ids(lambda digits: digits.lstrip("0")),
    "zero parent": WHOLE.replace('"parentSpanId": ""', f'"parentSpanId": "{0:016}"'),
    "older names": WHOLE.replace("resourceSpans", "batches")
    .replace("scopeSpans", "instrumentationLibrarySpans")
    .replace('"scope"', '"instrumentationLibrary"'),
    "snake case": re.sub(
        r'"\w+":', lambda key: re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key[0]), WHOLE
    ),
    "enum names": WHOLE.replace('"code": 2', '"code": "STATUS_CODE_ERROR"').replace(
        '"kind": 1', '"kind": "SPAN_KIND_INTERNAL"'
    ),
    "bare numbers": re.sub(r'((Nano|intValue)": )"(\d+)"', r"\1\3", WHOLE),
    "decimal points": WHOLE.replace('"kind": 1', '"kind": 1.0').replace('"7"', "7.0"),
    "jaeger": f'{{"result": {WHOLE}}}',
    "tempo": f'{{"trace": {WHOLE}}}',
    "bare batches": json.dumps(document(*SPANS)["resourceSpans"]),
    "byte-order mark": "\ufeff" + WHOLE,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_same_spans(tmp_path, form):
    plain = list(read_spans(save(tmp_path / "plain.json", WHOLE)))
    assert [span.name for span in plain] == ["call", "chain", "main"]
    assert list(read_spans(save(tmp_path / "form.json", FORMS[form]))) == plain


def test_every_kind_of_value_is_read(tmp_path):
    values = {
        "flag": ({"boolValue": False}, False),
        "large": ({"intValue": "9007199254740993"}, 9007199254740993),
        "far": ({"doubleValue": "Infinity"}, float("inf")),
        "bytes": ({"bytesValue": "/wA="}, "/wA="),
        "none": ({}, None),
        "empty": ({"arrayValue": {}}, []),
        "list": ({"arrayValue": {"values": [{"stringValue": ""}]}}, [""]),
        "map": ({"kvlistValue": {"values": [{"key": "k", "value": {"intValue": 0}}]}}, {"k": 0}),
    }
    given = [{"key": key, "value": value} for key, (value, _) in values.items()]
    path = save(tmp_path / "t.json", document(otlp_span(1) | {"attributes": given}))
    [span] = read_spans(path)
    assert span.attributes == {key: value for key, (_, value) in values.items()}


def test_the_command_reports_what_it_added_and_adds_nothing_twice(lucky, tmp_path):
    path = save(tmp_path / "t.json", FORMS["list"])
    first = lucky("traces", "import", path, "--db", "lab.db", "--workflow", "qa", "--version", "v1")
    assert "Added 3 node invocations and 2 messages." in first.stdout
    again = json.loads(lucky("traces", "import", path, path, "--db", "lab.db", "--json").stdout)
    assert (again["spans"], again["new_nodes"], again["new_messages"]) == (3, 0, 0)
    [trace] = again["traces"]
    assert (trace["wf_invocation_id"], trace["status"]) == (INVOCATION, "completed")
    assert (trace["workflow_id"], trace["wf_version_id"]) == ("qa", "v1")
    with lucky_local.open("lab.db") as store:
        assert said(store) == [("user", {"text": "Thé?"}), ("assistant", {"text": "Oui"})]
        assert nodes_of(store)["chain"].error == {"type": "Error", "message": "no luck"}
        assert len(store.list_versions()) == 1


def test_bad_input_anywhere_imports_nothing_and_creates_no_file(lucky, tmp_path):
    good = save(tmp_path / "good.json", WHOLE)
    bad = save(tmp_path / "bad.json", f"{WHOLE}\n{WHOLE[:-9]}")
    done = lucky("traces", "import", good, bad, "--db", "lab.db", code=1)
    assert "bad.json, line 2" in done.stderr
    assert not (tmp_path / "lab.db").exists()


def test_it_needs_no_extra(tmp_path):
    script = (
        "import sys; sys.modules['opentelemetry'] = None; import lucky_local.cli as c; c.main()"
    )
    command = [sys.executable, "-c", script, "traces", "import", save(tmp_path / "t.json", WHOLE)]
    assert "Added 3 node" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"traceId": None}, "traceId is missing"),
        ({"spanId": "not an id!"}, "spanId is 'not an id!', but must be 8 bytes in hex or base64"),
        ({"spanId": "0" * 16}, "not all zero"),
        ({"spanId": "a" * 32}, "must be 8 bytes"),
        ({"parentSpanId": f"{1:016x}"}, "must be another span's ID"),
        ({"startTimeUnixNano": START // 10**6}, "must be a time in nanoseconds"),
        ({"endTimeUnixNano": "soon"}, "endTimeUnixNano is 'soon', but must be a whole number"),
        ({"name": 5}, "name is 5, but must be text"),
        ({"status": {"code": 9}}, "status.code is 9, but must be one of STATUS_CODE_UNSET"),
        ({"events": [3]}, "events[0] is 3, but must be an object"),
        ({"attributes": [{"key": "k", "value": {"doubleValue": []}}]}, "must be a number"),
    ],
)
def test_a_bad_span_is_named_by_line_path_and_cause(tmp_path, fields, cause):
    bad = json.dumps(document(SPANS[0], otlp_span(1) | fields))
    with pytest.raises(lucky_local.InvalidInput) as refusal:
        list(read_spans(save(tmp_path / "t.json", f"{WHOLE}\n{bad}")))
    assert "t.json, line 2: resourceSpans[0].scopeSpans[0].spans[1]." in str(refusal.value)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no spans"),
        ('{"resourceLogs": []}', "holds no spans"),
        ('{"data": [{"spans": []}]}', "not OTLP trace data"),
        ("[1]", "must be an object"),
        ('{"a":' * 100_000, "nested more than"),
    ],
    ids=["empty", "logs", "another format", "number", "deep"],
)
def test_a_file_that_is_no_trace_is_refused(tmp_path, text, cause):
    with pytest.raises(lucky_local.InvalidInput, match=cause):
        list(read_spans(save(tmp_path / "t.json", text)))


def test_a_root_in_a_later_file_ends_the_invocation(file_store, tmp_path):
    [partly] = load(file_store, save(tmp_path / "a.json", document(*SPANS[:2])))
    [wholly] = load(file_store, save(tmp_path / "b.json", WHOLE))
    assert (partly.status, wholly.status, wholly.new_nodes) == ("running", "completed", 1)


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"flags": 0x301}, "completed"), ({"kind": 2}, "completed"), ({"flags": 0x101}, "running")],
)
def test_a_top_span_with_a_parent_is_a_root_if_that_is_remote(file_store, tmp_path, fields, status):
    [trace] = load(file_store, save(tmp_path / "t.json", document(otlp_span(2, 1, **fields))))
    assert trace.status == status


def test_a_root_that_comes_first_or_ends_first_still_counts_its_children(file_store, tmp_path):
    root = otlp_span(9, None, "main", {"llm.cost.total": 0.25})
    served = otlp_span(2, 9, "served", {"llm.cost.total": 1.0}, kind=2, status={"code": 2})
    load(file_store, save(tmp_path / "t.json", [document(root), document(served)]))
    invocation = file_store.load_workflow_invocation(INVOCATION)
    assert (invocation.status, invocation.usd_cost) == ("completed", 1)


def test_long_chains_and_loops_of_parents_are_imported(file_store, tmp_path):
    tokens = {"llm.token_count.prompt": 1}
    spans = [otlp_span(n, n - 1 or 1500, attributes=tokens) for n in range(1, 1501)]
    [trace] = load(file_store, save(tmp_path / "t.json", document(*spans)))
    assert (trace.new_nodes, trace.status) == (1500, "running")


def test_derived_ids_never_change(file_store, tmp_path):
    """Or importing a file again after an upgrade would double its rows."""
    [trace] = load(file_store, save(tmp_path / "t.json", WHOLE))
    assert trace.wf_version_id == "wf_ver_23f3cc0d-5910-8316-9e60-5f6e17d94331"
    assert nodes_of(file_store)["main"].node_invocation_id == "9fa2a986-4ae8-89ea-aec0-9a2383982eb9"
    assert (
        file_store.messages.history(INVOCATION)[0].msg_id == "8dc35093-a2d8-831c-806a-484a3d06ba46"
    )


def length_prefixed(*messages):
    return b"".join(len(message).to_bytes(4, "big") + message for message in messages)


BINARY = protobuf(document(*SPANS))
PARTS = [protobuf(document(span)) for span in SPANS]
BINARY_FORMS = {
    "request.bin": BINARY,
    "joined.pb": b"".join(PARTS),
    "collector.pb": length_prefixed(*PARTS),
    "request.pb.gz": gzip.compress(BINARY),
    "unnamed gzip": gzip.compress(length_prefixed(*PARTS)),
    "rotated.json.gz": b"".join(gzip.compress(json.dumps(document(s)).encode()) for s in SPANS),
    "starts like protobuf.json": b"\n{\n" + WHOLE[1:].encode(),
    "utf-16.json": ("\n" + WHOLE).encode("utf-16-le"),
}


@pytest.mark.parametrize("name", BINARY_FORMS)
def test_protobuf_and_gzip_give_the_same_spans(tmp_path, name):
    (tmp_path / name).write_bytes(BINARY_FORMS[name])
    assert list(read_spans(name)) == list(read_spans(save(tmp_path / "plain.json", WHOLE)))


def test_every_field_is_the_same_in_both_encodings(tmp_path):
    values = [
        {"boolValue": False},
        {"intValue": "-9007199254740993"},
        {"doubleValue": 0.5},
        {"stringValue": ""},
        {"bytesValue": "/wA="},
        {},
        {"arrayValue": {"values": [any_value({"k": 0})]}},
    ]
    attributes = [{"key": str(n), "value": value} for n, value in enumerate(values)]
    span = otlp_span(2, 1, flags=0x301, droppedAttributesCount=3) | {
        "attributes": attributes,
        "events": [{"name": "a", "attributes": attributes}, {"timeUnixNano": str(START + 9000)}],
        "links": [{"traceId": "1" * 32, "spanId": "2" * 16, "attributes": attributes}],
    }
    (tmp_path / "t.pb").write_bytes(protobuf(document(span)))
    assert list(read_spans("t.pb")) == list(read_spans(save(tmp_path / "t.json", document(span))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BINARY[:-5], "t.pb: it is not OTLP protobuf, or was cut short"),
        (length_prefixed(*PARTS)[:-5], "t.pb, message 3: the file ends inside this message"),
        (protobuf(document(otlp_span(1, traceId=""))), r"spans\[0\].traceId is missing"),
        (gzip.compress(BINARY)[:-12], "not a complete gzip file"),
        (gzip.compress(BINARY * 10), "past the limit"),
        (length_prefixed(BINARY * 10), "message 1: a protobuf message is past the limit"),
        (b"\x28\xb5\x2f\xfd" + BINARY, "gzip is the only compression"),
    ],
    ids=["cut", "cut later", "no ID", "cut gzip", "large", "large message", "zstd"],
)
def test_a_bad_binary_file_is_refused_with_the_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr("lucky_local._traces.otlp.files.MAX_BYTES", len(BINARY) * 2)
    (tmp_path / "t.pb").write_bytes(content)
    with pytest.raises(lucky_local.InvalidInput, match=cause):
        list(read_spans("t.pb"))


@pytest.mark.parametrize("imports", [["logs spans"], ["logs", "spans"], ["spans", "logs logs"]])
def test_log_records_in_a_file_join_their_spans(command, file_store, tmp_path, imports):
    question = log_record(1, "gen_ai.user.message", {"content": "Hi"}, 1)
    answer = log_record(1, "gen_ai.choice", {"message": {"content": "Hello"}}, 2)
    save(tmp_path / "logs", [log_document(question), log_document(answer)])
    save(tmp_path / "spans", document(otlp_span(1)))
    reports = [command("traces", "import", *names.split(), "--json").json for names in imports]
    assert sum(report["new_messages"] for report in reports) == 2
    assert said(file_store) == [("user", {"text": "Hi"}), ("assistant", {"text": "Hello"})]
