"""Signs in and out with Supabase Auth, and refreshes the access token."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

from pydantic import ValidationError
from supabase_auth import AuthResponse
from supabase_auth.errors import AuthError

from lucky_schema.errors import Offline, SyncError
from lucky_sync.local.locks import holding
from lucky_sync.remote.logins import Login, LoginFile
from lucky_sync.remote.pause_reasons import NotSignedIn
from lucky_sync.remote.transport import AuthRefused, Transport
from lucky_sync.settings import Settings

_REFRESH_MARGIN = 0.1
"""The fraction of a token's lifetime, before it expires, in which it is refreshed."""


class Account:
    """The user of one project. LUCKY_EMAIL and LUCKY_PASSWORD come before a saved login."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings
        self._file = LoginFile(transport.url)
        self._unsaved: Login | None = None
        self._renewing = asyncio.Lock()

    @property
    def _has_password(self) -> bool:
        return bool(self._settings.email and self._settings.password)

    @property
    def exists(self) -> bool:
        return self._has_password or self._file.read() is not None

    async def sign_in(self, email: str, password: str, *, sign_up: bool = False) -> Login | None:
        """Sign in and save the login. None for a new account that awaits its confirmation."""
        login = await self._with_password(email, password, sign_up)
        if login:
            async with holding(self._file.lock()):
                self._file.write(login)
        return login

    async def sign_out(self) -> Login | None:
        """Forget the saved login, and end it on the server if that can be reached."""
        async with holding(self._file.lock()):
            login = self._file.read()
            self._file.remove()
        if login:
            with suppress(AuthError, SyncError):
                client = self._transport.supabase(self._settings.public_key())
                await client.auth.admin.sign_out(login.access_token, "local")
        return login

    async def login(self, rejected: Login | None = None) -> Login:
        """A login with a fresh token, other than the one that the server has just `rejected`."""

        def is_fresh(login: Login | None) -> bool:
            return login is not None and login != rejected and login.expires_at > time.time()

        async with self._renewing:
            email, password = self._settings.email, self._settings.password
            if email and password:
                if not is_fresh(self._unsaved):
                    self._unsaved = await self._with_password(email, password.get_secret_value())
                return _required(self._unsaved)
            if is_fresh(saved := _required(self._file.read())):
                return saved
            async with holding(self._file.lock()):
                if is_fresh(saved := _required(self._file.read())):  # another process renewed it
                    return saved
                renewal = asyncio.ensure_future(self._renew(saved))
                try:
                    return await asyncio.shield(renewal)
                except asyncio.CancelledError:
                    # The old token is spent, so stopping before the new one is saved signs out.
                    await asyncio.wait([renewal], timeout=5)
                    raise

    async def _renew(self, login: Login) -> Login:
        auth = self._transport.supabase(self._settings.public_key()).auth
        request = auth.refresh_session(login.refresh_token)
        advice = "The login has ended: {}. Run `lucky login`."
        renewed = _required(await _login_from(request, advice))
        self._file.write(renewed)
        return renewed

    async def _with_password(
        self, email: str, password: str, sign_up: bool = False
    ) -> Login | None:
        auth = self._transport.supabase(self._settings.public_key()).auth
        if sign_up:
            request = auth.sign_up({"email": email, "password": password})
            return await _login_from(request, "Cannot sign up: {}.")
        request = auth.sign_in_with_password({"email": email, "password": password})
        advice = "Cannot sign in: {}. For a new account, run `lucky login --sign-up`."
        return await _login_from(request, advice)


def _required(login: Login | None) -> Login:
    if login is None:
        raise NotSignedIn("You are not signed in. Run `lucky login`.")
    return login


async def _login_from(request: Awaitable[AuthResponse], advice: str) -> Login | None:
    try:
        session = (await request).session
    except (AuthRefused, AuthError) as error:
        raise NotSignedIn(advice.format(str(error).rstrip("."))) from None
    except (ValidationError, ValueError):  # its text would quote the tokens
        raise Offline("The server's answer to signing in was not Supabase's.") from None
    if session is None:
        return None
    return Login(
        user_id=session.user.id,
        email=session.user.email or session.user.id,
        expires_at=time.time() + session.expires_in * (1 - _REFRESH_MARGIN),
        access_token=session.access_token,
        refresh_token=session.refresh_token,
    )
