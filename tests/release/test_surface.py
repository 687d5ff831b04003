"""A program written against a release keeps working in every later one."""

import inspect
from pathlib import Path

import lucky_local
from lucky_local._core.namespace import AsyncNamespace, Namespace
from tests.release.surface import listing


def test_public_names_and_commands_are_as_pinned():
    """To add to them: `python -m tests.release.surface > tests/release/surface.txt`.

    A line of that file may grow, with optional parameters or more fields. None may go.
    """
    assert listing() == Path(__file__).with_name("surface.txt").read_text()


def test_public_modules_are_these():
    folder = Path(lucky_local.__file__).parent
    names = {path.stem for path in folder.iterdir() if not path.name.startswith("_")}
    assert names == {"cli", "langgraph", "otel", "py", "supervisor", "testing", "ui"}


def test_both_stores_have_the_same_methods(lucky_store, lucky_async_store):
    def methods(face):
        members = {name: getattr(face, name) for name in dir(face) if not name.startswith("_")}
        return {
            name: methods(m)
            if isinstance(m, Namespace | AsyncNamespace)
            else list(inspect.signature(m).parameters)
            for name, m in members.items()
            if name != "path"
        }

    assert methods(lucky_async_store) == methods(lucky_store)
