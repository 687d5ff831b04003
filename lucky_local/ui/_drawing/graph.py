"""Layout of a version's node graph, in columns from its entry to its end."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lucky_local import NodeVersion

WIDTH, HEIGHT = 168, 52
_COLUMN, _ROW, _MARGIN, _DETOUR = WIDTH + 56, HEIGHT + 20, 8, 40
_END, _END_WIDTH = "end", 52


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
    bottom = _MARGIN + _DETOUR * any(depth[b] <= depth[a] for a, b in links)
    tallest = max(map(len, columns.values()), default=1)
    boxes = {}
    for place, column in columns.items():
        for row, name in enumerate(column):
            y = top + row * _ROW + (tallest - len(column)) * _ROW // 2
            width = _END_WIDTH if name == _END and name not in by_name else WIDTH
            boxes[name] = Box(name, by_name.get(name), _MARGIN + place * _COLUMN, y, width)
    height = top + (tallest - 1) * _ROW + HEIGHT + bottom
    edges = [Edge(_path(boxes[a], boxes[b], height), kind) for (a, b), kind in links.items()]
    width = max((box.x + box.width for box in boxes.values()), default=0) + _MARGIN
    return Graph(list(boxes.values()), edges, width, height)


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


def _path(source: Box, target: Box, height: int) -> str:
    if target.x <= source.x:  # a loop runs back underneath
        x1, x2 = source.x + WIDTH // 2 + 20, target.x + WIDTH // 2 - 20
        return f"M{x1} {source.y + HEIGHT}C{x1} {height} {x2} {height} {x2} {target.y + HEIGHT + 2}"
    x1, y1 = source.x + source.width, source.y + HEIGHT // 2
    x2, y2 = target.x - 2, target.y + HEIGHT // 2
    if target.x - source.x > _COLUMN:  # over the columns in between
        lane = _MARGIN + _DETOUR // 3
        rise = f"C{x1 + 30} {y1} {x1 + 14} {lane} {x1 + 54} {lane}"
        return f"M{x1} {y1}{rise}H{x2 - 54}C{x2 - 14} {lane} {x2 - 40} {y2} {x2} {y2}"
    return f"M{x1} {y1}C{x1 + 28} {y1} {x2 - 28} {y2} {x2} {y2}"
