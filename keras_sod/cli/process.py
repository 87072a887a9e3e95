"""Process-wide settings, which the CLI may change and the library may not."""

import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from keras_sod.errors import InputWarning
from keras_sod.utils import onednn
from keras_sod.utils.console import console
from keras_sod.utils.cpu import get_cpu_count, read_cpu_quota
from keras_sod.utils.native_output import output_suppressor


def configure_process(command: str | None) -> None:
    """Call this before NumPy and TensorFlow are imported: they read the environment only then."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if command != "train" and onednn.lacks_avx512():  # these commands run batches of one
        os.environ.setdefault(onednn.ENABLE_VARIABLE, "0")
    if read_cpu_quota():
        os.environ.setdefault("OMP_NUM_THREADS", str(get_cpu_count()))
    if not sys.warnoptions:  # hide dependencies' warnings unless -W is passed
        warnings.simplefilter("ignore")
    output_suppressor.set(discard_output)
    # An exception, unlike the default action, removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@contextmanager
def print_input_warnings(format_message: Callable[[str], str]) -> Iterator[None]:
    """Print each distinct `InputWarning` once, without its source location."""
    printed: set[str] = set()
    with warnings.catch_warnings():
        show_default_warning = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], *args: Any) -> None:
            if not issubclass(category, InputWarning):
                show_default_warning(message, category, *args)
            elif str(message) not in printed:
                printed.add(str(message))
                console.print(f"Warning: {format_message(str(message))}")

        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


@contextmanager
def discard_output() -> Iterator[None]:
    """Redirect file descriptors 1 and 2 to the null device."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved_descriptors = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "wb") as sink:
        for descriptor in saved_descriptors:
            os.dup2(sink.fileno(), descriptor)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, saved_descriptor in saved_descriptors.items():
                os.dup2(saved_descriptor, descriptor)
                os.close(saved_descriptor)
