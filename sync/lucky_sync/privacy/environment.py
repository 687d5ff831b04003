"""Picks out the environment variables that look like secrets, so that pushes can redact them."""

import os
import re

from dotenv import dotenv_values, find_dotenv

from lucky_sync.privacy.fingerprints import MIN_SECRET_LENGTH

_SECRET_NAME = re.compile(
    r"(?i)((^|_)(KEY|PASS|PAT|CREDENTIALS?)|APIKEY|TOKEN|SECRET|PASSW(OR)?D)(_|$)"
)
_PUBLIC_NAME = re.compile(r"(?i)PUBLI(C|SHABLE)|ANON_|_(FILE|PATH|DIR|ID|NAME|UR[IL]|ENV|TYPE)$")
# A path, or a word or number that ordinary text could contain, such as the password "postgres".
_ORDINARY_VALUE = re.compile(
    r"(~|\.{0,2})(/[a-z_.][\w.-]*){2,}|[A-Za-z]:\\.*|[A-Za-z]{,15}|\d{,15}"
)
_URL_PASSWORD = re.compile(r"[\w+]+://[^/:@\s]*:([^/\s]+)@")


def secret_values() -> list[str]:
    """From this process's environment and the nearest `.env`, longest first. Never store them."""
    path = find_dotenv(usecwd=True)
    from_file = dotenv_values(path, encoding="utf-8-sig") if path else {}
    found = set()
    for name, value in (*os.environ.items(), *from_file.items()):
        if url := _URL_PASSWORD.match(value or ""):
            found.add(url[1])
        elif value and _SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name):
            found.add(value.strip())
    values = (v for v in found if len(v) >= MIN_SECRET_LENGTH and not _ORDINARY_VALUE.fullmatch(v))
    return sorted(values, key=lambda value: (-len(value), value))
