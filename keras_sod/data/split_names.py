"""Assignment of images to splits by the names of their directories."""

import re
from collections.abc import Sequence
from pathlib import Path

SPLITS = ("train", "validation", "test")
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "testset", "eval", "holdout"), "test"),
}
# Only after another word, as in DUTS-TR, DIS-VD and imagesTs.
_ABBREVIATIONS = {"tr": "train", "vd": "validation", "te": "test", "ts": "test"}
_GENERIC_WORD = re.compile(r"set|data|dataset|split|ims?|imgs?|images?|photos?|masks?|gts?|labels?")


def assign_splits(paths: Sequence[Path], root: Path) -> list[str | None]:
    """Return the split of each path, by the outermost directory below `root` that names one.

    A split's word may end a name (`kvasir_test`). Elsewhere in it (`test_hard`), it counts only
    if the dataset then has a training split and a held-out split, since it may also be a
    category (`test_tube`).
    """
    directories = {path.parent: path.parent.parts[len(root.parts) :] for path in paths}
    for allows_any_position in (True, False):
        splits = {
            directory: next(
                filter(None, (_parse_directory_name(x, allows_any_position) for x in parts)), None
            )
            for directory, parts in directories.items()
        }
        if {"train"} < set(splits.values()) - {None}:
            break
    return [splits[path.parent] for path in paths]


def parse_split(name: str) -> str:
    """Return the canonical name of the split `name`, or `name` itself if it is unknown."""
    return _parse_directory_name(name, allows_any_position=False) or name


def _parse_directory_name(name: str, allows_any_position: bool) -> str | None:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    specific_words = [word for word in words if not _GENERIC_WORD.fullmatch(word)]
    if len(words) > 1 and specific_words and specific_words[-1] in _ABBREVIATIONS:
        return _ABBREVIATIONS[specific_words[-1]]
    splits = {_SPLIT_BY_WORD[word] for word in specific_words if word in _SPLIT_BY_WORD}
    is_split = len(splits) == 1 and (allows_any_position or specific_words[-1] in _SPLIT_BY_WORD)
    return splits.pop() if is_split else None
