"""Stores the chat of spans as an invocation's messages, each once.

Each call to a model repeats the conversation so far. So a message's ID comes from its invocation,
its content, and how often its call has had that content before, and a repeat adds nothing.

A message may also return in another shape: parallel tool calls split into one message each, or a
tool's result with other fields. Such a message is recognised by its pieces.
"""

import json
from collections.abc import Hashable, Iterator
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._traces.prepared import PreparedMessage
from lucky_schema.ids import derived_id

_MAX_LEVELS = 50  # between two spans that report the same answer
_AUTHOR = "CASE WHEN from_node_id IS NOT NULL THEN origin_invocation_id END"
_STORED = f'SELECT msg_id, {_AUTHOR}, created_at FROM "Message" WHERE msg_id = ?'
_ALL = f"""SELECT msg_id, {_AUTHOR}, created_at, role, payload FROM "Message"
    WHERE wf_invocation_id = ? ORDER BY seq, seq_repeat"""
_LAST_SEQ = 'SELECT max(coalesce(max(seq), 0), 0) FROM "Message" WHERE wf_invocation_id = ?'
_PARENT = 'SELECT parent_node_invocation_id FROM "NodeInvocation" WHERE node_invocation_id = ?'
_INSERT = """INSERT INTO "Message" (msg_id, wf_invocation_id, role, payload, seq, created_at,
    origin_invocation_id, from_node_id, to_node_id, target_invocation_id)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""


class Caller(NamedTuple):
    """The node whose messages are being stored."""

    id: str
    node_id: str
    parent_id: str | None
    start: str
    end: str
    twin_id: str | None = None
    """Another node that reports the same call."""


class _Stored(NamedTuple):
    msg_id: str
    author: str | None
    """The node whose answer it is. A message that was first seen as an input has none."""
    created_at: str


class MessageWriter:
    """Collects new messages. `flush` inserts them, once their nodes are stored."""

    def __init__(self, db: Connection, wf_invocation_id: str, *, is_new: bool = False) -> None:
        self._db, self._invocation_id, self._is_new = db, wf_invocation_id, is_new
        self._ids: dict[tuple[str, int], str] = {}
        self._stored: dict[str, _Stored | None] = {}
        self._pieces: dict[Hashable, tuple[_Stored, str, Any]] = {}
        self._has_all_pieces = is_new
        self._seq = 0 if is_new else None
        self._rows: list[tuple[Any, ...]] = []

    def add_inputs(self, node: Caller, messages: list[PreparedMessage]) -> list[str]:
        """Returns the IDs of the stored messages that the call was given, in order."""
        ids: list[str] = []
        for message in messages:
            msg_id = self._id_of(message)
            if self._find(msg_id):
                ids.append(msg_id)
            elif reshaped := self._find_reshaped(message):
                ids += [each.msg_id for each in reshaped if each.msg_id not in ids]
            else:
                self._add(_Stored(msg_id, None, node.start), message, node)
                ids.append(msg_id)
        return ids

    def add_outputs(self, node: Caller, messages: list[PreparedMessage]) -> None:
        for message in messages:
            msg_id = self._id_of(message)
            if stored := self._find(msg_id):
                msg_id = derived_id(msg_id, node.id)
                if self._is_answer_of(node, stored) or self._find(msg_id):
                    continue
            elif "tool_calls" in message.payload:
                reshaped = self._find_reshaped(message)
                if reshaped and all(self._is_answer_of(node, each) for each in reshaped):
                    continue
            self._add(_Stored(msg_id, node.id, node.end), message, node)

    def flush(self) -> int:
        """Returns how many messages were new."""
        rows, self._rows = self._rows, []
        if rows:
            self._db.executemany(_INSERT, rows)
        return len(rows)

    def _id_of(self, message: PreparedMessage) -> str:
        key = (message.content_id, message.occurrence)
        if key not in self._ids:
            self._ids[key] = derived_id("message", self._invocation_id, *key)
        return self._ids[key]

    def _find(self, msg_id: str) -> _Stored | None:
        if not self._is_new and msg_id not in self._stored:
            row = self._db.execute(_STORED, (msg_id,)).fetchone()
            self._stored[msg_id] = row and _Stored(*row)
        return self._stored.get(msg_id)

    def _find_reshaped(self, message: PreparedMessage) -> list[_Stored]:
        """The stored messages that hold all its pieces, unless it simply says the same again."""
        if not (pieces := _pieces_of(message.role, message.payload)):
            return []
        if not self._has_all_pieces:
            self._has_all_pieces = True
            for *stored, role, payload in self._db.execute(_ALL, (self._invocation_id,)):
                if role == "assistant" or '"tool_call_id"' in payload:
                    self._note_pieces(_Stored(*stored), role, json.loads(payload))
        found = []
        for piece in pieces:
            if piece not in self._pieces:
                return []
            stored, role, payload = self._pieces[piece]
            if _is_same_content(message, role, payload):
                return []
            found.append(stored)
        return list(dict.fromkeys(found))

    def _note_pieces(self, stored: _Stored, role: str, payload: Any) -> None:
        for piece in _pieces_of(role, payload):
            self._pieces[piece] = (stored, role, payload)

    def _add(self, stored: _Stored, message: PreparedMessage, node: Caller) -> None:
        if self._seq is None:
            self._seq = self._db.execute(_LAST_SEQ, (self._invocation_id,)).fetchone()[0]
        self._seq += 1
        self._stored[stored.msg_id] = stored
        self._note_pieces(stored, message.role, message.payload)
        row = (stored.msg_id, self._invocation_id, message.role, message.payload_json, self._seq)
        links = (node.node_id, None, None) if stored.author else (None, node.node_id, node.id)
        self._rows.append((*row, stored.created_at, node.id, *links))

    def _is_answer_of(self, node: Caller, stored: _Stored) -> bool:
        """Whether a stored message is this node's answer, and not an equal one of another call."""
        if stored.author is None:  # the history of a later call, which arrived first
            return stored.created_at >= node.end
        # A framework and the client library inside it may both trace one call.
        return (
            stored.author in (node.id, node.twin_id)
            or node.id in self._path_up(stored.author)
            or stored.author in self._path_up(node.parent_id)
        )

    def _path_up(self, node: str | None) -> Iterator[str]:
        """`node` and its ancestors, as far as stored nodes name them."""
        for _ in range(_MAX_LEVELS):
            if node is None:
                return
            yield node
            (node,) = self._db.execute(_PARENT, (node,)).fetchone() or (None,)


