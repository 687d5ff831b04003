"""Adding and removing a team's members, with the secret key."""

from functools import partial
from typing import Literal

from pydantic import BaseModel

from lucky_schema.errors import NotFound
from lucky_sync.local import owners, state
from lucky_sync.remote.connection import Link
from lucky_sync.remote.server import Server
from lucky_sync.remote.transport import Transport
from lucky_sync.settings import Settings


class _Reply(BaseModel):
    outcome: Literal["changed", "unchanged", "no_account", "unconfirmed"]


class _Member(BaseModel):
    user_id: str
    email: str
    is_member: bool


class _Members(BaseModel):
    members: list[_Member]


async def download(link: Link) -> None:
    """Save the team's members in the file, so that owners can be shown offline."""
    members = (await link.server.call("lucky_members", _Members)).model_dump()["members"]
    if members != await link.database.read(owners.saved_members):
        await link.database.write(partial(state.put, key="members", value=members))


async def set_member(settings: Settings, email: str, is_member: bool) -> bool:
    """Returns whether that changed anything."""
    async with Transport(settings.url()) as transport:
        function = "lucky_add_member" if is_member else "lucky_remove_member"
        server = Server(transport, settings.admin_key())
        outcome = (await server.call(function, _Reply, email=email.strip())).outcome
    if outcome == "no_account":
        raise NotFound(f"{email} has no account yet. Ask them to run `lucky login --sign-up`.")
    if outcome == "unconfirmed":
        raise NotFound(f"{email} has not confirmed the address yet. Ask them to follow the email.")
    return outcome == "changed"
