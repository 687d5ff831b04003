"""Captures a call's arguments as JSON, without `self`, clients or keys."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, lru_cache
from typing import Any

from lucky_schema import jsonvalue, lenient
from lucky_schema.errors import InvalidInput
from lucky_schema.jsonvalue import Checked
from lucky_schema.lenient import Warn
from lucky_sync.privacy.key_formats import KEY_FORMATS
from lucky_sync.privacy.redact import MARK, Redactor

_SECRET_NAME = re.compile(
    r"""(^|_)(api_?key|(access|secret|private|service|service_role|subscription)_key|secret
        |password|passwd|passphrase|authorization|credentials?|cookies?
        |(api|access|auth|bearer|refresh|session|id|hf)_token)s?$""",
    re.VERBOSE,
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[- ]")
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class Arguments:
    def __init__(self, function: Callable[..., Any], exclude: Collection[str] | bool) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            self._signature = _ANY_ARGUMENTS
        self._excludes_all = exclude is True
        names = () if isinstance(exclude, bool) else exclude
        self._excluded = {names} if isinstance(names, str) else set(names)
        parameters = self._signature.parameters
        self._var_keyword = next(
            (p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), ""
        )
        # A misspelt name would store the very value that it was meant to hide.
        if not self._var_keyword and (unknown := self._excluded - parameters.keys()):
            raise InvalidInput(
                f"exclude names {min(unknown)!r}, which is not a parameter of the function. "
                f"Its parameters are: {', '.join(parameters)}.",
                "exclude",
            )
        self._excluded |= {"self", "cls"}

    def capture(self, args: tuple[Any, ...], kwargs: dict[str, Any], warn: Warn) -> Checked | None:
        """The arguments that were passed, by name, or None if there are none to keep."""
        if self._excludes_all:
            return None
        try:
            passed = self._signature.bind(*args, **kwargs).arguments
        except TypeError:  # the call is about to raise it too
            return None
        keywords = passed.pop(self._var_keyword, {})
        if self._var_keyword not in self._excluded:
            passed = keywords | passed if keywords.keys() & passed.keys() else passed | keywords
        kept = {
            name: value
            for name, value in passed.items()
            if not (name in self._excluded or _is_secret(name) or _is_client(name, value))
        }
        if not kept:
            return None
        # The repr of a connection or a client may show its key.
        text, copy = lenient.checked(kept, "input", warn, show_objects=False)
        copy = _without_secrets(copy, _redactor().may_change(text))
        return Checked(jsonvalue.dumps(copy), copy)


def _is_client(name: str, value: object) -> bool:
    """Text and numbers are data, such as the name of a business's client."""
    if isinstance(value, str | int | float | list | Mapping):
        return False
    return name.endswith("client") or type(value).__name__.endswith("Client")


@lru_cache(maxsize=1024)
def _is_secret(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower()
    return words == "token" or _SECRET_NAME.search(words) is not None


def _without_secrets(value: Any, may_hold_keys: bool) -> Any:
    """Masks members whose name says that they are secret, and text in a well-known key format."""
    if isinstance(value, str):
        return _redactor().text(value) if may_hold_keys else value
    if isinstance(value, list):
        return [_without_secrets(item, may_hold_keys) for item in value]
    if isinstance(value, dict):
        return {
            name: MARK
            if item and len(name) < 100 and _is_secret(name)
            else _without_secrets(item, may_hold_keys)
            for name, item in value.items()
        }
    return value


@cache
def _redactor() -> Redactor:
    return Redactor(KEY_FORMATS)
