"""Loading of a run's training and validation pairs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_sod.data.duts import locate_dataset
from keras_sod.data.holdout import (
    PairsByDigest,
    compute_content_digest,
    compute_names_digest,
    compute_pixel_digests,
    flatten_groups,
    group_duplicates,
    split_train_validation,
)
from keras_sod.data.mask_inference import infer_mask_encoding
from keras_sod.data.pairs import Pair, Split, choose_split, find_splits, merge_splits
from keras_sod.errors import InputError, raise_problems
from keras_sod.utils.console import console
from keras_sod.utils.files import PathLike


@dataclass(frozen=True)
class DatasetSplits:
    training: list[Pair]
    validation: list[Pair]
    foreground_fraction: float

    def compute_fingerprint(self) -> dict[str, Any]:
        """Identify the data by file names and content, so that a run can move between machines."""
        return {
            "training_images": len(self.training),
            "training_names": compute_names_digest(self.training),
            "training_content": compute_content_digest(self.training),
            "validation_images": len(self.validation),
            "validation_names": compute_names_digest(self.validation),
            "validation_content": compute_content_digest(self.validation),
            "foreground": self.training[0].encoding.foreground,
        }


def load_splits(
    data: PathLike,
    masks: PathLike | None = None,
    val_data: PathLike | None = None,
    val_masks: PathLike | None = None,
    foreground: str | None = None,
) -> DatasetSplits:
    """Decode every pair, and raise one error that lists every invalid file."""
    directory = locate_dataset(data, "DUTS-TR")
    splits = find_splits(directory, masks)
    if "train" not in splits:
        raise InputError(
            f"{directory} has no training split, only {' and '.join(splits)}. To train on such a "
            "split, pass its own directory as `data`."
        )
    if list(splits) != ["train"]:
        counts = ", ".join(f"{name} {len(split.image_paths)}" for name, split in splits.items())
        console.print(f"Splits of {directory}: {counts}. Only the train split is trained on.")
    if val_data is None:
        validation_split = splits.pop("validation", Split())
    else:
        candidates = find_splits(Path(val_data), val_masks)
        validation_split = candidates[choose_split(candidates, ("validation", "test", "train"))]
    used_splits = [splits.pop("train"), validation_split]
    merged = merge_splits(used_splits)
    encoding, fraction = infer_mask_encoding([pair.mask_path for pair in merged.pairs], foreground)
    (training, training_problems), (validation, validation_problems) = (
        group_duplicates([replace(pair, encoding=encoding) for pair in split.pairs])
        for split in used_splits
    )
    problems = dict.fromkeys(merged.problems + training_problems + validation_problems)
    raise_problems("Fix or remove these files", list(problems))

    unused_paths = merge_splits(list(splits.values())).image_paths
    training = _remove_duplicates(training, compute_pixel_digests(unused_paths), "a held-out split")
    if validation:
        training = _remove_duplicates(training, validation, str(val_data or "the validation split"))
    else:
        training, validation = split_train_validation(training)
    if not validation or validation.keys() & training.keys():
        console.print(
            "No image is held out, so validation measures only the fit to the training data."
        )
    return DatasetSplits(flatten_groups(training), flatten_groups(validation or training), fraction)


def _remove_duplicates(
    training: PairsByDigest, held_out: Collection[bytes], source: str
) -> PairsByDigest:
    """Return `training` without the digests in `held_out`, unless that would leave it empty."""
    remaining = {digest: pairs for digest, pairs in training.items() if digest not in held_out}
    if 0 < len(remaining) < len(training):
        duplicate_count = len(training) - len(remaining)
        console.print(
            f"Excluded {duplicate_count} images from training, because they are also in {source}."
        )
    return remaining or training
