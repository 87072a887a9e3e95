"""Discovery of the image-mask pairs of a dataset."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from keras_sod.data.mask_inference import infer_mask_encoding
from keras_sod.data.masks import MaskEncoding
from keras_sod.data.name_matching import get_pair_name, match_by_name, recognize_masks
from keras_sod.data.split_names import SPLITS, assign_splits, parse_split
from keras_sod.errors import InputError, raise_problems, require_choice
from keras_sod.utils.console import console
from keras_sod.utils.files import PathLike
from keras_sod.utils.image_io import (
    DecodedImage,
    UInt8Array,
    find_images,
    open_upright_image,
    read_image,
)


@dataclass(frozen=True)
class Pair:
    """An image and its mask. `name` does not depend on the dataset's location."""

    name: str
    image_path: Path
    mask_path: Path
    encoding: MaskEncoding = field(default_factory=MaskEncoding)

    def __str__(self) -> str:
        return str(self.image_path)

    def read_mask(self) -> UInt8Array:
        return self.encoding.decode_mask(open_upright_image(self.mask_path))

    def read_sample(self) -> tuple[DecodedImage, UInt8Array]:
        image, mask = read_image(self.image_path), self.read_mask()
        if mask.shape != image.size:
            raise InputError(
                f"{self.mask_path} is {mask.shape[1]}x{mask.shape[0]}, "
                f"but its image {self.image_path} is {image.size[1]}x{image.size[0]}."
            )
        return image, mask


@dataclass
class Split:
    """The pairs of one split, all of its images, and a message for each unmatched file."""

    pairs: list[Pair] = field(default_factory=list)
    image_paths: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_splits(
    directory: Path, masks: PathLike | None = None, skip: PathLike | None = None
) -> dict[str, Split]:
    """Return the pairs below `directory` by split. Files outside any split are in "train".

    With `masks`, that directory has the masks and every other file in `directory` is an image.
    A subdirectory named by `skip` is excluded.
    """
    files = list_image_files(directory)
    if skip is not None and directory.resolve() in (skipped := Path(skip).resolve()).parents:
        skipped_directory = directory / skipped.relative_to(directory.resolve())
        files = [path for path in files if not path.is_relative_to(skipped_directory)]
    mask_directory = directory if masks is None else Path(masks)
    if mask_directory.resolve() == directory.resolve():
        mask_directory, mask_files = directory, recognize_masks(files, directory)
    else:
        mask_files = list_image_files(mask_directory)
    if not mask_files:
        raise InputError(
            f"Found no masks in {directory}. Put images in images/ and masks of the same names in "
            "masks/, or pass the mask directory as `masks`."
        )
    absolute_mask_paths = {os.path.abspath(path) for path in mask_files}
    image_files = [path for path in files if os.path.abspath(path) not in absolute_mask_paths]
    split_names = dict(zip(mask_files, assign_splits(mask_files, mask_directory), strict=True))
    split_names |= zip(image_files, assign_splits(image_files, directory), strict=True)
    splits: dict[str, Split] = {}
    for image_paths, mask_paths in match_by_name(
        image_files, directory, mask_files, mask_directory
    ):
        split = splits.setdefault(split_names[(image_paths or mask_paths)[0]] or "train", Split())
        split.image_paths += image_paths
        if len(image_paths) == len(mask_paths) == 1:
            split.pairs.append(
                Pair(get_pair_name(image_paths[0], directory), image_paths[0], mask_paths[0])
            )
        elif image_paths and mask_paths:
            listed = ", ".join(map(str, image_paths + mask_paths))
            split.problems.append(f"{listed} share one name; keep one image and one mask.")
        else:
            missing = "mask" if image_paths else "image"
            split.problems += (f"{path} has no {missing}." for path in image_paths + mask_paths)
    return splits


def merge_splits(splits: Sequence[Split]) -> Split:
    return Split(
        [pair for split in splits for pair in split.pairs],
        [path for split in splits for path in split.image_paths],
        [problem for split in splits for problem in split.problems],
    )


def choose_split(splits: dict[str, Split], preference: Sequence[str]) -> str:
    """Return the first name in `preference` whose split has masks."""
    return next((x for x in preference if x in splits and splits[x].pairs), next(iter(splits)))


def load_evaluation_pairs(
    directory: Path,
    masks: PathLike | None = None,
    foreground: str | None = None,
    skip: PathLike | None = None,
    split: str | None = None,
) -> tuple[list[Pair], str | None]:
    """Return the pairs of `split`, and its name if the dataset has splits.

    Args:
        split: A split's name or "all". Default: the first of test, validation and train.
    """
    splits = find_splits(directory, masks, skip)
    name = parse_split(split) if split else choose_split(splits, SPLITS[::-1])
    require_choice(f"split of {directory}:", name, [*(x for x in SPLITS if x in splits), "all"])
    selected = merge_splits(list(splits.values())) if name == "all" else splits[name]
    raise_problems(f"Fix or remove these files in {directory}", selected.problems)
    if has_splits := list(splits) != ["train"]:
        label = "all splits" if name == "all" else f"the {name} split"
        console.print(f"Using {label} of {directory}: {len(selected.pairs)} images.")
    encoding, _ = infer_mask_encoding([pair.mask_path for pair in selected.pairs], foreground)
    return [
        replace(pair, encoding=encoding) for pair in selected.pairs
    ], name if has_splits else None


def list_image_files(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    files = find_images(directory)
    if not files:
        raise InputError(f"Found no images in {directory}.")
    return files


def list_input_images(directory: Path) -> list[Path]:
    """Return the images below `directory`, without masks and without a test split."""
    files = list_image_files(directory)
    image_paths = sorted(set(files) - set(recognize_masks(files, directory))) or files
    splits = assign_splits(image_paths, directory)
    return [
        path for path, split in zip(image_paths, splits, strict=True) if split != "test"
    ] or image_paths
