"""Recognition of masks, and matching of files to images, by their paths."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

_IMAGE_WORDS = r"images?|imgs?|im|photos?|jpegimages"
_MASK_WORDS = r"(?:ground[-_ ]?truth[-_ ])?masks?|ground[-_ ]?truths?|gts?|labels?|annotations?"
# A directory with a role, after an optional label such as "train" in "train_masks".
_ROLE_DIRECTORY = re.compile(
    rf"(?:(?P<label>.*?)[-_ .])??(?:{_IMAGE_WORDS}|(?P<mask>{_MASK_WORDS}))"
)
_MASK_SUFFIX = re.compile(r"[-_ .](?:mask|gt)$")

FileGroup = tuple[list[Path], list[Path]]  # the images and the masks or maps that share a name


def get_pair_name(path: Path, root: Path, keep_labels: bool = True) -> str:
    """Return the case-folded path below `root`, without its suffix and role words like "gt"."""
    *directories, stem = _normalize_path_parts(path, root)
    roles = [(directory, _ROLE_DIRECTORY.fullmatch(directory)) for directory in directories]
    parts = [(keep_labels and role["label"]) if role else directory for directory, role in roles]
    return "/".join([*(part for part in parts if part), stem])


def match_by_name(
    images: Sequence[Path], image_root: Path, targets: Sequence[Path], target_root: Path
) -> list[FileGroup]:
    """Group files by the strictest naming rule that gives the most pairs.

    One rule applies to the whole dataset, so an image without a target never gets another's.
    """
    best_groups: list[FileGroup] = []
    for keep_labels, roots in (
        (True, (image_root, target_root)),
        (False, (image_root, target_root)),
        (False, None),
    ):
        image_base, target_base = roots or (
            _find_common_directory(images),
            _find_common_directory(targets),
        )
        groups: dict[str, FileGroup] = defaultdict(lambda: ([], []))
        for path in images:
            groups[get_pair_name(path, image_base, keep_labels)][0].append(path)
        image_names = set(groups)
        for path in targets:
            name = get_pair_name(path, target_base, keep_labels)
            groups[name if name in image_names else _MASK_SUFFIX.sub("", name)][1].append(path)
        best_groups = max(
            best_groups, [groups[name] for name in sorted(groups)], key=_score_matching
        )
        if _score_matching(best_groups)[0] == len(images):
            break
    return best_groups


def recognize_masks(files: Sequence[Path], root: Path) -> list[Path]:
    """Return the files in a mask directory, or beside their image as `x_mask.png` or `x.png`."""
    directory_masks = [path for path in files if _is_in_mask_directory(path, root)]
    name_by_path = {
        path: get_pair_name(path, root)
        for path in sorted(set(files) - set(directory_masks), key=str)
    }
    names = set(name_by_path.values())
    non_png_names = {name for path, name in name_by_path.items() if path.suffix.lower() != ".png"}
    return directory_masks + [
        path
        for path, name in name_by_path.items()
        if (_MASK_SUFFIX.search(name) and _MASK_SUFFIX.sub("", name) in names)
        or (path.suffix.lower() == ".png" and name in non_png_names)
    ]


def _score_matching(groups: list[FileGroup]) -> tuple[int, bool]:
    """Return a sort key whose first item is the number of one-to-one groups."""
    return sum(len(images) == len(targets) == 1 for images, targets in groups), bool(groups)


def _find_common_directory(files: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in files] or [Path()]))


def _normalize_path_parts(path: Path, root: Path) -> list[str]:
    parts = (*path.parts[len(root.parts) : -1], path.stem)
    return [unicodedata.normalize("NFC", part).casefold() for part in parts]


def _is_in_mask_directory(path: Path, root: Path) -> bool:
    """The outermost directory with a role takes precedence: images/face_masks/ has images."""
    roles = filter(None, map(_ROLE_DIRECTORY.fullmatch, _normalize_path_parts(path, root)[:-1]))
    return next((bool(role["mask"]) for role in roles), False)
