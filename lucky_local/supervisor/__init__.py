"""Policies that decide on events, with every decision recorded in `task_audits`."""

from lucky_local._audits.values import Action, Decision, Finding, SupervisorEvent
from lucky_local.supervisor._policy import BasePolicy
from lucky_local.supervisor._router import Supervisor

__all__ = ["Action", "BasePolicy", "Decision", "Finding", "Supervisor", "SupervisorEvent"]
