"""Noting where a span starts, since an exporter sees it only later and on another thread.

An exporter is not told its provider, so it cannot add a processor that would be called at the
start. Making the block a parent span would change what the user's other exporters receive. So
`Span.start` is wrapped, and the note travels on the span's context, which every copy shares.
"""

import logging
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import SpanContext

from lucky_local._recording.blocks import BaseNode
from lucky_local._recording.current_block import current_block
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database

log = logging.getLogger("lucky_local.otel")

_NOTE = "_lucky_origin"
_roots: WeakValueDictionary[int, Span] = WeakValueDictionary()


@dataclass(frozen=True)
class Origin:
    """Plain values, because a span's context may be pickled."""

    store: str | None = None
    wf_invocation_id: str | None = None
    is_outermost: bool = False
    """No span of the same block is around it, so its parent is the block's node, if any."""
    node_invocation_id: str | None = None
    has_local_root: bool = False
    """Its parent is called remote, but this process holds the root of the trace."""


def origin_of(context: SpanContext | None) -> Origin:
    return getattr(context, _NOTE, Origin())


def store_key(database: Database | AsyncDatabase) -> str:
    """Equal for all stores on one file."""
    blocking = database if isinstance(database, Database) else database.blocking
    return str(blocking.path or id(blocking))


@cache
def watch_span_starts() -> None:
    start = Span.start

    @wraps(start)
    def noting(span: Span, *args: Any, **kwargs: Any) -> None:
        try:
            vars(span.context)[_NOTE] = _origin(span)
        except Exception:
            log.exception("Could not note the invocation of span %r.", span.name)
        start(span, *args, **kwargs)

    Span.start = noting  # type: ignore[method-assign,assignment]


def _origin(span: Span) -> Origin:
    trace_id, parent = span.context.trace_id, span.parent
    if parent is None:
        _roots[trace_id] = span
    root = _roots.get(trace_id)
    has_local_root = root is not None and root is not span and root.is_recording()
    outer, block = origin_of(parent), current_block()
    if block is None:
        return Origin(outer.store, outer.wf_invocation_id, has_local_root=has_local_root)
    home = (store_key(block._database), block.row.wf_invocation_id)
    return Origin(
        *home,
        is_outermost=home != (outer.store, outer.wf_invocation_id),
        node_invocation_id=block.node_invocation_id if isinstance(block, BaseNode) else None,
        has_local_root=has_local_root,
    )
