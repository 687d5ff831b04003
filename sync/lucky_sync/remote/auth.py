"""Signs in and out with Supabase Auth, changes the password, and keeps the access token fresh."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

from pydantic import ValidationError
from supabase_auth import AsyncGoTrueClient, AuthResponse
from supabase_auth.errors import AuthError

from lucky_schema.errors import Offline, SyncError
from lucky_sync.local.locks import holding
from lucky_sync.remote.failures import AuthRefused
from lucky_sync.remote.logins import Login, LoginFile, TokenCache
from lucky_sync.remote.pause_reasons import NotSignedIn
from lucky_sync.remote.transport import Transport
from lucky_sync.settings import Settings

_REFRESH_MARGIN = 0.1
"""The fraction of a token's lifetime, before it expires, in which it is refreshed."""

_ASK_ADMIN = (
    "Ask an admin to run `lucky remote add-member {email}`, which needs no email and prints a "
    "first password."
)
_EXISTS = (
    "{email} already has an account. Run `lucky login` without --sign-up. If the password is "
    "lost, ask an admin to run `lucky remote add-member {email} --reset-password`."
)
_ADVICE_BY_CODE = {
    "email_address_not_authorized": "The project's built-in mailer writes only to members of its "
    f"Supabase organisation, so it cannot confirm {{email}}. {_ASK_ADMIN}",
    "over_email_send_rate_limit": "The project has sent too many emails: its built-in mailer "
    f"allows two an hour. {_ASK_ADMIN}",
    "email_not_confirmed": "{email} is not confirmed yet, and the confirmation email may not have "
    f"arrived. {_ASK_ADMIN}",
    "signup_disabled": f"The project does not allow signing up. {_ASK_ADMIN}",
    "user_already_exists": _EXISTS,
    "email_exists": _EXISTS,
}


class Account:
    """The user of one project. LUCKY_EMAIL and LUCKY_PASSWORD come before a saved login."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings
        self._file = LoginFile(transport.url)
        self._from_password: Login | None = None
        self._renewing = asyncio.Lock()

    @property
    def exists(self) -> bool:
        has_password = self._settings.email and self._settings.password
        return bool(has_password) or self._file.read() is not None

    def _client(self) -> AsyncGoTrueClient:
        return self._transport.supabase(self._settings.public_key()).auth

    async def sign_in(self, email: str, password: str, *, sign_up: bool = False) -> Login | None:
        """Sign in and save the login. None for a new account that awaits its confirmation."""
        login = await (_sign_up if sign_up else _sign_in)(self._client(), email, password)
        if login:
            await self._save(login)
        return login

    async def change_password(self, email: str, password: str, new_password: str) -> None:
        """Auth ends the account's other logins. A project may require the fresh sign-in."""
        client = self._client()
        login = await _sign_in(client, email, password)
        with explained("Cannot change the password: {reason}.", email):
            await client.update_user({"password": new_password, "current_password": password})
        await self._save(login)

    async def _save(self, login: Login) -> None:
        async with holding(self._file.lock()):
            self._file.write(login)
        TokenCache(self._transport.url, login.email).remove()

    async def sign_out(self) -> Login | None:
        """Forget the saved login, and end it on the server if that can be reached."""
        async with holding(self._file.lock()):
            login = self._file.read()
            self._file.remove()
        if self._settings.email:
            TokenCache(self._transport.url, self._settings.email).remove()
        if login:
            with suppress(AuthError, SyncError):
                await self._client().admin.sign_out(login.access_token, "local")
        return login

    async def login(self, rejected: Login | None = None) -> Login:
        """A login with a fresh token, other than the one that the server has just `rejected`."""
        async with self._renewing:
            email, password = self._settings.email, self._settings.password
            if email and password:
                self._from_password = _if_fresh(
                    self._from_password, rejected
                ) or await self._cached_or_new(email, password.get_secret_value(), rejected)
                return self._from_password
            if saved := _if_fresh(_required(self._file.read()), rejected):
                return saved
            async with holding(self._file.lock()):
                saved = _required(self._file.read())
                if _if_fresh(saved, rejected):  # another process renewed it
                    return saved
                renewal = asyncio.ensure_future(self._renew(saved))
                try:
                    return await asyncio.shield(renewal)
                except asyncio.CancelledError:
                    # The old token is spent, so stopping before the new one is saved signs out.
                    await asyncio.wait([renewal], timeout=5)
                    raise

    async def _cached_or_new(self, email: str, password: str, rejected: Login | None) -> Login:
        """Processes share one token, since Auth limits the sign-ins from a network address."""
        cache = TokenCache(self._transport.url, email)
        async with AsyncExitStack() as stack:
            with suppress(OSError):  # a read-only home folder, as in a container, has no cache
                await stack.enter_async_context(holding(cache.lock()))
            if cached := _if_fresh(cache.read(password), rejected):
                return cached
            login = await _sign_in(self._client(), email, password)
            with suppress(OSError):
                cache.write(login, password)
            return login

    async def _renew(self, login: Login) -> Login:
        with explained("The login has ended: {reason}. Run `lucky login`.", login.email):
            response = await self._client().refresh_session(login.refresh_token)
        renewed = _required(_login_from(response))
        self._file.write(renewed)
        return renewed


async def _sign_in(client: AsyncGoTrueClient, email: str, password: str) -> Login:
    advice = (
        "Cannot sign in: {reason}. For a new account, ask an admin to run "
        "`lucky remote add-member {email}`; for a lost password, with --reset-password."
    )
    with explained(advice, email):
        response = await client.sign_in_with_password({"email": email, "password": password})
    return _required(_login_from(response))


async def _sign_up(client: AsyncGoTrueClient, email: str, password: str) -> Login | None:
    with explained("Cannot sign up: {reason}.", email):
        response = await client.sign_up({"email": email, "password": password})
    # Where addresses are confirmed, Auth hides an existing account behind a user with no identity.
    if response.session is None and response.user and response.user.identities == []:
        raise NotSignedIn(_EXISTS.format(email=email))
    return _login_from(response)


@contextmanager
def explained(advice: str, email: str) -> Iterator[None]:
    """Raise Auth's refusal with the advice for its code, or else with `advice`."""
    try:
        yield
    except (AuthRefused, AuthError) as error:
        advice = _ADVICE_BY_CODE.get(error.code or "", advice)
        raise NotSignedIn(advice.format(reason=str(error).rstrip("."), email=email)) from None
    except (ValidationError, ValueError):  # its text would quote the tokens
        raise Offline("The server's answer to signing in was not Supabase's.") from None


def _if_fresh(login: Login | None, rejected: Login | None) -> Login | None:
    if login is None or login.expires_at <= time.time():
        return None
    return None if rejected and rejected.access_token == login.access_token else login


def _required(login: Login | None) -> Login:
    if login is None:
        raise NotSignedIn("You are not signed in. Run `lucky login`.")
    return login


def _login_from(response: AuthResponse) -> Login | None:
    if (session := response.session) is None:
        return None
    return Login(
        user_id=session.user.id,
        email=session.user.email or session.user.id,
        expires_at=time.time() + session.expires_in * (1 - _REFRESH_MARGIN),
        access_token=session.access_token,
        refresh_token=session.refresh_token,
    )
