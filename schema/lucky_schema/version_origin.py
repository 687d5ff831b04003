"""The columns that say where a version came from, and when they do not define it.

`store.version()` derives an ID from the workflow and the config alone, so two teammates can reach
one version from different parents. The server's `lucky_private.may_differ` repeats this rule.
"""

import re

_DERIVED_ID = re.compile(r"wf_ver_[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f-]{21}")
_ORIGIN = frozenset(("commit_message", "operation", "generation_id", "parent1_id", "parent2_id"))


def origin_columns(table_name: str, row_id: object) -> frozenset[str]:
    """Those in which two copies of this row may differ. Each file keeps its own values."""
    is_derived = table_name == "WorkflowVersion" and _DERIVED_ID.fullmatch(str(row_id))
    return _ORIGIN if is_derived else frozenset()
