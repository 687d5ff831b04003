"""Printing what changed between two versions."""

import difflib
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lucky_local._evolution.version_diff import FieldChange, VersionDiff
from lucky_local.cli import output

_LABELS = {"system_prompt": "prompt", "llm_model": "model", "handoffs": "hand-offs"}
_ON_ONE_LINE = 70
_MOST_LINES_MATCHED = 2000  # matching lines takes quadratic time


def print_diff(found: VersionDiff) -> None:
    output.say(f"- A  {found.a}\n+ B  {found.b}\n")
    if found.same:
        output.say("They do not differ.")
        return
    if found.changes:
        _print_changes("workflow: changed", found.changes)
    for node in found.nodes:
        _print_changes(f"node {node.node_id}: {node.status}", node.changes)


def _print_changes(heading: str, changes: list[FieldChange]) -> None:
    output.say(heading)
    for change in changes:
        label = output.cell(_LABELS.get(change.field, change.field))
        brief = [_as_json(value) for value in (change.a, change.b)]
        if change.field != "system_prompt" and len("".join(brief)) <= _ON_ONE_LINE:
            output.say(f"  {label}: {brief[0]} -> {brief[1]}")
            continue
        output.say(f"  {label}:")
        for line in _line_by_line(_lines(change.a), _lines(change.b)):
            output.say(f"    {line}")


def _as_json(value: Any, **layout: Any) -> str:
    return "(none)" if value is None else json.dumps(value, ensure_ascii=False, **layout)


def _lines(value: Any) -> list[str]:
    if value is None:
        return []
    text = value if isinstance(value, str) else _as_json(value, indent=2, sort_keys=True)
    return text.split("\n")


def _line_by_line(a: list[str], b: list[str]) -> Iterator[str]:
    if min(len(a), len(b)) > _MOST_LINES_MATCHED:
        yield from (f"- {line}" for line in a)
        yield from (f"+ {line}" for line in b)
        return
    # The first three lines name the files and the first hunk.
    for line in islice(difflib.unified_diff(a, b, lineterm=""), 3, None):
        yield "  …" if line.startswith("@@") else f"{line[0]} {line[1:]}"
