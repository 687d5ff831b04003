"""Saved logins: one file for each project, outside it, that only the user can read."""

import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock
from platformdirs import user_config_path

from lucky_sync.local.locks import lock_beside


@dataclass(frozen=True)
class Login:
    user_id: str
    email: str
    expires_at: float
    """By this machine's clock, which may differ from the server's."""
    access_token: str = field(repr=False)
    refresh_token: str = field(repr=False)


class LoginFile:
    def __init__(self, url: str) -> None:
        name = hashlib.sha256(url.encode()).hexdigest()[:24]
        self.path = user_config_path("lucky-local", appauthor=False) / "logins" / f"{name}.json"

    def lock(self) -> FileLock:
        """Hold it to change the login: a refresh token that is used twice ends it."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return lock_beside(self.path, "lock")

    def read(self) -> Login | None:
        try:
            return Login(**json.loads(self.path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def write(self, login: Login) -> None:
        # A temporary file is made for its owner alone, and the rename is all or nothing.
        with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as file:
            json.dump(asdict(login), file)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(self.path)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
