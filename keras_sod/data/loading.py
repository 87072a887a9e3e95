"""`load_dataset`: from a user's directory to a `tf.data.Dataset`."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from keras_sod.data.augmentation import DEFAULT_NEGATIVES, AugmentationConfig
from keras_sod.data.duts import locate_dataset
from keras_sod.data.holdout import group_duplicates
from keras_sod.data.pairs import Pair, load_evaluation_pairs
from keras_sod.data.pipeline import create_evaluation_dataset, create_training_dataset
from keras_sod.data.samples import SampleCache
from keras_sod.data.split_names import parse_split
from keras_sod.data.splits import load_splits
from keras_sod.errors import InputError, raise_problems
from keras_sod.utils.files import PathLike


def load_dataset(
    data: PathLike,
    *,
    size: int | tuple[int, int] = 224,
    batch_size: int = 8,
    training: bool = False,
    split: str | None = None,
    masks: PathLike | None = None,
    foreground: str | None = None,
    seed: int = 0,
    cache_gb: float = 3.0,
    **augmentation: Any,
) -> tf.data.Dataset:
    """Load images and masks for `fit` or `evaluate`. Every file is checked first.

    Args:
        data: A directory of images and masks, or "duts".
        size: The side, or (height, width), to resize to.
        batch_size: The number of images in a batch, over all replicas.
        training: Whether to shuffle and augment. Batches are then always full, and each iteration
            over the data set continues the same sequence with a new epoch.
        split: "train" or "validation", as `keras_sod.train` divides the set, or "test" or "all".
            Default: "train" if `training`, else the split that `keras_sod.evaluate` scores.
        masks: The masks' directory, if it is not in a standard layout.
        foreground: Which mask values are the object, if that cannot be inferred.
        seed: Seeds the order and the augmentation.
        cache_gb: The memory for decoded samples. Those that do not fit are read on each use.
        **augmentation: `flip`, `rotation`, `crop`, `jitter` and `negatives`, as in a recipe.

    Returns:
        A data set of float32 (images, masks): RGB in 0–255 of (batch, height, width, 3), and
        values in 0–1 of (batch, height, width, 1).

    Raises:
        InputError: If a file or an argument is invalid. The message lists every such file.

    Example:
        >>> dataset = keras_sod.data.load_dataset("my_set", size=256, training=True)
        >>> validation = keras_sod.data.load_dataset("my_set", size=256, split="validation")
        >>> model.fit(dataset, validation_data=validation, epochs=10)
    """
    shape: Any = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(shape) != 2 or not all(isinstance(side, int) and side > 1 for side in shape):
        raise InputError(f"`size` must be an integer over 1, or a pair of them; got {size}.")
    if batch_size < 1 or not 0 <= seed < 2**32:
        raise InputError(
            f"`batch_size` must be positive, and `seed` in [0, 2**32); got {batch_size} and {seed}."
        )
    config = AugmentationConfig(negatives=DEFAULT_NEGATIVES).override(**augmentation)
    if augmentation and not training:
        raise InputError(f"`{next(iter(augmentation))}` has an effect only with `training=True`.")
    split = parse_split(split) if split else "train" if training else None
    samples = SampleCache(_load_pairs(data, split, masks, foreground), shape, int(cache_gb * 2**30))
    if not training:
        return create_evaluation_dataset(samples, batch_size)
    indices = _create_epoch_indices(math.ceil(len(samples) / batch_size))
    return create_training_dataset(samples, config, batch_size, seed, indices)


def _load_pairs(
    data: PathLike, split: str | None, masks: PathLike | None, foreground: str | None
) -> list[Pair]:
    if split in ("train", "validation"):
        splits = load_splits(data, masks, foreground=foreground)
        return splits.training if split == "train" else splits.validation
    if data == "duts" and split:  # each part is a download of its own, with no splits inside
        data, split = locate_dataset(data, "DUTS-TR" if split == "all" else "DUTS-TE"), None
    pairs, _ = load_evaluation_pairs(
        locate_dataset(data, "DUTS-TE"), masks, foreground, split=split
    )
    raise_problems("Fix or remove these files", group_duplicates(pairs)[1])
    return pairs


def _create_epoch_indices(batch_count: int) -> tf.data.Dataset:
    """Return batch indices: 0 to `batch_count` - 1, then the next as many on each iteration."""
    starts = itertools.count(0, batch_count)

    @tf.autograph.experimental.do_not_convert
    def create_range(_: tf.Tensor) -> tf.data.Dataset:
        start = tf.numpy_function(lambda: np.int64(next(starts)), [], tf.int64)
        start.set_shape(())
        return tf.data.Dataset.range(start, start + batch_count)

    indices = tf.data.Dataset.range(1).flat_map(create_range)
    return indices.apply(tf.data.experimental.assert_cardinality(batch_count))
