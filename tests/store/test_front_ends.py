"""The CLI, the UI and the integrations stay out of a store's private attributes.

import-linter holds what they import, but cannot see attributes.
"""

import ast
from pathlib import Path

import lucky_local

ROOT = Path(lucky_local.__file__).parent


def front_end_sources():
    for source in ROOT.rglob("*.py"):
        top = source.relative_to(ROOT).parts[0]
        if top == "_demo" or not top.startswith("_"):
            yield source


def test_no_front_end_reaches_into_a_store():
    sources = list(front_end_sources())
    assert {ROOT / "cli/app.py", ROOT / "testing.py"} <= set(sources)
    found = [
        f"{source.relative_to(ROOT)}:{node.lineno}"
        for source in sources
        for node in ast.walk(ast.parse(source.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in ("_database", "_background", "_engine")
        and ast.unparse(node.value) not in ("self", "block")
    ]
    assert found == [], "Use a store method, or lucky_local._internal."
