"""The error and warning types for invalid user input, and helpers that format their messages.

Messages name Python parameters in backticks, as `name` or `name=value`. The CLI prints them as
flags.
"""

import difflib
import warnings
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """A `ValueError` for an invalid file or argument.

    Args:
        *args: The message, which names the cause and the fix.

    Example:
        >>> try:
        ...     keras_sod.Predictor("fast").mask("missing.jpg")
        ... except keras_sod.InputError as error:
        ...     print(error)
        Cannot read missing.jpg: No such file or directory.
    """


class InputWarning(UserWarning):
    """A `UserWarning` for a call that succeeded with an incomplete result.

    It is issued when part of an input is skipped, such as the other pages of a TIFF file, and when
    a training run does not improve its model.

    Args:
        *args: The message, which names the file and what was skipped.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("error", keras_sod.InputWarning)  # raise it as an exception
    """


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def is_out_of_memory(error: BaseException) -> bool:
    """Match by message too: TensorFlow, OpenCV and onnxruntime do not raise `MemoryError`."""
    phrases = ("OOM when allocating", "Insufficient memory", "bad_alloc", "Failed to allocate")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def describe_exception(error: BaseException) -> str:
    """Return the cause of `error` as one short line, to follow a colon in a message."""
    if is_out_of_memory(error):
        return "there is not enough memory"
    cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
    return cause.rstrip(".") or type(error).__name__


def describe_read_error(error: BaseException, diagnosis: str) -> str:
    """Return the cause of `error`, prefixed by `diagnosis` unless it is an OS or memory error."""
    cause = describe_exception(error)
    is_system_error = getattr(error, "strerror", None) or is_out_of_memory(error)
    return cause if is_system_error else f"{diagnosis} ({cause})"


def format_list(items: Sequence[object], limit: int = 8) -> str:
    """Join the first `limit` items with commas, and append the count of the rest."""
    listed = ", ".join(map(str, items[:limit]))
    return f"{listed} and {len(items) - limit} more" if len(items) > limit else listed


def require_choice(subject: str, value: object, choices: Iterable[str], hint: str = "") -> None:
    """Raise an `InputError` that suggests the closest match, unless `value` is in `choices`."""
    choices = list(choices)
    if value in choices:
        return
    nearest = difflib.get_close_matches(str(value), choices, n=1)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    hint = hint or f"Choose from: {format_list(choices, 32)}."
    raise InputError(f"Unknown {subject} {value!r}.{suggestion} {hint}")


def raise_problems(headline: str, problems: list[str]) -> None:
    """Raise one `InputError` that lists `problems` below `headline`, unless there are none."""
    if problems:
        raise InputError("\n  ".join([f"{headline}:", *problems]))
