"""Rule 10: whom a row names."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from lucky_local import InvalidInput, Workflow, as_user


def test_the_argument_comes_first_then_the_current_user_then_null(store):
    def users(**clerk):
        run = store.evolution.create_run(goal_text="", config={}, **clerk)
        rows = [
            run,
            store.evolution.create_generation(run_id=run.run_id, **clerk),
            store.ensure_workflow_exists(**clerk),
            store.evaluators.create(name="", **clerk),
            store.feedback.create(content="", **clerk),
        ]
        return {row.clerk_id for row in rows}

    with as_user("outer"):
        with as_user("inner"):
            assert users() == {"inner"}
            assert users(clerk_id="given") == {"given"}
        with as_user(None):
            assert users() == {None}
        assert users() == {"outer"}
    assert users() == {None}


@pytest.mark.filterwarnings("ignore::lucky_local.LuckyWarning")
def test_it_reaches_a_workflow_that_a_version_creates_and_a_model(store):
    with as_user("u"):
        store.create_workflow_version(workflow_id="qa", dsl={}, commit_message="")
        assert Workflow(description="").clerk_id == "u"
    assert store.list_workflows()[0].clerk_id == "u"


async def test_tasks_that_share_a_commit_keep_their_own_users(astore):
    async def note(user):
        with as_user(user):
            await asyncio.sleep(0)
            return (await astore.feedback.create(content="")).clerk_id

    assert await asyncio.gather(*map(note, "abc")) == list("abc")


def test_another_thread_does_not_get_this_ones_user(file_store):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with as_user("u"):
            assert pool.submit(file_store.feedback.create, content="").result().clerk_id is None


def test_a_user_must_be_an_id():
    with pytest.raises(InvalidInput, match="user_id"), as_user(7):
        pass
