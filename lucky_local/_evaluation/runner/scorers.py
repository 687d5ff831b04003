"""Scorers: what identifies one, what it is given, and what it may return."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter

from lucky_local._evaluation.runner.fingerprint import fingerprint
from lucky_local._evaluation.runner.user_function import UserFunction
from lucky_schema import lenient
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id

_CASE_ARGUMENTS = ("input", "output", "expected", "metadata")

AUTHOR_PREFIX = "scorer:"
"""With a score's name, its author. So a scorer's score replaces any scorer's of that name, whoever
ran it and whatever the function was called, and never replaces a person's."""


@dataclass(frozen=True)
class Score:
    """What a scorer returns to give a comment with its value. None means "does not apply"."""

    value: float | bool | None
    comment: str | None = None


class Scorer:
    """A user's scorer. Its `evaluator_id` changes when its code does."""

    def __init__(self, function: Callable[..., Any], task: UserFunction) -> None:
        self.function = UserFunction(
            function, "scorers", (*_CASE_ARGUMENTS, "config", "run"), for_kwargs=_CASE_ARGUMENTS
        )
        self.name = self.function.name
        self.fingerprint = fingerprint(function)
        self.evaluator_id = derived_id("Evaluator", self.name, self.fingerprint)
        wanted = self.function.annotation("output") or task.annotation("return")
        self._adapter = TypeAdapter(wanted) if _has_model(wanted) else None

    def restore(self, stored_output: Any) -> Any:
        """A scorer always gets the stored output, so that it scores the same on a later day.

        That is plain JSON, unless an annotation says which model or dataclass it was.
        """
        return self._adapter.validate_python(stored_output) if self._adapter else stored_output

    def named_scores(self, result: object) -> dict[str, Score]:
        if isinstance(result, Mapping) and result:
            return {name: self._score(value) for name, value in result.items()}
        return {self.name: self._score(None if isinstance(result, Mapping) else result)}

    def _score(self, result: Any) -> Score:
        comment: object
        if isinstance(result, Score):
            value, comment = result.value, result.comment
        elif hasattr(result, "score"):
            value, comment = result.score, _explanation(result)
        else:
            value, comment = result, None
        if not (value is None or hasattr(value, "__float__")):
            raise InvalidInput(
                f"{self.name}() gave a {type(value).__name__} as a score. Return a bool, a number, "
                "None, a lucky_local.Score, or a dict of those.",
                "scorers",
            )
        return Score(value, lenient.to_text(comment, "comment"))


def _has_model(annotation: Any) -> bool:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return True
    inner = getattr(annotation, "__args__", ())
    return dataclasses.is_dataclass(annotation) or any(map(_has_model, inner))


def _explanation(result: object) -> object:
    """The judge's reasoning, where autoevals and similar libraries keep it."""
    metadata = getattr(result, "metadata", None)
    found = [getattr(result, name, None) for name in ("comment", "reason", "feedback")]
    found.append(metadata.get("rationale") if isinstance(metadata, Mapping) else None)
    return next(filter(None, found), None)
