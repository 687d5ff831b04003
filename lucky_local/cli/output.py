"""All output of the commands. It escapes control characters in recorded text."""

import dataclasses
import io
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from lucky_local._internal import formatting

count = formatting.count

# Control characters except newline and tab, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")


def safe(text: str) -> str:
    """Escape the characters that could control a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(safe(text))


def note(text: str) -> None:
    """Print to standard error, so that piped output stays clean."""
    print(safe(text), file=sys.stderr, flush=True)


def as_json(value: object) -> None:
    """Print rows, dataclasses and times as JSON, in ASCII."""
    print(json.dumps(value, indent=2, default=_jsonable).replace("\x7f", "\\u007f"))


def _jsonable(value: object) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {field.alias or name: getattr(value, name) for name, field in fields.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} cannot be printed as JSON")


def cell(value: object) -> str:
    """One value on one line. Times are local, and None is a dash."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.3f}"
    return safe(re.sub(r"[\n\t]", " ", str(value)))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. Nothing is cut or folded, so IDs can be copied."""
    from rich.cells import cell_len

    values = list(rows)
    lines = [list(headers), *([cell(value) for value in row] for row in values)]
    for place in range(len(headers)):
        width = max(cell_len(line[place]) for line in lines)
        is_number = any(isinstance(row[place], int | float) for row in values)
        for line in lines:
            padding = " " * (width - cell_len(line[place]))
            line[place] = padding + line[place] if is_number else line[place] + padding
    for line in lines:
        print("  ".join(line).rstrip())


def facts(pairs: Iterable[tuple[str, object]]) -> None:
    """Labels with their values."""
    lines = list(pairs)
    width = max((len(label) for label, _ in lines), default=0)
    for label, value in lines:
        print(f"{label:<{width}}  {cell(value)}")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives `advance(step, done, total)`. The bar is drawn only on a terminal, and then removed."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    tasks: dict[str, Any] = {}
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:

        def advance(step: str, done: int, total: int | None = None) -> None:
            if step not in tasks:
                tasks[step] = bar.add_task(safe(step), total=total)
            bar.update(tasks[step], completed=done, total=total and max(total, done))

        yield advance
