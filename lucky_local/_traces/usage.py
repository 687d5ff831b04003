"""Counting cost and tokens once, though a span's figures may include those of spans inside it."""

from collections.abc import Iterator
from functools import cached_property
from sqlite3 import Connection

from lucky_local._traces.conventions import Usage
from lucky_local._traces.model import Span, moment
from lucky_schema.kinds import stamp

_MEASURES = ("usd_cost", "input_tokens", "output_tokens")
# A node that ended before a span began is neither inside it nor around it.
_STORED = """SELECT node_invocation_id, parent_node_invocation_id, end_time, usd_cost,
        json_extract(metadata, '$.usage.input_tokens'),
        json_extract(metadata, '$.usage.output_tokens')
    FROM "NodeInvocation" WHERE wf_invocation_id = ? AND end_time >= ?
    AND json_extract(metadata, '$.span.span_id') IS NOT NULL"""


class _Tree:
    def __init__(self) -> None:
        self.counted: dict[str, Usage] = {}
        self.ends: dict[str, str] = {}
        self.parents: dict[str, str | None] = {}
        self.children: dict[str | None, list[str]] = {}
        self._totals: dict[str, Usage] = {}

    def add(self, node: str, parent: str | None, end: str, counted: Usage) -> None:
        self.counted[node], self.ends[node], self.parents[node] = counted, end, parent
        self.children.setdefault(parent, []).append(node)

    def inside(self, node: str) -> Usage:
        """What the spans inside `node` count. They are all there, since children come first."""
        total: Usage = dict.fromkeys(_MEASURES, 0)
        stack, seen = [node], {node}
        while stack:
            for child in self.children.get(stack.pop(), ()):
                if child not in seen:
                    seen.add(child)
                    for part in (self.counted[child], self._totals.get(child, {})):
                        for measure, number in part.items():
                            total[measure] += number
                    if child not in self._totals:
                        stack.append(child)
        self._totals[node] = total
        return total

    def line(self, node: str | None) -> Iterator[str]:
        """`node` and its ancestors, as far as they are stored."""
        seen = set()
        while node is not None and node in self.counted and node not in seen:
            seen.add(node)
            yield node
            node = self.parents[node]


class Tally:
    """For spans of one invocation that are written together, children first."""

    def __init__(self, db: Connection, wf_invocation_id: str, spans: list[Span]) -> None:
        self._db = db
        self._wanted = (wf_invocation_id, stamp(moment(min(span.start for span in spans))))

    @cached_property
    def _tree(self) -> _Tree:
        tree = _Tree()
        for node, parent, end, *numbers in self._db.execute(_STORED, self._wanted):
            tree.add(
                node, parent, end, {m: n for m, n in zip(_MEASURES, numbers, strict=True) if n}
            )
        return tree

    def share(self, span: Span, parent: str | None, reported: Usage) -> Usage:
        """The part of `reported` that no other span counts. Call it just before writing `span`."""
        # Most spans report nothing, and need not load the tree.
        if not reported and "_tree" not in vars(self):
            return {}
        tree, node, end = self._tree, span.node_invocation_id, stamp(moment(span.end))
        share: Usage = {}
        if reported:
            inside = tree.inside(node)
            # A span that is delivered after the one around it finds that one's figures frozen.
            around = [tree.counted[a] for a in tree.line(parent) if tree.ends[a] >= end]
            for measure, number in reported.items():
                if any(counted.get(measure) for counted in around):
                    number = 0
                elif inside.get(measure):
                    number = max(round(number - inside[measure], 12), 0)
                share[measure] = number
        tree.add(node, parent, end, share)
        return share
