"""The current user, whom new rows name in `clerk_id` or `user_id`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lucky_schema.kinds import ID

_user: ContextVar[str | None] = ContextVar("lucky_user", default=None)


def current_user() -> str | None:
    return _user.get()


@contextmanager
def as_user(user_id: str | None) -> Iterator[None]:
    """Name `user_id` on the rows that this thread or task creates inside the block."""
    token = _user.set(None if user_id is None else ID.encode(user_id, "user_id")[1])
    try:
        yield
    finally:
        _user.reset(token)
