"""How the commands that browse write IDs, money, times and recorded values."""

import json
import re
from typing import Any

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


def text_of(value: Any) -> str:
    """Text as it is, also where it is all that an object holds. Anything else as JSON."""
    if isinstance(value, dict) and list(value) in (["text"], ["content"]):
        (only,) = value.values()
        value = only if isinstance(only, str) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
