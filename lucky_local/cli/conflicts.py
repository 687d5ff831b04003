"""`lucky conflicts`, and the ways to settle one."""

from typing import TYPE_CHECKING, Annotated

import typer

from lucky_local.cli import online, output, sync
from lucky_local.cli.options import Db, Json, hand_down, open_store
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_sync.reports import SyncReport

if TYPE_CHECKING:
    from lucky_sync.operations import Progress

app = typer.Typer()
group = typer.Typer()
app.add_typer(group, name="conflicts")

RowId = Annotated[str, typer.Argument(metavar="ID")]
TableName = Annotated[
    str | None, typer.Option("--table", metavar="NAME", help="If two tables have this ID.")
]


@group.callback(invoke_without_command=True)
def list_conflicts(
    context: typer.Context,
    kept_local: Annotated[
        bool, typer.Option("--kept-local", help="List those settled with keep-local instead.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the rows that were set aside, or settle one."""
    if hand_down(context, db=db, as_json=as_json):
        return
    from lucky_sync.reconcile import conflicts

    with open_store(db) as store:
        found = store._database.read(
            conflicts.list_kept_local if kept_local else conflicts.list_set_aside
        )
    if as_json:
        output.as_json(found)
    elif not found:
        output.say("No conflicts were kept local." if kept_local else "No rows are set aside.")
    else:
        output.table(
            ("TABLE", "ID", "WAITING", "FIELDS", "REASON"),
            [(c.table, c.id, c.waiting, ", ".join(c.fields) or None, c.reason) for c in found],
        )
        ways = "retry" if kept_local else "retry|keep-local|keep-mine|keep-theirs"
        output.say(f"\n{'Send' if kept_local else 'Settle'} one with `lucky conflicts {ways} ID`.")


@group.command()
def retry(
    row_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: all.")] = None,
    table: TableName = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Send a row again, now that the cause is gone. It also undoes keep-local."""
    from lucky_sync.reconcile import conflicts

    online.in_turn(
        db, lambda c: conflicts.retry(c, conflicts.find(c, row_id, table) if row_id else None)
    )
    sync.once(db, as_json=as_json)


@group.command("keep-local")
def keep_local(row_id: RowId, table: TableName = None, db: Db = None) -> None:
    """Stop trying to send a row, and the rows that depend on it."""
    from lucky_sync.reconcile import conflicts

    online.in_turn(db, lambda c: conflicts.keep_local(c, conflicts.find(c, row_id, table)))
    output.say(f"{row_id} stays local, with the rows that depend on it.")


@group.command("keep-mine")
def keep_mine(row_id: RowId, table: TableName = None, db: Db = None, as_json: Json = False) -> None:
    """For a row of your own: replace the server's copy with this file's, and sync."""
    from lucky_sync import operations
    from lucky_sync.outbound.push import Pusher
    from lucky_sync.reconcile import conflicts

    async def replace(database: AsyncDatabase, bar: "Progress") -> SyncReport:
        key = await database.read(lambda connection: conflicts.find(connection, row_id, table))
        async with operations.linked(database, bar) as link:
            pusher = Pusher(link, replacing=await conflicts.keep_mine(link, key))
            return await operations.exchange(link, pusher, False, bar)

    sync.conclude(online.run(db, replace), as_json)


@group.command("keep-theirs")
def keep_theirs(
    row_id: RowId, table: TableName = None, db: Db = None, as_json: Json = False
) -> None:
    """For a row of your own: replace this file's copy with the server's, and sync."""
    from lucky_sync import operations
    from lucky_sync.reconcile import conflicts

    async def take(database: AsyncDatabase, bar: "Progress") -> None:
        key = await database.read(lambda connection: conflicts.find(connection, row_id, table))
        async with operations.linked(database, bar) as link:
            await conflicts.keep_theirs(link, key)

    online.run(db, take)
    output.note(f"This file now has the server's copy of {row_id}.")
    sync.once(db, as_json=as_json)
