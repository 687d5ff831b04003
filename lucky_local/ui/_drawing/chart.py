"""Line and bar charts. Positions are percentages, so a chart fits any width."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_MAX_LABELS = 8


class Tick(NamedTuple):
    at: float
    label: str


class Series(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    path: str


class Chart(NamedTuple):
    series: list[Series]
    y_ticks: list[Tick]
    x_ticks: list[Tick]
    columns: list[Tick]
    """Where each column starts, and its tooltip."""
    column_width: float


def centre(place: int, places: int) -> float:
    return round((place + 0.5) * 100 / places, 3)


def spaced(labels: Sequence[str], most: int = _MAX_LABELS) -> list[Tick]:
    """As many of the columns' labels as there is room for."""
    step = max(1, round(_round_step(len(labels) / most))) if labels else 1
    return [Tick(centre(n, len(labels)), labels[n]) for n in range(0, len(labels), step)]


def chart(
    labels: Sequence[str],
    lines: Mapping[str, Sequence[float | None]],
    word: Callable[[float], str],
    *,
    from_zero: bool = False,
    caption: str = "{}",
    max_labels: int = _MAX_LABELS,
) -> Chart | None:
    """None if there is no value to draw. A column without a value is a gap, not a zero."""
    lines = {name: [_drawable(value) for value in line] for name, line in lines.items()}
    known = [value for line in lines.values() for value in line if value is not None]
    if not known:
        return None
    levels = _levels([*known, 0] if from_zero else known)

    def height(value: float) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 2)

    series = []
    for name, line in lines.items():
        points = [(centre(n, len(labels)), height(v)) for n, v in enumerate(line) if v is not None]
        path = "".join(f"{'L' if n else 'M'}{x} {y}" for n, (x, y) in enumerate(points))
        series.append(Series(name, points, path))
    columns = []
    for n, label in enumerate(labels):
        values = [f"{name} {word(v)}" for name, line in lines.items() if (v := line[n]) is not None]
        said = " · ".join([caption.format(label), *values])
        columns.append(Tick(round(n * 100 / len(labels), 3), said))
    said_at = _trimmed([word(level) if level else "0" for level in levels])
    y_ticks = [Tick(height(level), label) for level, label in zip(levels, said_at, strict=True)]
    width = round(100 / len(labels), 3)
    return Chart(series, y_ticks, spaced(labels, max_labels), columns, width)


def _drawable(value: float | None) -> float | None:
    """Costs may add up to infinity."""
    return value if value is not None and abs(value) < 1e300 else None


def _trimmed(labels: list[str]) -> list[str]:
    """Drop the trailing zeros that all labels share."""
    while any("." in label for label in labels) and all(
        re.fullmatch(r"0|.*\.\d{2,}0", label) for label in labels
    ):
        labels = [label[:-1] or label for label in labels]
    return labels


def _round_step(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)


def _levels(values: list[float]) -> list[float]:
    """Round values that enclose all of `values`."""
    low, high = min(values), max(values)
    spread = high - low
    if spread <= max(abs(high) * 1e-9, 1e-300):
        spread = max(abs(high), 1e-3)
    step = _round_step(spread / 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [n * step for n in range(first, last + 1)]
