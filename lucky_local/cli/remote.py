"""`lucky remote`: an admin's commands for the team's project."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import lucky_local
from lucky_local import NotFound, StorageError, SyncError
from lucky_local.cli import listing, output
from lucky_local.cli.options import Db, Json, open_store

if TYPE_CHECKING:
    from lucky_local._internal.server import SetupReport

app = typer.Typer()
group = typer.Typer(help="Set up the team's project, and manage its members.", no_args_is_help=True)
app.add_typer(group, name="remote")

Email = Annotated[str, typer.Argument(metavar="EMAIL")]
_WHO = {"anon": "anyone with the publishable key", "authenticated": "anyone signed in"}


@group.command()
def sql(db: Db = None) -> None:
    """Print the whole server schema, for the SQL editor of a project that has none of it."""
    from lucky_local._internal import server

    sys.stdout.buffer.write(f"{server.schema_sql()}\n".encode())


@group.command()
def setup(
    database_url: Annotated[
        str,
        typer.Option(
            metavar="URL",
            envvar="LUCKY_DATABASE_URL",
            help="The project's Postgres connection string, from Connect > Session pooler.",
        ),
    ],
    private_messages: Annotated[
        bool | None,
        typer.Option(
            "--private-messages/--shared-messages",
            help="Whether only its owner may read a message. Default: as it is; at first, shared.",
            show_default=False,
        ),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Apply the migrations that the project lacks. Safe to repeat."""
    from lucky_local._internal import server

    report = server.set_up(database_url, private_messages=private_messages)
    if as_json:
        output.as_json(report)
        return
    applied = output.count(len(report.applied), "migration")
    output.say(f"Applied {applied}." if report.applied else "The schema is up to date.")
    readers = "its owner alone" if report.private_messages else "every member"
    output.say(f"A message can be read by {readers}.")
    if report.adopted:
        output.say("This project already ran Lucky. Its rows, grants and policies are kept.")
        _print_exposures(report)
    if not report.has_members:
        output.say("Next: `lucky remote add-member EMAIL`, for yourself and each teammate.")


def _print_exposures(report: "SetupReport") -> None:
    if not report.exposures:
        output.say("Those grants give nothing to people who are not members.")
        return
    output.say("They also apply to the rows that you sync. Without being a member:")
    output.table(
        ("WHO", "MAY", "TABLE", "ROWS"),
        [
            (
                f"{e.role} ({_WHO[e.role]})",
                ", ".join(e.commands),
                e.table,
                "as its own policies allow" if e.under_policies else "all",
            )
            for e in report.exposures
        ],
    )


@group.command()
def members(db: Db = None, as_json: Json = False) -> None:
    """List the team's members. Offline, it shows them as of the last pull."""
    from lucky_local._internal import server

    try:
        store = open_store(db)
    except NotFound:  # an admin may have recorded nothing here
        store = lucky_local.open(":memory:")
    with store:
        is_saved = bool(store.members())
        try:
            server.refresh_members(store, timeout=5 if is_saved else 30)
        except (SyncError, StorageError) as error:
            if not is_saved:
                raise
            output.note(f"This list is from the last pull. {error}")
        found = store.members()
    if as_json:
        output.as_json(found)
    else:
        listing.table(
            ("EMAIL", "STATUS"),
            (
                (it.email, ("member" if it.is_member else "removed") + " (you)" * it.is_me)
                for it in found
            ),
            "No members. `lucky remote add-member EMAIL` adds one.",
        )


@group.command("add-member")
def add_member(
    email: Email,
    reset_password: Annotated[
        bool, typer.Option("--reset-password", help="Give an existing account a new password.")
    ] = False,
    db: Db = None,
) -> None:
    """Let someone read and sync, and create their account if need be. Needs the secret key."""
    from lucky_local._internal import server

    def print_password(password: str) -> None:
        output.say(f"Password for {email}, shown only this once: {password}")
        output.say("Pass it on privately. They sign in with `lucky login --change-password`.")

    changed = server.add_member(email, print_password, reset=reset_password)
    output.say(f"{email} is {'now' if changed else 'already'} a member.")


@group.command("remove-member")
def remove_member(email: Email, db: Db = None) -> None:
    """Revoke an account's access. Its rows stay. Needs the secret key."""
    from lucky_local._internal import server

    changed = server.remove_member(email)
    output.say(f"{email} {'is no longer' if changed else 'was not'} a member.")


@group.command("lucky-user")
def lucky_user(
    clerk_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="Your clerk_id. Without it, shows the one that is set."
        ),
    ] = None,
    db: Db = None,
) -> None:
    """Say which user of the project's Lucky app you are, so that its UI shows your rows."""
    from lucky_local._internal import server

    user, rows = server.set_lucky_user(clerk_id)
    if user is None:
        output.say("You have not named a Lucky user. Run `lucky remote lucky-user ID`.")
    else:
        changed = f" Updated {output.count(rows, 'row')} on the server." if clerk_id else ""
        output.say(f"Your rows belong to the Lucky user {user}.{changed}")
