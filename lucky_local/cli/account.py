"""`lucky login` and `lucky logout`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db
from lucky_schema.errors import InvalidInput

if TYPE_CHECKING:
    from lucky_sync.remote.auth import Account
    from lucky_sync.settings import Settings

T = TypeVar("T")

app = typer.Typer()


@app.command()
def login(
    email: Annotated[
        str | None, typer.Option(metavar="EMAIL", help="Default: LUCKY_EMAIL, or a prompt.")
    ] = None,
    sign_up: Annotated[bool, typer.Option("--sign-up", help="Create the account first.")] = False,
    db: Db = None,
) -> None:
    """Sign in to the team's project. The password is LUCKY_PASSWORD, or asked for."""
    from lucky_sync import settings

    found = settings.load()
    url = found.url()
    found.public_key()  # before the user has typed anything
    address = (email or found.email or _ask("Email")).strip()
    password = found.password.get_secret_value() if found.password else None
    password = password or _ask("Password", hidden=True, twice=sign_up)
    if _as_account(found, lambda account: account.sign_in(address, password, sign_up=sign_up)):
        output.say(f"Signed in to {url} as {address}.")
    else:
        output.say(f"Confirm the address by the email sent to {address}, and run `lucky login`.")
    if sign_up:
        output.say(f"Before you can sync, an admin runs `lucky remote add-member {address}`.")


@app.command()
def logout(db: Db = None) -> None:
    """Forget the saved login. Works offline."""
    from lucky_sync import settings

    found = settings.load()
    ended = _as_account(found, lambda account: account.sign_out())
    output.say(f"Signed out {ended.email}." if ended else "Nobody was signed in.")
    if found.email and found.password:
        output.note("LUCKY_EMAIL and LUCKY_PASSWORD are set, and will sign you in again.")


def _ask(label: str, hidden: bool = False, twice: bool = False) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(label, hide_input=hidden, confirmation_prompt=twice, err=True))
    if line := sys.stdin.readline().rstrip("\r\n"):
        return line
    name = f"LUCKY_{label.upper()}"
    raise InvalidInput(f"There is no terminal to ask for the {label.lower()}. Set {name}.", name)


def _as_account(settings: "Settings", work: Callable[["Account"], Awaitable[T]]) -> T:
    from lucky_sync.remote.auth import Account
    from lucky_sync.remote.transport import Transport

    async def connected() -> T:
        async with Transport(settings.url()) as transport:
            return await work(Account(transport, settings))

    return asyncio.run(connected())
