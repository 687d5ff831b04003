"""Carries the open block, hold and span into threads and thread pools, which inherit no context.

Nothing else of the caller's context is carried, so the program and its other exporters see no
change.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from multiprocessing.pool import ThreadPool
from typing import Any

from lucky_local._recording.current_block import current_block, inside
from lucky_local._traces.holding import current_hold
from lucky_local.otel import _enclosing

_POOL_METHODS = (
    *("apply_async", "imap", "imap_unordered"),
    *("map", "map_async", "starmap", "starmap_async"),
)


@cache
def follow_threads() -> None:
    _wrap_submit()
    _wrap_start()
    for name in _POOL_METHODS:
        _wrap_pool_method(name)


def _carrying(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also with nothing to carry, since a pool's thread has what its first caller had."""
    block, hold, enclosing = current_block(), current_hold.get(), _enclosing.for_another_thread()

    def run(*args: Any, **kwargs: Any) -> Any:
        token, hold_token = _enclosing.innermost.set(enclosing), current_hold.set(hold)
        try:
            with inside(block):
                return function(*args, **kwargs)
        finally:
            _enclosing.innermost.reset(token)
            current_hold.reset(hold_token)

    return run


def _wrap_submit() -> None:
    original: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(original)
    def submit(pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass may send the function elsewhere, as to another interpreter.
        is_local = type(pool).__name__ != "InterpreterPoolExecutor"
        return original(pool, _carrying(fn) if is_local else fn, *args, **kwargs)

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


def _wrap_pool_method(name: str) -> None:
    original = getattr(ThreadPool, name)

    @wraps(original)
    def method(pool: ThreadPool, func: Any, *args: Any, **kwargs: Any) -> Any:
        return original(pool, _carrying(func), *args, **kwargs)

    setattr(ThreadPool, name, method)


def _wrap_start() -> None:
    original = threading.Thread.start

    @wraps(original)
    def start(thread: threading.Thread) -> None:
        has_context = current_block() or current_hold.get() or _enclosing.for_another_thread()
        if has_context and "run" not in vars(thread):
            carried = _carrying(thread.run)

            def run_once() -> None:
                del thread.run  # or the thread object would keep itself and the block alive
                carried()

            thread.run = run_once  # type: ignore[method-assign]
        original(thread)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]
