"""Progress bars that cost nothing until a run is long enough to want one."""

from __future__ import annotations

import sys
import threading
from time import perf_counter
from typing import Any

from biolanes.flow.jobs import current_scope

DELAY = 0.5
INTERVAL = 0.1
"""Seconds before a bar appears, and between its redrawings."""

_terminal = threading.Lock()  # held by the one bar that is on show


def progress(description: str, total: float | None = None) -> Bar:
    """A bar for `with flow.progress("Searching", total=n) as bar: ... bar.advance(k)`.

    It is drawn on standard error, if that is a terminal, the runtime was made with `progress=True`, and the work
    has lasted half a second. It vanishes at the end.
    """
    scope = current_scope()
    return Bar(description, total, scope is not None and scope.scheduler.shows_progress and sys.stderr.isatty())


class Bar:
    """Work done so far. `description` and `total` (None while unknown) may be changed, and steps may advance it."""

    def __init__(self, description: str, total: float | None, visible: bool) -> None:
        self.description = description
        self.total = total
        self.completed = 0.0
        self._next_drawing = perf_counter() + DELAY if visible else float("inf")
        self._lock = threading.Lock()
        self._display: Any = None

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._next_drawing = float("inf")
            if self._display is not None:
                self._display.stop()
                self._display = None
                _terminal.release()

    def advance(self, amount: float = 1) -> None:
        with self._lock:
            self.completed += amount
            if perf_counter() >= self._next_drawing:
                self._draw()
                self._next_drawing = perf_counter() + INTERVAL

    def _draw(self) -> None:
        if self._display is None:
            if not _terminal.acquire(blocking=False):
                return
            self._display = _open_display()
        task = self._display.task_ids[0]
        self._display.update(task, description=self.description, total=self.total, completed=self.completed)
        self._display.refresh()


def _open_display() -> Any:
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,  # results must go to standard output, not to the bar's console
    )
    display.add_task("", total=None)
    display.start()
    return display
