"""A chart of a run's best score so far, against what it had used by then."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lucky_local import ProgressPoint
from lucky_local.ui._drawing.chart import Axis, Tick, drawable

_MAX_OTHERS = 300
"""Of the versions that never led, a larger run draws an even sample."""


class Mark(NamedTuple):
    point: ProgressPoint
    x: float
    y: float


class Steps(NamedTuple):
    path: str
    marks: list[Mark]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def steps(
    points: Sequence[ProgressPoint],
    used: Callable[[ProgressPoint], float],
    total: float,
    x_label: Callable[[float], str],
    y_label: Callable[[float], str],
) -> Steps | None:
    """The line runs on to the run's `total`. None if nothing was used, or nothing scored."""
    scored = [(each, each.score) for each in points if each.score is not None]
    if not (scored and drawable(total)):
        return None
    across, up = Axis([0, total]), Axis([score for _, score in scored], upwards=True)
    marks = [Mark(each, across.at(used(each)), up.at(score)) for each, score in scored]
    leaders = [mark for mark in marks if mark.point.is_best]
    others = [mark for mark in marks if not mark.point.is_best]
    path = "".join(f"H{x}V{y}" if n else f"M{x} {y}" for n, (_, x, y) in enumerate(leaders))
    return Steps(
        path=path and f"{path}H{across.at(total)}",
        marks=others[:: len(others) // _MAX_OTHERS + 1] + leaders,
        x_ticks=across.ticks(x_label),
        y_ticks=up.ticks(y_label),
    )
