"""Marks the calls in which native libraries print start-up messages that no setting disables.

Only redirecting file descriptors removes them, and those belong to the host program. The library
therefore does nothing here; the CLI, which owns its process, installs a redirection.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

output_suppressor: ContextVar[Callable[[], AbstractContextManager]] = ContextVar(
    "output_suppressor", default=nullcontext
)


def suppress_native_output() -> AbstractContextManager:
    return output_suppressor.get()()
