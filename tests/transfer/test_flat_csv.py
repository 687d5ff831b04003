import csv

import pytest

from lucky_local import LuckyWarning
from tests.samples import add_invocation


def table(store, **scope):
    store.files.export_csv("x.csv", **scope)
    with open("x.csv", encoding="utf-8-sig", newline="") as file:
        return {row["wf_invocation_id"]: row for row in csv.DictReader(file)}


def test_a_row_has_its_score_cost_case_and_generation(source):
    [row] = table(source, run_id="r").values()
    names = ("workflow_id", "score", "usd_cost", "generation", "dataset", "workflow_output")
    assert [row[name] for name in names] == ["qa", "1.0", "0.002", "0", "d", "4"]


def test_a_failure_has_its_error_and_tokens_and_no_score(source):
    def fail():
        with source.invocation("bad", "v1") as run, run.node("solver") as node:
            node.metadata = {"usage": {"input_tokens": 7, "output_tokens": "many"}}
            raise ValueError('one\n"two", three')

    with pytest.raises(ValueError, match="one"):
        fail()
    row = table(source)["bad"]
    assert (row["score"], row["input_tokens"], row["output_tokens"]) == ("", "7", "0")
    assert "ValueError" in row["error"]


def test_recorded_text_stays_text(source):
    formulas = ["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "\uff1d1"]
    wanted = {text: f"'{text}" for text in formulas}
    wanted |= {"-5": "-5", "a\x1b[2J\0": "a\\u001b[2J\\u0000", 'a;b,"c"\nd': 'a;b,"c"\nd'}
    for number, text in enumerate(wanted):
        add_invocation(source, f"={number}", workflow_input=text, fitness=-1)
    rows = table(source)
    assert [rows[f"'={n}"]["workflow_input"] for n in range(len(wanted))] == list(wanted.values())
    assert rows["'=0"]["score"] == "-1.0"


def test_a_huge_cell_is_cut_to_what_a_spreadsheet_holds(source):
    add_invocation(source, "huge", workflow_input="😀" * 20_000)
    with pytest.warns(LuckyWarning, match="1 of the cells"):
        assert table(source)["huge"]["workflow_input"] == "😀" * 16_000 + "…[cut]"
