"""Duplicate detection, the holdout validation split and dataset digests."""

import hashlib
from collections import defaultdict
from pathlib import Path

from keras_sod.data.pairs import Pair
from keras_sod.utils.files import compute_digest
from keras_sod.utils.image_io import DecodedImage, read_image
from keras_sod.utils.parallel import map_images

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_COUNT = 500

PairsByDigest = dict[bytes, list[Pair]]  # pairs, grouped by the digest of their image's pixels


def group_duplicates(pairs: list[Pair]) -> tuple[PairsByDigest, list[str]]:
    """Decode every pair. Return the readable ones, and an error message for each other one."""
    results, problems = map_images(
        lambda x: (_hash_pixels(x.read_sample()[0]), x), pairs, "Checking"
    )
    groups = defaultdict(list)
    for digest, pair in results:
        groups[digest].append(pair)
    return dict(groups), problems


def compute_pixel_digests(paths: list[Path]) -> set[bytes]:
    """Return the digest that `group_duplicates` would give each readable image in `paths`."""
    return set(map_images(lambda x: _hash_pixels(read_image(x)), paths, "Checking")[0])


def split_train_validation(groups: PairsByDigest) -> tuple[PairsByDigest, PairsByDigest]:
    """Split into training and validation by a hash of the names, keeping duplicates together."""
    validation_count = min(int(len(groups) * VALIDATION_FRACTION + 0.5), MAX_VALIDATION_COUNT)
    order = sorted(groups, key=lambda digest: compute_names_digest(groups[digest][:1]))
    validation_digests = set(order[:validation_count])
    return (
        {digest: pairs for digest, pairs in groups.items() if digest not in validation_digests},
        {digest: pairs for digest, pairs in groups.items() if digest in validation_digests},
    )


def flatten_groups(groups: PairsByDigest) -> list[Pair]:
    return [pair for pairs in groups.values() for pair in pairs]


def compute_names_digest(pairs: list[Pair]) -> str:
    return _hash_lines([pair.name for pair in pairs])


def compute_content_digest(pairs: list[Pair]) -> str:
    """Hash the files' bytes, not their pixels: JPEG decoders may differ between machines."""
    return _hash_lines(
        [compute_digest(x) for pair in pairs for x in (pair.image_path, pair.mask_path)]
    )


def _hash_lines(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()[:16]


def _hash_pixels(image: DecodedImage) -> bytes:
    return hashlib.sha256(image.rgb.tobytes()).digest()
