"""Markers for what a test needs. `-m "not server and not browser"` leaves those that need only
Python, which is what runs on Windows and macOS."""

import inspect
import sys

import pytest

# A test gets the marker if it, or any fixture that it depends on, uses one of these names.
NEEDS = {"server": {"SupabaseServer", "install_exporters"}, "browser": {"chromium"}}
RUNS_HERE = {"posix_only": sys.platform != "win32", "linux_only": sys.platform == "linux"}


def pytest_configure(config):
    for line in (
        "server: needs Postgres or Node. Derived from the test's fixtures.",
        "browser: needs Chromium. Derived from the test's fixtures.",
        "posix_only(reason): skipped on Windows.",
        "linux_only(reason): skipped on Windows and macOS.",
    ):
        config.addinivalue_line("markers", line)


def pytest_itemcollected(item):
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    functions = [item.function, *(each.func for overrides in fixtures for each in overrides)]
    names = {name for function in functions for name in inspect.unwrap(function).__code__.co_names}
    for marker, needed in NEEDS.items():
        if names & needed:
            item.add_marker(marker)
    for marker, runs_here in RUNS_HERE.items():
        if not runs_here and (found := item.get_closest_marker(marker)):
            item.add_marker(pytest.mark.skip(reason=found.args[0]))
