"""`lucky threads`."""

from functools import partial
from typing import Annotated

import typer

from lucky_local import Store
from lucky_local.cli import listing, output
from lucky_local.cli.listing import PAGE_SIZE, Limit, Offset
from lucky_local.cli.options import Db, Json, open_store

app = typer.Typer()


@app.command()
def threads(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this thread's checkpoints.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="List only this user's threads.")
    ] = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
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
            _list(store, user, limit, offset, as_json)
        elif changes:
            _change(store, thread_id, copy_to, delete, as_json)
        else:
            _history(store, thread_id, limit, offset, as_json)


def _list(store: Store, user: str | None, limit: int, offset: int, as_json: bool) -> None:
    found, more = listing.page(partial(store.threads.list, user_id=user), limit, offset)
    if as_json:
        output.as_json(found)
    else:
        listing.table(
            ("THREAD", "USER", "CHECKPOINTS", "CREATED", "UPDATED"),
            ((t.thread_id, t.user_id, t.checkpoints, t.created_at, t.updated_at) for t in found),
            "No threads.",
        )
    listing.note_next_page(more)


def _history(store: Store, thread_id: str, limit: int, offset: int, as_json: bool) -> None:
    found, more = listing.page(partial(store.threads.history, thread_id), limit, offset)
    if as_json:
        output.as_json(found)
    else:
        listing.table(
            ("CHECKPOINT", "STEP", "SOURCE", "SAVED", "USER", "SUBGRAPH"),
            (
                (c.checkpoint_id, c.step, c.source, c.updated_at, c.user_id, c.checkpoint_ns)
                for c in found
            ),
            "No checkpoints.",
        )
    listing.note_next_page(more)


def _change(store: Store, thread_id: str, copy_to: str | None, delete: bool, as_json: bool) -> None:
    with store.transaction():
        store.threads.history(thread_id, limit=1)  # raises if there is no such thread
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
