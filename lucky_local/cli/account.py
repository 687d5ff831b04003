"""`lucky login` and `lucky logout`."""

import sys
from typing import Annotated

import typer

from lucky_local import InvalidInput
from lucky_local.cli import output
from lucky_local.cli.options import Db

app = typer.Typer()


@app.command()
def login(
    email: Annotated[
        str | None, typer.Option(metavar="EMAIL", help="Default: LUCKY_EMAIL, or a prompt.")
    ] = None,
    sign_up: Annotated[bool, typer.Option("--sign-up", help="Create the account first.")] = False,
    change_password: Annotated[
        bool, typer.Option("--change-password", help="Sign in, and then set a new password.")
    ] = False,
    db: Db = None,
) -> None:
    """Sign in to the team's project. The password is LUCKY_PASSWORD, or asked for."""
    from lucky_local._internal import server

    if sign_up and change_password:
        raise typer.BadParameter("Give --sign-up or --change-password, not both.")
    settings = server.load_settings()
    url = settings.url()
    settings.public_key()  # before the user has typed anything
    known = email or settings.email or (server.saved_email() if change_password else None)
    address = (known or _ask("Email", "LUCKY_EMAIL")).strip()
    password = settings.password.get_secret_value() if settings.password else None
    label = f"Current password of {address}" if change_password else "Password"
    password = password or _ask(label, "LUCKY_PASSWORD", hidden=True, twice=sign_up)
    if change_password:
        new = _ask("New password", None, hidden=True, twice=True)
        server.with_account(lambda account: account.change_password(address, password, new))
        output.say(f"Changed the password, and signed in to {url} as {address}.")
        if settings.password:
            output.note("LUCKY_PASSWORD still has the old password. Update or remove it.")
    elif server.with_account(lambda account: account.sign_in(address, password, sign_up=sign_up)):
        output.say(f"Signed in to {url} as {address}.")
    else:
        output.say(f"Confirm the address by the email sent to {address}, and run `lucky login`.")
    if sign_up:
        output.say(f"Before you can sync, an admin runs `lucky remote add-member {address}`.")


@app.command()
def logout(db: Db = None) -> None:
    """Forget the saved login. Works offline."""
    from lucky_local._internal import server

    settings = server.load_settings()
    ended = server.with_account(lambda account: account.sign_out())
    output.say(f"Signed out {ended.email}." if ended else "Nobody was signed in.")
    if settings.email and settings.password:
        output.note("LUCKY_EMAIL and LUCKY_PASSWORD are set, and will sign you in again.")


def _ask(label: str, setting: str | None, hidden: bool = False, twice: bool = False) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(label, hide_input=hidden, confirmation_prompt=twice, err=True))
    if line := sys.stdin.readline().rstrip("\r\n"):
        return line
    advice = f"Set {setting}." if setting else "Give it as a line on standard input."
    raise InvalidInput(f"There is no terminal to ask for the {label.lower()}. {advice}", setting)
