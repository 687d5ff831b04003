"""Layout of a run's lineage: a dot for each version, and a column for each generation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lucky_local.ui._drawing.chart import Tick, centre, spaced
from lucky_local.ui._queries.overview import Member

SHADES = 7
_MAX_ROWS = 100
_MAX_LINES = 400
"""More lines than this would hide the dots."""


class Dot(NamedTuple):
    member: Member
    score: float | None
    shade: int | None
    x: float
    y: int
    parents: str = ""
    """Their indexes among the dots, by which the page's script finds them."""


class Lineage(NamedTuple):
    dots: dict[str, Dot]
    lines: str
    best_line: str
    ticks: list[Tick]
    lowest: float | None
    highest: float | None
    radius: float
    least_width: int
    height: int
    left_out: int


def lineage(
    members: Sequence[Member], scores: Mapping[str, float | None], best_id: str | None
) -> Lineage:
    """`scores` come best first."""
    ranks = {version_id: place for place, version_id in enumerate(scores)}

    def rank(version_id: str) -> tuple[bool, int]:
        return version_id != best_id, ranks.get(version_id, len(ranks))

    columns = defaultdict(list)
    for member in sorted(members, key=lambda member: rank(member.wf_version_id)):
        columns[member.generation].append(member)
    numbers = sorted(columns)
    rows = min(max(map(len, columns.values()), default=0), _MAX_ROWS)
    pitch = 30 if rows <= 12 and len(numbers) <= 20 else 18 if rows <= 25 >= len(numbers) else 12
    known = [score for score in scores.values() if score is not None]
    low, high = min(known, default=0), max(known, default=0)

    dots = {}
    for place, number in enumerate(numbers):
        for row, member in enumerate(columns[number][:rows]):
            shade = None
            if (score := scores.get(member.wf_version_id)) is not None:
                shade = round((SHADES - 1) * ((score - low) / (high - low) if high > low else 1))
            x, y = centre(place, len(numbers)), row * pitch + pitch // 2 + 2
            dots[member.wf_version_id] = Dot(member, score, shade, x, y)

    def parents(version_id: str) -> list[str]:
        return [parent for parent in dots[version_id].member.parent_ids if parent in dots]

    places = {version_id: str(place) for place, version_id in enumerate(dots)}
    for child, dot in dots.items():
        dots[child] = dot._replace(parents=" ".join(places[each] for each in parents(child)))
    links = [(parent, child) for child in dots for parent in parents(child)]
    descent: dict[str, str] = {}  # from the best version back, through the better parent
    heir = best_id
    while heir in dots and heir not in descent and parents(heir):
        descent[heir] = min(parents(heir), key=rank)
        heir = descent[heir]
    return Lineage(
        dots=dots,
        lines="".join(_curve(dots[a], dots[b]) for a, b in links if len(links) <= _MAX_LINES),
        best_line="".join(_curve(dots[parent], dots[child]) for child, parent in descent.items()),
        ticks=spaced([str(number) for number in numbers], max(20, len(numbers) // 4)),
        lowest=low if known else None,
        highest=high if known else None,
        radius={30: 8, 18: 6, 12: 4.5}[pitch],
        least_width=len(numbers) * (pitch - 1),
        height=rows * pitch + 4,
        left_out=len(members) - len(dots),
    )


def _curve(parent: Dot, child: Dot) -> str:
    middle = round((parent.x + child.x) / 2, 3)
    return f"M{parent.x} {parent.y}C{middle} {parent.y} {middle} {child.y} {child.x} {child.y}"
