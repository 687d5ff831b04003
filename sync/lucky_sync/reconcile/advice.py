"""What to do about each kind of set-aside row, with commands that can be pasted into a shell."""

import os
import re
import shlex
from sqlite3 import Connection
from typing import NamedTuple

from lucky_schema.catalog import TABLES
from lucky_schema.engine import rows
from lucky_sync.local import state
from lucky_sync.local.outbox import Key


class _Kind(NamedTuple):
    """A kind is known by its reason, which older files and servers give as text alone."""

    reason: str
    advice: str
    actions: tuple[str, ...]


_RECORD_AGAIN = "Keep yours local, or record it again under another ID and delete this one."
_KINDS = [
    _Kind(
        "^The firewall",
        "Its text looks like an attack to the firewall. Keep it local, or hide that text with "
        "`lucky privacy redact` and retry.",
        ("keep-local", "retry"),
    ),
    _Kind(
        "server has lost",
        "Ask your teammates to run `lucky sync`, and then retry.",
        ("retry",),
    ),
    _Kind(
        "Its invocation .* belongs to someone else",
        "Only an invocation's owner can add to it. Keep this row local.",
        ("keep-local",),
    ),
    _Kind(
        "Its owner has changed",
        "You and a teammate shared this definition, and theirs now differs. Keep yours local.",
        ("keep-local",),
    ),
    _Kind(
        "Someone else has|belongs to someone else|you may not read",
        f"A teammate used this ID first. {_RECORD_AGAIN}",
        ("keep-local", "delete"),
    ),
    _Kind(
        "has finished, has run or is append-only|It drops nodes",
        "The server's copy can no longer change in this way. Take that copy, or keep yours local.",
        ("keep-theirs", "keep-local"),
    ),
    _Kind(
        "Your copy on the server|server's copy (was|is older)|server has a different row",
        "This file and the server have different copies of your row. Choose the one to keep.",
        ("keep-mine", "keep-theirs"),
    ),
    _Kind(
        "could not take it",
        "It is too large for the server, or for a proxy on the way. Keep it local, or retry once "
        "the limit is raised or from another network.",
        ("keep-local", "retry"),
    ),
    _Kind(
        "Its ID has a control character|its ID must be a uuid",
        f"The server cannot store this ID. {_RECORD_AGAIN}",
        ("keep-local", "delete"),
    ),
    _Kind(
        "not UTF-8|could not read it|its own ancestor",
        "The server cannot store one of its values. Correct the row, which sends it again, or keep "
        "it local.",
        ("keep-local",),
    ),
]
_THREAD = _Kind(
    "^Thread ",
    "Copy this file's thread to another ID, or drop it.",
    ("copy-thread", "delete-thread"),
)
_OTHER = _Kind(
    "",
    "A rule on the server refused it. Correct the row or the rule and retry, or keep it local.",
    ("retry", "keep-local"),
)
_KEPT_LOCAL = _Kind("", "You chose to keep it local. Retry to send it after all.", ("retry",))
_DELETE_KINDS = {
    "EvolutionRun": "run",
    "Workflow": "workflow",
    "WorkflowVersion": "version",
    "WorkflowInvocation": "invocation",
}


def advise(db: Connection, key: Key, reason: str, is_kept: bool) -> tuple[str, tuple[str, ...]]:
    """A sentence of advice, and a command for each choice that it names."""
    matches = (kind for kind in (_THREAD, *_KINDS) if re.search(kind.reason, reason))
    kind = _KEPT_LOCAL if is_kept else next(matches, _OTHER)
    commands = (_command(db, key, action) for action in kind.actions)
    return kind.advice, tuple(command for command in commands if command)


def _command(db: Connection, key: Key, action: str) -> str | None:
    table, subject = key
    if action == "delete":
        if table not in _DELETE_KINDS:
            return None
        command, options = "delete", ["--kind", _DELETE_KINDS[table]]
    elif action.endswith("-thread"):
        if (record := rows.fetch(db, TABLES[table], subject)) is None:
            return _command(db, key, "keep-local") if action == "delete-thread" else None
        command, subject, options = "threads", str(record["thread_id"]), ["--delete"]
        if action == "copy-thread":
            options = [f"--copy-to={subject}-copy", *options]
    else:
        command, options = f"conflicts {action}", ["--table", table]
    if path := state.file_path(db):
        options += ["--db", path]
    words = [*options, "--", subject] if subject.startswith("-") else [subject, *options]
    return f"lucky {command} {' '.join(map(_quoted, words))}"


def _quoted(word: str) -> str:
    """For a POSIX shell, or on Windows for PowerShell."""
    if os.name == "nt":
        return word if re.fullmatch(r"[\w.:\\-]+", word) else "'{}'".format(word.replace("'", "''"))
    if word.isprintable():
        return shlex.quote(word)
    # Control characters survive neither a terminal nor a paste, so they go as escapes.
    return "$'{}'".format("".join(f"\\x{byte:02x}" for byte in word.encode()))
