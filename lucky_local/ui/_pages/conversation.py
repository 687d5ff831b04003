"""The page that shows a conversation as one chat, across its invocations."""

from typing import NamedTuple

from starlette.responses import Response

from lucky_local import NodeInvocation, NotFound, Trace
from lucky_local.ui import _chat, _trace_parts
from lucky_local.ui._context import PageContext
from lucky_local.ui._queries import invocations as queries

_TURNS = 20
_MAX_ENTRIES = 100


class Turn(NamedTuple):
    """`left_out` counts the entries between its first and its latest ones."""

    trace: Trace
    entries: list[_chat.Entry]
    repeats: int
    left_out: int
    failing: NodeInvocation | None


def conversation(context: PageContext) -> Response:
    fetch = context.pages_of(queries.turns, context.id)
    page = context.paged(fetch, _TURNS)
    if not page.rows:
        raise NotFound(f"No invocation belongs to the conversation {context.id!r}.")
    # The turn before this page holds the history that its first turn repeats.
    before = fetch(limit=1, offset=page.offset - 1) if page.offset else []
    chat = _chat.Conversation()
    turns = [_turn(chat, context.store.trace(row.wf_invocation_id)) for row in before + page.rows]
    return context.show("conversation.html", page=page, turns=turns[len(before) :])


def _turn(chat: _chat.Conversation, trace: Trace) -> Turn:
    said = _chat.entries(_trace_parts.all_messages(trace), (step.node for step in trace.nodes))
    entries, repeats = chat.turn(trace.invocation, said)
    left_out = max(len(entries) - _MAX_ENTRIES, 0)
    del entries[_MAX_ENTRIES // 2 : _MAX_ENTRIES // 2 + left_out]
    return Turn(trace, entries, repeats, left_out, _trace_parts.failing_node(trace))
