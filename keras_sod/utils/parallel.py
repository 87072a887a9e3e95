"""Thread-pool maps over images, with a progress bar."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from rich.markup import escape
from rich.progress import track

from keras_sod.errors import InputError, describe_exception
from keras_sod.utils.console import console
from keras_sod.utils.cpu import get_cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_PREFETCH_WORKERS = 8


def track_progress(items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    if not console.is_terminal or total == 0:
        return items
    return track(items, escape(description), total, console=console, transient=True)


def map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield the results in order, with at most one pending item more than there are workers."""
    worker_count = min(get_cpu_count(), _MAX_PREFETCH_WORKERS)
    with ThreadPoolExecutor(worker_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def map_images(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> tuple[list[Result], list[str]]:
    """Return the results in order, and a message for each item that raised any exception."""
    pool = ThreadPoolExecutor(get_cpu_count())
    try:
        outcomes = pool.map(partial(_process_item, function), items)
        return _partition_outcomes(track_progress(outcomes, description, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def map_serially(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> tuple[list[Result], list[str]]:
    """As `map_images`, in the calling thread, for a `function` that uses all cores itself."""
    return _partition_outcomes(_process_item(function, item) for item in items)


class _ErrorMessage(str):
    """An error message, distinguished by type from a result that is a string."""


def _process_item(function: Callable[[Item], Result], item: Item) -> Result | _ErrorMessage:
    """Return the result or the error message. A traceback would retain the item's pixels."""
    try:
        return function(item)
    except InputError as error:
        return _ErrorMessage(error)
    except Exception as error:  # a failure in one file must not stop the others
        return _ErrorMessage(f"Cannot process {item}: {describe_exception(error)}.")


def _partition_outcomes(
    outcomes: Iterable[Result | _ErrorMessage],
) -> tuple[list[Result], list[str]]:
    results, problems = [], []
    for outcome in outcomes:
        if isinstance(outcome, _ErrorMessage):
            problems.append(str(outcome))
        else:
            results.append(outcome)
    return results, problems
