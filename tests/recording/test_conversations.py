"""The invocations of one chat."""

import pytest

from lucky_local import AlreadyFinished, InvalidInput
from tests.otel.recording import one_by_one, record, root, span, together
from tests.otel.spans import leaf, tracing
from tests.samples import add_version


def add_turns(store):
    add_version(store)
    for key, chat in (("a", "chat-1"), ("b", "chat-2"), ("c", None)):
        store.create_workflow_invocation(
            wf_invocation_id=key, wf_version_id="v1", conversation_id=chat
        )
    with store.invocation("d", "v1", conversation_id="chat-1"):
        pass


def turns(store, chat, **filters):
    return [row.wf_invocation_id for row in store.list_invocations(conversation_id=chat, **filters)]


def test_invocations_are_listed_by_conversation(store):
    add_turns(store)
    assert turns(store, "chat-1") == ["d", "a"]
    assert turns(store, "chat-1", workflow_id="qa", status="running") == ["a"]
    store.update_workflow_invocation("c", conversation_id="chat-2")
    assert turns(store, "chat-2") == ["c", "b"]
    with pytest.raises(AlreadyFinished, match="conversation_id"):
        store.update_workflow_invocation("d", conversation_id="chat-2")
    with pytest.raises(InvalidInput, match="conversation_id"):
        store.list_invocations(conversation_id="")


def test_the_command_filters_and_the_list_uses_the_index(file_store, command):
    add_turns(file_store)
    found = command("invocations", "--conversation", "chat-1", "--json").json
    assert [row["wf_invocation_id"] for row in found] == ["d", "a"]
    assert ["Conversation", "chat-1"] in command("show", "d").rows
    sql = """EXPLAIN QUERY PLAN SELECT * FROM "WorkflowInvocation" WHERE conversation_id = 'x'
        ORDER BY start_time DESC, rowid DESC"""
    [(*_, plan)] = file_store._database.read(lambda db: db.execute(sql).fetchall())
    assert "invocation_by_conversation" in plan


def test_a_teammate_pulls_the_conversation(mine, theirs):
    add_turns(mine.store)
    mine.sync()
    theirs.pull()
    assert turns(theirs.store, "chat-1") == ["d", "a"]


@pytest.mark.parametrize("deliver", [together, one_by_one])
@pytest.mark.parametrize(
    "attributes",
    [
        {"session.id": "7"},
        {"gen_ai.conversation.id": "7"},
        {"traceloop.association.properties.thread_id": 7},
        {"metadata": '{"thread_id": "7", "langgraph_step": 1}'},
    ],
)
def test_any_span_names_the_conversation_and_the_root_wins(file_store, deliver, attributes):
    record(file_store, *deliver([span(2, 1, attributes), root({"thread.id": 140})]))
    inner = span(2, 1, {"session.id": "sub-agent"}, trace=2)
    record(file_store, *deliver([inner, root(attributes, trace=2)]))
    assert len(turns(file_store, "7")) == 2


def test_spans_in_a_block_name_its_conversation_unless_the_user_did(file_store):
    add_version(file_store)
    with tracing(file_store) as tracer:
        for key, given in (("a", None), ("b", "mine")):
            with file_store.invocation(key, "v1", conversation_id=given):
                leaf(tracer, "chat", {"session.id": "theirs"})
    assert (turns(file_store, "theirs"), turns(file_store, "mine")) == (["a"], ["b"])
