"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[float], None]


@contextmanager
def show_progress(label: str, total: float | None, show: bool | None) -> Iterator[ProgressCallback | None]:
    """Shows a progress bar until the block ends.

    Args:
        label: The text before the bar.
        total: The amount of work, or None if it is unknown.
        show: Whether to show the bar. None shows it only on a terminal.

    Yields:
        A function that takes the completed amount and redraws at most ten times a second, or None if there is no bar.
    """
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield None
        return
    from rich.console import Console  # slow to import
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task, next_refresh_at, last_completed = bar.add_task(escape(label), total=total), 0.0, 0.0

        def report_progress(completed: float) -> None:
            nonlocal next_refresh_at, last_completed
            last_completed = completed
            if time.monotonic() > next_refresh_at:
                next_refresh_at = time.monotonic() + 0.1
                bar.update(task, completed=completed, refresh=True)

        yield report_progress
        bar.update(task, completed=last_completed)
