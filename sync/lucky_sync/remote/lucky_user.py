"""Says which user of a project's Lucky app a member is, so that its UI shows their rows."""

from typing import Literal

from pydantic import BaseModel

from lucky_schema.errors import InvalidInput, NotFound
from lucky_schema.kinds import ID
from lucky_sync.remote.auth import Account
from lucky_sync.remote.pause_reasons import NotAMember
from lucky_sync.remote.server import Server
from lucky_sync.remote.transport import Transport
from lucky_sync.settings import Settings


class LuckyUser(BaseModel):
    outcome: Literal["ok", "not_member", "not_adopted", "no_such_user"]
    clerk_id: str | None = None
    rows: int = 0
    """How many of the member's rows on the server were given this user."""


async def set_lucky_user(settings: Settings, clerk_id: str | None) -> LuckyUser:
    """With None it changes nothing, and returns the user that is set."""
    if clerk_id is not None:
        clerk_id = str(ID.encode(clerk_id.strip(), "clerk_id")[0])
        if "@" in clerk_id:
            message = "Give Lucky's ID of your user, such as user_2abc, not an email address."
            raise InvalidInput(message, "clerk_id")
    async with Transport(settings.url()) as transport:
        server = Server(transport, settings.public_key(), Account(transport, settings))
        reply = await server.call("lucky_set_lucky_user", LuckyUser, clerk_id=clerk_id)
    if reply.outcome == "not_member":
        raise NotAMember("You are not a member. Ask an admin to run `lucky remote add-member`.")
    if reply.outcome == "not_adopted":
        raise NotFound("This project does not run Lucky, so there is no Lucky user to set.")
    if reply.outcome == "no_such_user":
        raise NotFound(f"Lucky has no user {clerk_id!r}. Look up your clerk_id in its users table.")
    return reply
