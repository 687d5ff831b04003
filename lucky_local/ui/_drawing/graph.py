"""Layout of a version's node graph, in columns from its entry to its end."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lucky_local import NodeVersion

WIDTH, HEIGHT = 168, 52
_COLUMN, _ROW, _MARGIN, _DETOUR = WIDTH + 56, HEIGHT + 20, 8, 40
_END, _END_WIDTH = "end", 52
_LANE, _MAX_LANES, _CORNER = 6, 5, 6


class Box(NamedTuple):
    name: str
    node: NodeVersion | None
    """None for `end`, and for a name that no node has."""
    x: int
    y: int
    width: int


class Edge(NamedTuple):
    path: str
    kind: str


class Graph(NamedTuple):
    boxes: list[Box]
    edges: list[Edge]
    width: int
    height: int


def graph(nodes: Sequence[NodeVersion], entry: object) -> Graph:
    by_name = {node.node_id: node for node in nodes}
    links = {(other, n.node_id): "waits" for n in nodes for other in n.waiting_for or ()}
    links |= {(n.node_id, other): "hands" for n in nodes for other in n.handoffs or ()}
    names = list(dict.fromkeys([*by_name, *(name for link in links for name in link)]))
    depth = _depths(sorted(names, key=lambda name: name != entry), list(links))
    columns = defaultdict(list)
    for name in names:
        columns[depth[name]].append(name)

    top = _MARGIN + _DETOUR * any(depth[b] - depth[a] > 1 for a, b in links)
    loops = [(a, b) for a, b in links if depth[b] <= depth[a]]
    loops.sort(key=lambda link: depth[link[0]] - depth[link[1]])  # short ones run inside long ones
    distances = {link: 16 + n % _MAX_LANES * _LANE for n, link in enumerate(loops)}
    margin = _MARGIN + max(distances.values(), default=0)
    tallest = max(map(len, columns.values()), default=1)
    boxes = {}
    for place, column in columns.items():
        for row, name in enumerate(column):
            y = top + row * _ROW + (tallest - len(column)) * _ROW // 2
            width = _END_WIDTH if name == _END and name not in by_name else WIDTH
            boxes[name] = Box(name, by_name.get(name), margin + place * _COLUMN, y, width)
    floor = top + (tallest - 1) * _ROW + HEIGHT
    edges = []
    for link, kind in links.items():
        source, target = boxes[link[0]], boxes[link[1]]
        distance = distances.get(link)
        path = _loop(source, target, floor, distance) if distance else _path(source, target)
        edges.append(Edge(path, kind))
    width = max((box.x + box.width for box in boxes.values()), default=0) + margin
    return Graph(list(boxes.values()), edges, width, floor + margin)


def _depths(names: list[str], links: list[tuple[str, str]]) -> dict[str, int]:
    """The longest path to each node, ignoring the edges that close a cycle."""
    onward = defaultdict(list)
    for source, target in links:
        onward[source].append(target)
    seen: set[str] = set()
    finished = []
    for root in names:
        stack = [] if root in seen else [(root, iter(onward[root]))]
        seen.add(root)
        while stack:
            following = next((name for name in stack[-1][1] if name not in seen), None)
            if following is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(onward[following])))
    depth = dict.fromkeys(names, 0)
    passed = set()
    for name in reversed(finished):
        passed.add(name)
        for target in onward[name]:
            if target not in passed:
                depth[target] = max(depth[target], depth[name] + 1)
    return depth


def _loop(source: Box, target: Box, floor: int, distance: int) -> str:
    """A back edge runs between the columns and under all of them, `distance` from the boxes."""
    y1, y2 = (box.y + HEIGHT // 2 + 9 for box in (source, target))
    right, left, lane = source.x + source.width + distance, target.x - distance, floor + distance
    r = _CORNER
    down = f"H{right - r}q{r} 0 {r} {r}V{lane - r}q0 {r} -{r} {r}"
    up = f"H{left + r}q-{r} 0 -{r} -{r}V{y2 + r}q0 -{r} {r} -{r}"
    return f"M{source.x + source.width} {y1}{down}{up}H{target.x - 2}"


def _path(source: Box, target: Box) -> str:
    x1, y1 = source.x + source.width, source.y + HEIGHT // 2
    x2, y2 = target.x - 2, target.y + HEIGHT // 2
    if target.x - source.x > _COLUMN:  # over the columns in between
        lane = _MARGIN + _DETOUR // 3
        rise = f"C{x1 + 30} {y1} {x1 + 14} {lane} {x1 + 54} {lane}"
        return f"M{x1} {y1}{rise}H{x2 - 54}C{x2 - 14} {lane} {x2 - 40} {y2} {x2} {y2}"
    return f"M{x1} {y1}C{x1 + 28} {y1} {x2 - 28} {y2} {x2} {y2}"