def _is_same_content(message: PreparedMessage, role: str, payload: Any) -> bool:
    if role != message.role:
        return False
    names = ("text", "tool_calls") if role == "assistant" else {*payload, *message.payload}
    return all(payload.get(name) == message.payload.get(name) for name in names)


def _pieces_of(role: str, payload: Any) -> list[Hashable]:
    """An answer's text and tool calls, or a tool's result. Calls count only if they have IDs."""
    if not isinstance(payload, dict):
        return []
    if "tool_call_id" in payload:
        result = payload.get("text", payload.get("result"))
        return [("result", str(payload["tool_call_id"]), str(result))]
    calls = payload.get("tool_calls", [])
    if role != "assistant" or not isinstance(calls, list):
        return []
    pieces: list[Hashable] = [("text", str(payload["text"]))] if "text" in payload else []
    for call in calls:
        if not (isinstance(call, dict) and "id" in call):
            return []
        pieces.append(("call", str(call["id"]), str(call.get("name")), str(call.get("arguments"))))
    return pieces


def question_and_answer(db: Connection, wf_invocation_id: str) -> tuple[str | None, str | None]:
    """The payloads of an invocation's first user message and its last answer, as JSON text.

    Earlier turns, which the first call was given as history, do not count.
    """
    question = answer = last_question = None
    for _, author, _, role, payload in db.execute(_ALL, (wf_invocation_id,)):
        if role == "user" and answer is None:
            question, last_question = question or payload, payload
        elif role == "assistant" and author:
            answer = payload
        elif role == "assistant" and answer is None:
            question = None
    return question or last_question, answer
