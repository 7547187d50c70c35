"""The progress of a preparation, on standard error."""

import sys
import time
from typing import Any

from rich import progress
from rich.console import Console
from rich.text import Text

_REDRAW_SECONDS, _LOG_SECONDS = 0.25, 30


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(_rate(task))


def _rate(task: progress.Task) -> str:
    seconds = task.finished_time or task.elapsed
    return f"{task.completed / seconds:,.0f}/s" if seconds else ""


class _PlainLines(progress.Progress):
    """For where the cursor cannot move: a log gets few lines, and a notebook one that is rewritten.

    rich would draw nothing in a log until the end, and needs ipywidgets in a notebook.
    """

    def __init__(self, rewrites: bool, unit: str) -> None:
        super().__init__(console=Console(quiet=True, force_jupyter=False), disable=True)
        self._rewrites, self._unit, self._open_line = rewrites, unit, ""
        self._written_at = time.monotonic()

    def add_task(self, *args: Any, **kwargs: Any) -> progress.TaskID:
        self._finish_task()
        return super().add_task(*args, **kwargs)

    def advance(self, task_id: progress.TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        pause = _REDRAW_SECONDS if self._rewrites else _LOG_SECONDS
        if time.monotonic() - self._written_at >= pause and not self.tasks[-1].finished:
            self._write(is_last=False)

    def stop(self) -> None:
        self._finish_task()

    def _finish_task(self) -> None:
        if self._open_line or (self.tasks and self.tasks[-1].finished):
            self._write(is_last=True)

    def _write(self, is_last: bool) -> None:
        task = self.tasks[-1]
        total = f" of {task.total:,.0f}" if task.total and not task.finished else ""
        left = f", {task.time_remaining:,.0f} s left" if task.time_remaining else ""
        done = f"{task.completed:,.0f}{total} {self._unit}, {_rate(task)}{left}"
        line = f"{task.description} ... {done}".ljust(len(self._open_line))
        start, stays_open = "\r" * bool(self._open_line), self._rewrites and not is_last
        print(start + line, end="" if stays_open else "\n", file=sys.stderr, flush=True)
        self._open_line, self._written_at = line if stays_open else "", time.monotonic()


def progress_bar(unit: str = "examples") -> progress.Progress:
    console = Console(stderr=True)
    # With FORCE_COLOR set, rich takes a log for a terminal.
    if console.is_jupyter or not (console.is_interactive and console.file.isatty()):
        return _PlainLines(rewrites=console.is_jupyter, unit=unit)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TextColumn("{task.completed:,.0f} " + unit),
        _Rate(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        # What a user's `generate` prints must reach standard output unchanged.
        redirect_stdout=False,
        refresh_per_second=4,
    )
