"""The progress bar of an evaluation, on a terminal or in a notebook."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lucky_local._core.formatting import safe

Show = Callable[[int, Callable[[], str]], None]
"""Takes the number of cases done, and a function that gives the text beside the bar."""

_REFRESH_SECONDS = 0.2


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Show]:
    """Draws nothing where standard error is a file or a pipe, and removes the bar at the end."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        with _in_notebook(title, total) as show:
            yield show
    elif sys.stderr and sys.stderr.isatty():
        with _on_terminal(title, total) as show:
            yield show
    else:
        yield lambda done, text: None


@contextmanager
def _on_terminal(title: str, total: int) -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[text]}", markup=False),
        progress.TimeRemainingColumn(),
    )
    # Redirecting would send what the task prints to standard error, also if its output is a pipe.
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(safe(title), total=total, text="")
        yield lambda done, text: bar.update(task, completed=done, text=safe(text()))


@contextmanager
def _in_notebook(title: str, total: int) -> Iterator[Show]:
    """Plain HTML that is updated in place, which needs no widget extension."""
    display = sys.modules["IPython"].display
    handle = display.display(display.HTML(""), display_id=True)
    last_drawn = -_REFRESH_SECONDS

    def show(done: int, text: Callable[[], str]) -> None:
        nonlocal last_drawn
        if time.monotonic() - last_drawn >= _REFRESH_SECONDS:
            last_drawn = time.monotonic()
            bar = f'<progress value="{done}" max="{total}"></progress> {done:,}/{total:,}'
            handle.update(display.HTML(f"{html.escape(title)} {bar} {html.escape(text())}"))

    try:
        yield show
    finally:
        handle.update(display.HTML(""))
