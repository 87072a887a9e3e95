"""Deferring Ctrl-C and SIGTERM until the caller has saved its state."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_stop_signals() -> Iterator[threading.Event]:
    """Turn the first SIGINT or SIGTERM into an event; a second has its usual effect."""
    requested = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    previous = {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore_handlers() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def request_stop(*_: object) -> None:
        requested.set()
        restore_handlers()

    for number in previous:
        signal.signal(number, request_stop)
    try:
        yield requested
    finally:
        restore_handlers()
