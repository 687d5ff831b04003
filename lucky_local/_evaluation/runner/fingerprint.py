"""A digest of a function's code, which tells whether it has changed since results were stored.

It covers the source without comments or layout, the user's own functions that it calls, and the
settings that it reads: arguments bound by `partial`, defaults, closure variables, globals and an
instance's attributes. State that the code itself changes, such as a counter or a cache, is left
out, and so is anything named like a key. Teammates with the same code get the same digest.
"""

import ast
import dis
import functools
import hashlib
import inspect
import re
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

_SECRET_NAME = re.compile(r"(^|_)(api_?)?key$|(^|_)token$|secret|password", re.IGNORECASE)
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
    | {"pop", "popleft", "remove", "discard", "clear"}
)
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
    "<frozen",
)
_MAX_DEPTH = 20


def fingerprint(function: Callable[..., Any], *, text_only: bool = False) -> str:
    """With `text_only`, the only settings that count are strings, such as prompts."""
    digest = hashlib.sha256()
    for part in _Description(text_only).of_callable(function, 0):
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


class _Description:
    def __init__(self, text_only: bool) -> None:
        self._text_only = text_only
        self._seen: set[int] = set()

    def of_callable(self, target: Any, depth: int) -> Iterator[str]:
        if isinstance(target, functools.partial):
            yield from self.of_callable(target.func, depth + 1)
            yield from self._settings({"arguments": target.args, **target.keywords}, depth)
        elif isinstance(target, MethodType):
            yield target.__name__
            yield from self._instance(target.__self__, depth)
        elif (inner := inspect.getattr_static(target, "__wrapped__", None)) is not None:
            yield from self.of_callable(inner, depth + 1)
        elif isinstance(target, FunctionType):
            yield from self._function(target, depth)
        elif inspect.isroutine(target) or inspect.isclass(target):
            yield target.__qualname__
        else:
            yield from self._instance(target, depth)

    def _function(self, function: FunctionType, depth: int) -> Iterator[str]:
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        # A library's closure can hold the user's settings, but its globals cannot.
        is_own = not _is_installed(function)
        tree = _syntax_tree(function)
        if is_own:
            yield ast.unparse(tree) if tree else _bytecode(function.__code__)
        else:
            yield function.__qualname__
        read = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        if is_own:
            names = _operands(function.__code__, "LOAD_GLOBAL") & function.__globals__.keys()
            read |= {name: function.__globals__[name] for name in names}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not yet assigned
                read[name] = cell.cell_contents
        state = _changed_names(function)
        yield from self._settings({k: v for k, v in read.items() if k not in state}, depth)

    def _instance(self, instance: object, depth: int) -> Iterator[str]:
        cls = instance if isinstance(instance, type) else type(instance)
        yield cls.__qualname__
        methods = [
            member
            for base in cls.__mro__
            for member in vars(base).values()
            if isinstance(member, FunctionType) and member.__name__ != "__init__"
        ]
        state = set().union(*map(_changed_names, methods))
        for method in methods:
            if not _is_installed(method):
                yield from self._function(method, depth + 1)
        attributes = {**vars(cls), **getattr(instance, "__dict__", {})}
        yield from self._settings(
            {k: v for k, v in attributes.items() if k not in state and not k.startswith("_")}, depth
        )

    def _settings(self, values: dict[str, Any], depth: int) -> Iterator[str]:
        for name in sorted(values):
            if not _SECRET_NAME.search(name):
                yield from self._value(values[name], depth + 1)

    def _value(self, value: Any, depth: int) -> Iterator[str]:
        """Nothing for clients, modules and other objects that are no plain setting."""
        if depth > _MAX_DEPTH:
            return
        if isinstance(value, str):
            yield value
        elif isinstance(value, functools.partial | FunctionType):
            yield from self.of_callable(value, depth)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            if isinstance(value, dict | list):
                if id(value) in self._seen:
                    return
                self._seen.add(id(value))
            items = value.items() if isinstance(value, dict) else value
            parts = [repr(list(self._value(item, depth + 1))) for item in list(items)]
            yield from sorted(parts) if isinstance(value, set | frozenset) else parts
        elif isinstance(value, re.Pattern):
            yield f"{value.pattern!r} {value.flags}"
        elif isinstance(value, int | float | bytes | Enum | None) and not self._text_only:
            yield repr(value)


def is_library_file(path: str) -> bool:
    """Whether code is Python's, an installed package's or ours, as opposed to the user's."""
    return path.startswith(_LIBRARY_FOLDERS)


def _is_installed(function: FunctionType) -> bool:
    return is_library_file(function.__code__.co_filename)


def _syntax_tree(function: FunctionType) -> ast.AST | None:
    """None where Python has kept no source, as for code that was typed at its prompt."""
    try:
        if function.__name__ != "<lambda>":
            source = inspect.getsource(function.__code__)
            # Not dedent(), which a multi-line string that starts at the margin defeats.
            return ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        tree = ast.parse("".join(inspect.findsource(function.__code__)[0]))
    except (OSError, SyntaxError):
        return None
    # Several lambdas may share a line. This one is the smallest that holds all its instructions.
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in function.__code__.co_positions()
        if line and end_line and column is not None and end_column
    ]
    holders = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda)
        and node.lineno == function.__code__.co_firstlineno
        and all(
            (node.lineno, node.col_offset) <= start
            and end <= (node.end_lineno or 0, node.end_col_offset or 0)
            for start, end in spans
        )
    ]
    return holders[-1] if holders and spans else None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _bytecode(code: CodeType) -> str:
    return repr(
        [
            (each.co_code, each.co_names, [c for c in each.co_consts if type(c) is not CodeType])
            for each in _with_nested(code)
        ]
    )


def _operands(code: CodeType, *operations: str) -> set[str]:
    return {
        instruction.argval
        for each in _with_nested(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname in operations
    }


def _changed_names(function: FunctionType) -> set[str]:
    """The variables and attributes that a function assigns, or changes in place."""
    names = _operands(function.__code__, "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
    tree = _syntax_tree(function)
    if tree is None:  # without source, assume that it changes whatever it could
        used = _operands(function.__code__, "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
        changes = _MUTATORS.intersection(function.__code__.co_names)
        return names | used if changes or _operands(function.__code__, "STORE_SUBSCR") else names
    for node in ast.walk(tree):
        is_item_store = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if is_item_store or (isinstance(node, ast.Attribute) and node.attr in _MUTATORS):
            names.update(re.findall(r"\w+", re.sub(r"\[.*\]", "", ast.unparse(node))))
    return names
