"""Stores GEPA's examples as a dataset, and finds the case of each example that it evaluates."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from gepa.core.data_loader import ensure_loader

from lucky_local._core.long_running import Steps
from lucky_local._datasets.adding import add_examples
from lucky_local.gepa._engine import Split
from lucky_schema import jsonvalue, lenient
from lucky_schema.errors import InvalidInput, warn
from lucky_schema.ids import derived_id
from lucky_schema.kinds import refuse

_ANSWER_KEYS = ("expected", "answer", "label", "target", "output", "solution")


class Case(NamedTuple):
    dataset_record_id: str
    input: Any
    expected: Any


def as_loader(examples: Any, field: str) -> Any:
    if examples is None:
        return None
    try:
        if not isinstance(examples, str | bytes):
            return ensure_loader(examples)
    except TypeError:
        pass
    refuse(field, "a list of examples, or a GEPA DataLoader", examples)


class Examples:
    """The examples of one optimisation."""

    def __init__(self, train_loader: Any, val_loader: Any) -> None:
        self._loaders: dict[Split, Any] = {"train": train_loader, "val": val_loader}
        self._read()

    def check_against(self, split: Split, loader: Any) -> None:
        """Raise if the callback was given other examples than GEPA. Their order does not matter."""
        given, used = (
            Counter(map(_content, each)) for each in (_fetch(loader), self._examples[split])
        )
        if given != used:
            raise InvalidInput(
                f"The callback's {split}set ({given.total():,} examples) differs from GEPA's "
                f"({used.total():,}), which is the one recorded. Give both the same, or leave out "
                "the callback's.",
                f"{split}set",
            )

    def name_for(self, workflow_id: str) -> str:
        """Other examples, or another division of them, must not change what a past run used."""
        return f"{workflow_id[:50]}-{derived_id(self._rows())[:8]}"

    def store(self, steps: Steps, name: str) -> None:
        self._steps, self._name = steps, name
        rows = self._rows()
        ids = add_examples(steps, name, rows)
        self._cases = {
            split: [
                Case(key, row["input"], row.get("expected"))
                for key, row in zip(ids[split], each, strict=True)
            ]
            for split, each in rows.items()
        }

    def case_of(self, split: Split, example: object) -> Case:
        position = self._position(split, example)
        if position is None:  # a loader may grow during the run
            self._read()
            self.store(self._steps, self._name)
            position = self._position(split, example)
        if position is None:
            raise InvalidInput(f"GEPA evaluated an example that its {split}set lacks.", "trainset")
        return self._cases[split][position]

    def val_case_by_id(self) -> dict[Any, Case]:
        """By GEPA's ID of the example."""
        return dict(zip(self._loaders["val"].all_ids(), self._cases["val"], strict=False))

    def _read(self) -> None:
        self._examples = {split: _fetch(loader) for split, loader in self._loaders.items()}
        self._positions: dict[tuple[Split, int | str], int] = {
            (split, key): position
            for split, examples in self._examples.items()
            for position, example in enumerate(examples)
            for key in (id(example), _content(example))
        }

    def _position(self, split: Split, example: object) -> int | None:
        """By identity, or by content for a loader that makes new objects each time."""
        position = self._positions.get((split, id(example)))
        return self._positions.get((split, _content(example))) if position is None else position

    def _rows(self) -> dict[str, list[dict[str, Any]]]:
        return {split: list(map(_as_row, examples)) for split, examples in self._examples.items()}


def _fetch(loader: Any) -> list[Any]:
    return list(loader.fetch(list(loader.all_ids())))


def _content(example: object) -> str:
    return jsonvalue.dumps(_fields(example, lambda _: None))


def _fields(example: object, warn: lenient.Warn) -> Any:
    """An object with no JSON form is known by its attributes, since its `repr` may say nothing."""
    losses: list[str] = []
    fields = lenient.to_json(example, "example", losses.append)
    if losses and isinstance(fields, str) and (attributes := getattr(example, "__dict__", None)):
        return lenient.to_json(attributes, "example", warn)
    for loss in losses:
        warn(loss)
    return fields


def _as_row(example: Any) -> dict[str, Any]:
    """Nothing becomes metadata, since examples that differ only there would be one case."""
    if type(example).__name__ == "_SingleInstanceSentinel":  # optimize_anything without a dataset
        return {"input": "single task"}
    fields = _fields(example, warn)
    if not isinstance(fields, dict):
        return {"input": jsonvalue.dumps(None) if fields is None else fields}
    if input_keys := getattr(example, "_input_keys", None):  # a dspy.Example
        labels = {name: value for name, value in fields.items() if name not in input_keys}
        inputs = {name: value for name, value in fields.items() if name in input_keys}
        return {"input": inputs, "expected": _alone(labels) if labels else None}
    answer_key = next((key for key in _ANSWER_KEYS if key in fields and len(fields) > 1), None)
    expected = fields.pop(answer_key, None)
    if fields.get("additional_context") == {}:  # which GEPA's default adapter asks for
        del fields["additional_context"]
    is_plain = fields.keys() == {"input"} and fields["input"] is not None
    return {"input": fields["input"] if is_plain else fields, "expected": expected}


def _alone(values: Mapping[str, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values
