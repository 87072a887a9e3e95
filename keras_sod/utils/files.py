"""Atomic writes, overwrite protection and file digests."""

import hashlib
import mmap
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from keras_sod.errors import InputError, describe_exception

PathLike = str | os.PathLike[str]
_STAGING_PREFIX = ".partial-"
_LOCKED_STAGING_PREFIX = f"{_STAGING_PREFIX}keras_sod-"


@contextmanager
def write_atomically(
    destination: Path, durable: bool = False, remove_stale: bool = True
) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `destination` on success.

    Args:
        durable: Flush the file to disk first, so that it also survives a power failure.
        remove_stale: Call `remove_stale_staging`, which lists the destination's directory.
    """
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        if remove_stale:
            remove_stale_staging(destination.parent, [destination.name])
        directory = destination.parent / f"{_LOCKED_STAGING_PREFIX}{secrets.token_hex(8)}"
        with _lock_staging_directory(directory, timeout=-1):
            directory.mkdir()
            temporary_path = directory / destination.name
            yield temporary_path
            if durable:
                with temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(destination)
    except OSError as error:
        raise InputError(f"Cannot write {destination}: {describe_exception(error)}.") from error


def remove_stale_staging(directory: Path, filenames: Collection[str]) -> None:
    """Remove the staging directories of killed processes; a live process holds a lock on its own.

    Releases up to 0.3.0 held no lock, so theirs are recognized by containing one of `filenames`.
    """
    for path in directory.glob(f"{_STAGING_PREFIX}*"):
        with suppress(Timeout, OSError):
            if path.name.startswith(_LOCKED_STAGING_PREFIX):
                with _lock_staging_directory(
                    directory / path.name.removesuffix(".lock"), timeout=0
                ):
                    pass
            elif len(names := os.listdir(path)) == 1 and names[0] in filenames:
                shutil.rmtree(path)


@contextmanager
def _lock_staging_directory(directory: Path, timeout: float) -> Iterator[None]:
    """Hold the lock of `directory`, and remove both on exit."""
    lock_path = Path(f"{directory}.lock")
    lock = FileLock(lock_path)
    lock.acquire(timeout)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with write_atomically(destination) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_bytes(destination: Path, content: bytes) -> None:
    """Write one of many files in a directory, without calling `remove_stale_staging` for each."""
    with write_atomically(destination, remove_stale=False) as temporary_path:
        temporary_path.write_bytes(content)


def has_content(path: Path) -> bool:
    """Whether `path` exists and is not an empty file."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def require_replaceable(path: Path, kind: str, is_own_file: Callable[[Path], bool]) -> None:
    """Raise an `InputError` if `path` has content that `is_own_file` does not recognize."""
    with suppress(OSError, ValueError):
        if not has_content(path) or (path.is_file() and is_own_file(path)):
            return
    raise InputError(
        f"{path} exists, and is not {kind} that keras_sod wrote. Choose another name, or remove it."
    )


def has_marker(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(marker) >= 0


def compute_digest(path: Path, prefix: str = "") -> str:
    """Return the digest of `prefix` and the contents of a file, or of a directory's files."""
    digest = hashlib.sha256(prefix.encode(errors="backslashreplace"))
    try:
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_exception(error)}.") from error
    return digest.hexdigest()[:32]
