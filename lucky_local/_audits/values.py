"""Events and decisions: a policy's input and output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lucky_schema.errors import InvalidInput
from lucky_schema.ids import new_id
from lucky_schema.kinds import ID, TEXT, TIME, Choice, Kind, now, refuse

AUDIT_OF = {
    "allow": ("SUPERVISOR_ALLOWED", "info"),
    "pause": ("SUPERVISOR_PAUSED", "warn"),
    "block": ("SUPERVISOR_BLOCKED", "warn"),
    "retry": ("SUPERVISOR_RETRY_RECOMMENDED", "info"),
    "require_review": ("SUPERVISOR_DECISION", "warn"),
}
"""The event type and level that each type of decision is recorded with."""

ERROR = "SUPERVISOR_ERROR"
DECISION_LEVELS = dict(AUDIT_OF.values())
SUPERVISOR_LEVELS = DECISION_LEVELS | {ERROR: "error"}
TIMES = ("source_event_ts", "supervisor_processed_at")

IS_DECISION = f"event_type IN {tuple(DECISION_LEVELS)}"
"""As SQL. The index `decision_without_source` lists the same types in the same order."""

_SOURCE = Choice("eventbus", "polling")
_CATEGORY = Choice("risk", "conflict", "redline", "constraint")
_DECISION_TYPE = Choice(*AUDIT_OF)

# An ID comes first and may be left out, so the required fields after it need a default too.
_REQUIRED: Any = None


def _check(value: object, **kinds: Kind) -> None:
    for name, kind in kinds.items():
        if (given := getattr(value, name)) is None:
            raise InvalidInput(f"{name} is required for {type(value).__name__}().", name)
        object.__setattr__(value, name, kind.encode(given, name)[1])


@dataclass(frozen=True)
class SupervisorEvent:
    """Something that happened to a task at `ts`. `source` is eventbus or polling."""

    event_id: str = field(default_factory=new_id)
    source: str = "eventbus"
    task_id: str = _REQUIRED
    event_type: str = _REQUIRED
    ts: datetime = field(default_factory=now)
    payload: Any = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self, event_id=ID, source=_SOURCE, task_id=TEXT, event_type=ID, ts=TIME)


@dataclass(frozen=True)
class Finding:
    """What a policy noticed: a risk, conflict, redline or constraint. `evidence` is any JSON."""

    category: str
    severity: str
    description: str
    evidence: Any = field(default_factory=list)

    def __post_init__(self) -> None:
        _check(self, category=_CATEGORY, severity=TEXT, description=TEXT)


@dataclass(frozen=True)
class Action:
    """What a policy wants done. It is recorded; carrying it out is up to the caller."""

    action_type: str
    target: str
    params: Any = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self, action_type=TEXT, target=TEXT)


@dataclass(frozen=True)
class Decision:
    """A policy's answer: allow, pause, block, retry or require_review, and why."""

    decision_id: str = field(default_factory=new_id)
    decision_type: str = _REQUIRED
    reason: str = _REQUIRED
    findings: Sequence[Finding] = field(default_factory=list)
    actions: Sequence[Action] = field(default_factory=list)
    timestamp: datetime = field(default_factory=now)

    def __post_init__(self) -> None:
        _check(self, decision_id=ID, decision_type=_DECISION_TYPE, reason=TEXT, timestamp=TIME)
        for name, kind in (("findings", Finding), ("actions", Action)):
            items = getattr(self, name)
            if not isinstance(items, list | tuple):
                refuse(name, f"a list of {kind.__name__}", items)
            for position, item in enumerate(items):
                if not isinstance(item, kind):
                    refuse(name, f"a list of {kind.__name__}, also at [{position}]", item)
            object.__setattr__(self, name, list(items))
