"""Download of DUTS (Wang et al., CVPR 2017) into the user's cache."""

import http.client
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

import platformdirs
from filelock import FileLock
from rich.progress import wrap_file

from keras_sod.data.name_matching import recognize_masks
from keras_sod.data.pairs import find_splits, merge_splits
from keras_sod.errors import InputError
from keras_sod.utils.console import console
from keras_sod.utils.files import PathLike, write_atomically
from keras_sod.utils.image_io import find_images

BASE_URL = "http://saliencydetection.net/duts/download/"
PAIR_COUNTS = {"DUTS-TR": 10_553, "DUTS-TE": 5_019}
MAX_EXTRACTED_BYTES = 2 * 2**30


def locate_dataset(data: PathLike, part: str) -> Path:
    """Return `data` as a path. For "duts", fetch `part` unless a local dataset has that name."""
    path = Path(data)
    if data == "duts" and not (path.is_dir() and recognize_masks(find_images(path), path)):
        return fetch_duts(part)
    return path


def fetch_duts(part: str) -> Path:
    directory = platformdirs.user_cache_path("keras_sod", ensure_exists=True) / part
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            with write_atomically(directory) as temporary_path:
                _download_and_extract_archive(f"{BASE_URL}{part}.zip", temporary_path)
                _validate_pair_count(_find_dataset_root(temporary_path, part), part)
    return _find_dataset_root(directory, part)


def _find_dataset_root(directory: Path, part: str) -> Path:
    """Return the dataset's root, which an archive may nest in a directory named `part`."""
    return directory / part if (directory / part).is_dir() else directory


def _download_and_extract_archive(url: str, directory: Path) -> None:
    console.print(f"Downloading {url}. DUTS is for non-commercial research.")
    try:
        with (
            tempfile.TemporaryFile(dir=directory.parent) as file,
            urllib.request.urlopen(url, timeout=60) as response,
            wrap_file(response, response.length or 0, console=console, transient=True) as body,
        ):
            shutil.copyfileobj(body, file)
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_EXTRACTED_BYTES:
                    raise zipfile.BadZipFile("the archive is far larger than DUTS")
                # zipfile drops ".." and absolute prefixes, and writes no links.
                archive.extractall(directory)
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot fetch {url}: {error}. Try again, or extract a copy and pass it as `data`."
        ) from error


def _validate_pair_count(directory: Path, part: str) -> None:
    pairs = merge_splits(list(find_splits(directory).values())).pairs
    if len(pairs) != PAIR_COUNTS[part]:
        raise InputError(
            f"The downloaded {part} has {len(pairs)} pairs, not {PAIR_COUNTS[part]}. "
            "Try again, or extract a copy and pass it as `data`."
        )
