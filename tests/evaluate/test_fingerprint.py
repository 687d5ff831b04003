"""Which edits count as a change of a task's or a scorer's code."""

import importlib
import itertools
import linecache
import sys

import pytest

from lucky_local._evaluation.runner.fingerprint import fingerprint

CELLS = itertools.count()


def defined(source, keep_source=True):
    """The `f` that this source defines, as in a notebook's cell or at Python's prompt."""
    name, scope = f"<cell {next(CELLS)}>", {"__name__": "__main__"}
    if keep_source:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


CLASS = """
class C:
 def __init__(s, n): s.n = n; s.calls = {}
 def __call__(s, x):
  s.calls += 1
  return x > s.n
f = C({})"""


@pytest.mark.parametrize("keep_source", [True, False])
@pytest.mark.parametrize(
    "template",
    [
        "def f(x): return x > {}",
        "f = lambda x: x > {}",
        "def helper(x): return x > {}\ndef f(x): return helper(x)",
        "LEAST = {}\ndef f(x): return x > LEAST",
        "WORDS = ['a', 'b{}']\ndef f(x): return any(w in x for w in WORDS)",
        "import re\nR = re.compile('a{}')\ndef f(x): return R.match(x)",
        "def f(x, least={}): return x > least",
        "def make(n): return lambda x: x > n\nf = make({})",
        "import functools\nf = functools.partial(round, ndigits={})",
        "import functools\n@functools.cache\ndef f(x): return x > {}",
        CLASS.format(0, "{}"),
        CLASS.format(0, "{}") + ".__call__",
        CLASS.format(0, "{}").replace("s.n", "s._n"),
        "import functools\n@functools.cache\ndef g(x): return x > {}\ndef f(x): return g(x)",
        "ANSWER_KEY = dict(a={})\ndef f(x): return ANSWER_KEY[x]",
        "KEY = 'column{}'\ndef f(x): return x[KEY]",
        "import argparse\nargs = argparse.Namespace(n={})\ndef f(x): return x > args.n",
        "import decimal\nLEAST = decimal.Decimal({})\ndef f(x): return x > LEAST",
    ],
)
def test_these_count(template, keep_source):
    one, same, other = (fingerprint(defined(template.format(n), keep_source)) for n in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize(
    "template",
    [
        "def f(x):\n return x  # comment {}",
        "def other(): return {}\ndef f(x): return x",
        "f, g = (lambda x: x), (lambda x: {})",
        "calls = [{}]\ndef f(x): calls.append(x)",
        "seen = dict(a={})\ndef f(x): seen[x] = 1",
        "n = {}\ndef f(x):\n global n\n n += 1",
        "API_KEY = 'key{}'\ndef f(x): return API_KEY",
        "HF_TOKEN = 'hf_' + '{}' * 30\ndef f(x): return HF_TOKEN",
        "import threading\nclient = threading.local(); client.n = {}\ndef f(x): return client",
        CLASS.format("{}", 1),
    ],
)
def test_these_do_not(template):
    assert fingerprint(defined(template.format(1))) == fingerprint(defined(template.format(2)))


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Saves the user's modules, and imports `scoring` as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("scoring", "helpers"):
            sys.modules.pop(name, None)

    def load(scoring, helpers=""):
        (tmp_path / "scoring.py").write_text(f"import helpers\n{scoring}\n")
        (tmp_path / "helpers.py").write_text(f"{helpers}\n")
        forget()
        importlib.invalidate_caches()
        linecache.clearcache()
        return importlib.import_module("scoring").f

    yield load
    forget()


SETTINGS = """
import dataclasses
@dataclasses.dataclass(slots=True)
class Settings:
    least: int = {}
    debug: int = {}
settings = Settings()"""
JUDGE = """
class Judge:
    def __init__(self): self._least, self.started, self.calls = {}, {}, 0
    def grade(self, x):
        self.calls += 1
        return x > self._least
judge = Judge()"""


@pytest.mark.parametrize(
    ("expression", "helpers"),
    [
        ("helpers.g(x)", "def g(x): return x > {}\ndef other(): return {}"),
        ("helpers.LEAST", "LEAST, OTHER = {}, {}"),
        ("helpers.settings.least", SETTINGS),
        ("helpers.judge.grade(x)", JUDGE),
        ("helpers.grade(x)", f"{JUDGE}\ngrade = judge.grade"),
        ("helpers.C.g(x)", "class C:\n @staticmethod\n def g(x): return {}\nOTHER = {}"),
    ],
)
def test_what_it_uses_of_the_users_modules_and_objects_counts(edited, expression, helpers):
    def of(used, unused):
        function = edited(f"def f(x): return {expression}", helpers.format(used, unused))
        before = fingerprint(function)
        function(0)
        assert fingerprint(function) == before
        return before

    assert of(1, 1) == of(1, 2) != of(2, 1)


def test_code_that_was_edited_after_its_import_is_not_taken_for_the_new_code(edited):
    running = edited("def f(x): return x > 'old'")
    saved = edited("def f(x): return x < 'old'")
    assert fingerprint(running) != fingerprint(saved)


def test_recursion_and_cycles_end():
    source = "loop = [{}]; loop += [loop]\ndef g(x): return f(x)\ndef f(x): return g(loop)"
    assert fingerprint(defined(source.format(1))) != fingerprint(defined(source.format(2)))


def test_of_a_tasks_settings_only_text_counts():
    def of(prompt, debug):
        source = f"PROMPT, DEBUG = {prompt!r}, {debug}\ndef f(x): return PROMPT, DEBUG"
        return fingerprint(defined(source), text_only=True)

    assert of("Be brief.", True) == of("Be brief.", False) != of("Think.", True)
