"""Pairs decoded at a model's size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from keras_sod.data.pairs import Pair
from keras_sod.data.splits import DatasetSplits
from keras_sod.errors import InputError
from keras_sod.utils.image_io import Size, UInt8Array, resize


class SampleCache:
    """Each sample is red, green, blue and the mask, as (height, width, 4).

    As many as fit in `cache_bytes` are decoded once; the rest are read from disk on each use.
    """

    def __init__(self, pairs: Sequence[Pair], size: Size, cache_bytes: int) -> None:
        self.pairs = pairs
        self.size = size
        self.read_error: InputError | None = None  # kept, as `tf.data` wraps it in its own type
        capacity = min(len(pairs), max(cache_bytes, 0) // (4 * size[0] * size[1]))
        self._cache = np.empty((capacity, *size, 4), np.uint8)
        self._is_cached = np.zeros(len(pairs), bool)

    @property
    def cache_bytes(self) -> int:
        return self._cache.nbytes

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> UInt8Array:
        if self._is_cached[index]:
            return self._cache[index]
        try:
            image, mask = self.pairs[index].read_sample()
        except InputError as error:  # the file changed after it was checked
            self.read_error = error
            raise
        sample = np.dstack([image.to_model_input(self.size), resize(mask, self.size)])
        if index < len(self._cache):
            self._cache[index] = sample
            self._is_cached[index] = True
        return sample


@contextmanager
def cache_splits(
    splits: DatasetSplits, size: Size, cache_gb: float
) -> Iterator[tuple[SampleCache, SampleCache]]:
    """Yield the training and validation samples, and unwrap their errors from `tf.data`."""
    validation = SampleCache(splits.validation, size, int(cache_gb * 2**30))
    training = SampleCache(splits.training, size, int(cache_gb * 2**30) - validation.cache_bytes)
    try:
        yield training, validation
    except Exception:
        if error := training.read_error or validation.read_error:
            raise error from None
        raise
