"""`store.session()`, and rows as SQLModel objects."""

import copy
import pickle
from contextlib import suppress

import pydantic
import pytest
from sqlalchemy import text, update
from sqlmodel import Field, SQLModel, col, func, select

from lucky_local import (
    Conflict,
    InvalidInput,
    Message,
    NodeInvocation,
    StorageError,
    Workflow,
    WorkflowInvocation,
    WorkflowVersion,
)
from tests.support import contents, day, refused, said, say, shell, start_node, unchanged


def message(payload, **columns):
    return Message(
        **{"wf_invocation_id": "wfi_1", "role": "user", "seq": 1, **columns}, payload=payload
    )


def test_select_gives_the_rows_that_the_methods_give(running):
    saved = say(running, {"a": [1]}, created_at=day(1))
    node = start_node(running, metadata={"usage": {}}, files=["a"])
    with running.session() as session:
        recent = select(Message).where(Message.created_at > day(0))
        assert session.exec(recent).all() == [saved]
        attempts = select(NodeInvocation).where(NodeInvocation.attempt_no > 0)
        assert session.exec(attempts).all() == [node]
        like = select(Workflow.wf_id).where(col(Workflow.description).contains("quest"))
        assert session.exec(like).all() == ["qa"]
        joined = select(func.count()).select_from(Message).join(WorkflowInvocation)
        assert session.exec(joined).one() == 1


def test_a_sessions_write_is_committed_with_its_block_and_will_sync(running):
    with running.session() as session:
        session.add(message({"a": 1}, msg_id="m"))
    assert said(running) == [{"a": 1}]
    assert ("Message", "m") in [entry[:2] for entry in contents(running)["lucky_outbox"]]


def test_an_exception_undoes_what_was_not_committed(running):
    with suppress(KeyError), running.session() as session:
        session.add(message("kept"))
        session.commit()
        session.add(message("undone"))
        session.flush()
        raise KeyError
    assert said(running) == ["kept"]


def test_a_session_joins_an_open_transaction(running):
    with unchanged(running), suppress(KeyError), running.transaction():
        saved = say(running)
        with running.session() as session:
            assert session.get(Message, saved.msg_id) == saved
            session.add(message("second", seq=2))
            session.commit()
        assert said(running) == ["hello", "second"]
        raise KeyError


def test_a_session_may_outlive_the_transaction_that_it_wrote_in(running):
    with running.session() as session:
        with running.transaction():
            session.add(message(1))
            session.flush()
        session.add(message(2))
    assert said(running) == [1, 2]


def test_a_session_says_so_if_that_transaction_was_undone(running):
    def work():
        with running.session() as session, suppress(KeyError), running.transaction():
            session.add(message(1))
            session.flush()
            raise KeyError

    with unchanged(running), pytest.raises(StorageError, match="undid"):
        work()


def test_a_write_that_begins_with_with_is_a_write(running):
    sql = "WITH new(v) AS (SELECT 'changed') UPDATE Workflow SET description = (SELECT v FROM new)"
    with unchanged(running), running.session() as session:
        session.exec(text(sql))
        assert running.list_workflows()[0].description == "changed"
        session.rollback()


def test_a_session_that_only_reads_delays_no_writer(on_file):
    with on_file.session() as session:
        session.exec(select(Workflow)).first()
        shell("UPDATE Workflow SET description = 'changed'")
        assert shell("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0


def test_a_row_from_a_method_can_be_changed_and_added(running):
    row = running.load_workflow_invocation("wfi_1")
    row.status, row.fitness = "completed", 1
    with running.session() as session:
        session.add(row)
    stored = running.load_workflow_invocation("wfi_1")
    assert (stored.status, stored.fitness) == ("completed", 1)
    assert stored.end_time


def test_json_that_is_changed_in_place_and_assigned_or_from_one_to_true_is_saved(running):
    running.update_workflow_invocation("wfi_1", fitness=1, extras={"a": 1})
    with running.session() as session:
        row = session.get(WorkflowInvocation, "wfi_1")
        row.extras["b"] = 2
        row.extras, row.fitness = row.extras, True
    stored = running.load_workflow_invocation("wfi_1")
    assert repr((stored.extras, stored.fitness)) == repr(({"a": 1, "b": 2}, True))


def test_the_rules_hold_in_a_session(running):
    saved = say(running)
    for statement in (update(Message).values(payload=2), update(WorkflowVersion).values(dsl={})):
        with unchanged(running), pytest.raises(Conflict), running.session() as session:
            session.exec(statement)
    with unchanged(running), pytest.raises(Conflict), running.session() as session:
        session.delete(session.get(Message, saved.msg_id))


@pytest.mark.parametrize(
    "wrong",
    [{"seq": "1"}, {"role": "human"}, {"created_at": "2020-01-01"}, {"msg_id": 3}, {"sequence": 1}],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_model_refuses_a_wrong_type_or_name(wrong):
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        message(1, **wrong)


def test_a_wrong_type_is_refused_on_assignment_in_a_statement_and_at_flush(running):
    with refused(running, "usd_cost"):
        running.load_workflow_invocation("wfi_1").usd_cost = "free"
    with refused(running, "usd_cost"), running.session() as session:
        session.exec(update(WorkflowInvocation).values(usd_cost="free"))
    with refused(running, "payload", "required"), running.session() as session:
        session.add(message(None))


def test_metadata_is_the_keyword_and_the_json_name():
    node = NodeInvocation(metadata={"a": 1})
    assert node.metadata_ == node.model_dump()["metadata"] == {"a": 1}
    node.metadata = {"a": 2}
    assert node.metadata_ == {"a": 2}


@pytest.mark.parametrize(
    "use",
    [
        repr,
        dict,
        copy.copy,
        lambda row: row.model_copy(update={"role": "tool"}).model_dump(),
        lambda row: row.model_dump_json(exclude_unset=True),
        lambda row: (row.model_fields_set, row.model_extra),
        lambda row: pydantic.TypeAdapter(list[type(row)]).dump_python([row]),
        lambda row: (setattr(row, "role", "tool"), row.role),
    ],
)
def test_pydantic_takes_a_stored_row_as_it_does_a_constructed_one(on_file, use):
    saved = say(on_file)
    [loaded] = on_file.messages.history("wfi_1")
    constructed = type(saved)(**{name: getattr(saved, name) for name in type(saved).model_fields})
    assert use(saved) == use(loaded) == use(constructed)


def test_rows_can_be_pickled_copied_and_dumped(on_file):
    row = say(on_file, {"a": 1}, created_at=day(0))
    assert pickle.loads(pickle.dumps(row)) == copy.deepcopy(row) == row
    assert row.model_dump(mode="json")["created_at"] == "2020-01-01T00:00:00Z"


def test_a_users_table_of_the_same_name_never_meets_ours(on_file):
    ours = globals()["Workflow"]
    assert "Workflow" not in SQLModel.metadata.tables

    class Workflow(SQLModel, table=True):
        __tablename__ = "Workflow"
        id: int = Field(primary_key=True)

    try:
        assert SQLModel.metadata.tables["Workflow"].c.keys() == ["id"]
        with on_file.session() as session:
            assert session.exec(select(ours)).one().wf_id == "qa"
    finally:
        SQLModel.metadata.remove(Workflow.__table__)
