"""`lucky threads`."""

from functools import partial
from typing import Annotated

import typer

from lucky_local._ops.threads import require_thread, thread_name
from lucky_local._store import Store
from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, open_store

app = typer.Typer()


@app.command()
def threads(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this thread's checkpoints.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="List only this user's threads.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="Show at most this many.")] = 50,
    copy_to: Annotated[
        str | None, typer.Option(metavar="NEW", help="Copy the thread's checkpoints to this ID.")
    ] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete them, here and at the next sync on the server.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List LangGraph threads, or show, copy or delete one."""
    changes = delete or copy_to is not None
    if thread_id is None and changes:
        raise typer.BadParameter("--copy-to and --delete need a thread's ID.")
    if thread_id is not None and user is not None:
        raise typer.BadParameter("--user filters the list. Leave it out, or leave out the ID.")
    with open_store(db) as store:
        if thread_id is None:
            _list(store, user, limit, as_json)
        elif changes:
            _change(store, thread_id, copy_to, delete, as_json)
        else:
            _history(store, thread_id, limit, as_json)


def _list(store: Store, user: str | None, limit: int, as_json: bool) -> None:
    found = store.threads.list(user_id=user, limit=limit + 1)
    if as_json:
        output.as_json(found[:limit])
    elif found:
        output.table(
            ["Thread", "User", "Checkpoints", "Created", "Updated"],
            [
                (t.thread_id, t.user_id, t.checkpoints, t.created_at, t.updated_at)
                for t in found[:limit]
            ],
        )
    else:
        output.say("No threads.")
    _note_more(len(found), limit)


def _history(store: Store, thread_id: str, limit: int, as_json: bool) -> None:
    found = store.threads.history(thread_id, limit=limit + 1)
    if as_json:
        output.as_json(found[:limit])
    elif found:
        output.table(
            ["Checkpoint", "Step", "Source", "Saved", "User", "Subgraph"],
            [
                (c.checkpoint_id, c.step, c.source, c.updated_at, c.user_id, c.checkpoint_ns)
                for c in found[:limit]
            ],
        )
    else:
        output.say("No checkpoints.")
    _note_more(len(found), limit)


def _note_more(found: int, limit: int) -> None:
    if found > limit:
        output.note(f"These are the latest {limit:,}. Raise --limit for more.")


def _change(store: Store, thread_id: str, copy_to: str | None, delete: bool, as_json: bool) -> None:
    with store.transaction():
        store._database.read(partial(require_thread, thread_id=thread_name(thread_id)))
        if copy_to is not None:
            store.threads.copy(thread_id, copy_to)
        if delete:
            store.threads.delete(thread_id)
    if as_json:
        output.as_json({"thread_id": thread_id, "copied_to": copy_to, "deleted": delete})
        return
    if copy_to is not None:
        output.say(f"Copied thread {thread_id!r} to {copy_to!r}.")
    if delete:
        output.say(f"Deleted thread {thread_id!r}. A sync with a secret key tells the server.")
