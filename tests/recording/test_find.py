import pytest

from lucky_local import InvalidInput, NotFound
from tests.recorded import add_run
from tests.samples import add_invocation, add_version


def test_a_unique_prefix_finds_a_row_of_any_table(store):
    add_version(store)
    add_invocation(store)
    (message,) = store.messages.history("wfi_1")
    found = store.find(message.msg_id[:-2])
    assert (found.table, found.id, found.row) == ("Message", message.msg_id, message)
    assert [store.find(prefix).table for prefix in "qvw"] == [
        "Workflow",
        "WorkflowVersion",
        "WorkflowInvocation",
    ]


def test_a_whole_id_wins_over_longer_ones_and_a_shared_prefix_names_some(store):
    for number in range(1, 20):
        add_version(store, f"v{number}")
    assert store.find("v1").id == "v1"
    with pytest.raises(InvalidInput, match=r"WorkflowVersion 'v10'.* and more. Give more"):
        store.find("v")


def test_one_id_in_two_tables_needs_the_table(store):
    add_version(store, "same")
    add_run(store, "same")
    with pytest.raises(InvalidInput, match="--table"):
        store.find("same")
    assert store.find("same", table="EvolutionRun").row.goal_text == "Add well"


def test_a_prefix_is_plain_text_in_any_script(store):
    for name in ("x%1", "xy1", "版\U0010ffff1"):
        add_version(store, name)
    assert (store.find("x%").id, store.find("版").id) == ("x%1", "版\U0010ffff1")
    for prefix in ("x_", "X", "x*"):
        with pytest.raises(NotFound, match="starts with"):
            store.find(prefix)


@pytest.mark.parametrize(("prefix", "table"), [("", None), (7, None), ("v", "Versions")])
def test_bad_arguments_are_refused(store, prefix, table):
    with pytest.raises(InvalidInput):
        store.find(prefix, table=table)


def test_an_id_may_be_shortened_in_the_middle_or_lack_its_dashes(store):
    trace_id = "4bf92f35-77b3-4da6-a3ce-929d0e0e4736"
    for name in (trace_id, "4bf92f35-77b3-0000", "a…b"):
        add_version(store, name)
    plain = trace_id.replace("-", "")
    for text in ("4bf92f35-77b3…0e4736", "4bf9...36", plain, f"0x{plain.upper()}", plain[:14]):
        assert store.find(text).id == trace_id, text
    assert store.find("a…b").id == "a…b"
    with pytest.raises(NotFound):
        store.find("4bf92f35…ffff")
