"""The progress of a long job: a bar in a terminal, and periodic lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from keras_sod.utils.console import console

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def display_progress() -> Iterator[Callable[[float, int, str], None]]:
    """Yield a function of the fraction done, the count of images so far, and a description."""
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    task = bar.add_task("starting", total=1)
    baseline, logged_at = None, time.monotonic()

    def update_progress(fraction: float, image_count: int, description: str) -> None:
        nonlocal baseline, logged_at
        now = time.monotonic()
        if baseline is None:  # start-up precedes the first call, so the speed counts from here
            baseline = now, fraction, image_count
            return
        seconds = max(now - baseline[0], 1e-9)
        speed = (image_count - baseline[2]) / seconds
        remaining = round(seconds * (1 - fraction) / max(fraction - baseline[1], 1e-9))
        text = f"{description}  {speed:.1f} images/s  {timedelta(seconds=remaining)} left"
        bar.update(task, completed=fraction, description=text)
        if not console.is_terminal and now - logged_at > _LOG_INTERVAL_SECONDS:
            console.print(f"{fraction:4.0%}  {text}")
            logged_at = now

    with bar if console.is_terminal else nullcontext():
        yield update_progress
