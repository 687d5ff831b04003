"""How the commands that browse write IDs, money, times and recorded values."""

import json
import re
from typing import Any

from lucky_local.cli import output

_DERIVED_VERSION = re.compile(r"(wf_ver_[0-9a-f]{8})-[0-9a-f]{4}-8[0-9a-f-]{21}")


def short(wf_version_id: str) -> str:
    """A prefix of a derived ID, which is a hash. IDs that people chose are left whole."""
    match = _DERIVED_VERSION.fullmatch(wf_version_id)
    return match[1] if match else wf_version_id


class Dollars(float):
    """A number, so that a table aligns it to the right."""

    def __format__(self, spec: str) -> str:
        places = 6 if 0 < abs(self) < 0.001 else 4
        return f"{'-' if self < 0 else ''}${abs(self):,.{places}f}"


class Seconds(float):
    def __format__(self, spec: str) -> str:
        value = float(self)
        if abs(value) < 1:
            return f"{value * 1000:.{1 if abs(value) < 0.01 else 0}f} ms"
        if abs(value) < 120:
            return f"{value:.1f} s"
        return f"{value / 60:.1f} min" if abs(value) < 7200 else f"{value / 3600:,.1f} h"


def took(seconds: float | None) -> Seconds | None:
    return None if seconds is None else Seconds(seconds)


def text_of(value: Any, indent: int | None = None) -> str:
    """Text as it is, also where it is all that an object holds. Anything else as JSON."""
    if isinstance(value, dict) and list(value) in (["text"], ["content"]):
        (only,) = value.values()
        value = only if isinstance(only, str) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def preview(value: Any, width: int = 60) -> str | None:
    """The start of a value, on one line."""
    if value is None:
        return None
    return output.clip(" ".join(text_of(value).split(maxsplit=width)[:width]), width)


def lines_of(value: Any, in_full: bool) -> list[str]:
    """A recorded value as lines, for the caller to indent so that none passes for one of ours."""
    if in_full:
        return text_of(value, indent=2).replace("\r\n", "\n").split("\n")
    return [preview(value, 100) or ""]


def error_text(error: Any, in_full: bool) -> Any:
    """What a block recorded of an exception, as Python would print it. Other errors stay."""
    if not (isinstance(error, dict) and {"type", "message"} <= error.keys()):
        return error
    if in_full and isinstance(error.get("traceback"), str):
        return error["traceback"].rstrip()
    return f"{error['type']}: {error['message']}".removesuffix(": ")
