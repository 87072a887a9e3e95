"""The `tf.data` pipelines: read from the sample cache, then augment whole batches.

With several local replicas, consecutive elements are the shards of one batch.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import keras
import numpy as np
import tensorflow as tf

from keras_sod.data.augmentation import AugmentationConfig
from keras_sod.data.negatives import generate_negative_sample
from keras_sod.data.samples import SampleCache
from keras_sod.data.sharding import ONE_DEVICE, Sharding
from keras_sod.layers import RandomColorJitter, RandomWarp
from keras_sod.layers.base import Tensor
from keras_sod.utils.backend import compile_on_tensorflow, get_tensorflow
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.image_io import Size, UInt8Array

_ORDER_STREAM, _NEGATIVE_STREAM = range(2)  # independent random streams of one seed
_WARP_VALUE_COUNT = RandomWarp.random_value_count
_RANDOM_VALUE_COUNT = _WARP_VALUE_COUNT + RandomColorJitter.random_value_count


def create_training_dataset(
    samples: SampleCache,
    augmentation: AugmentationConfig,
    batch_size: int,
    seed: int,
    indices: tf.data.Dataset,
    sizes: Sequence[Size] = (),
    sharding: Sharding = ONE_DEVICE,
) -> tf.data.Dataset:
    """Return augmented (images, masks) from consecutive shuffles of `samples`.

    A batch depends on `seed` and its index alone, so a run can resume at any batch, on any number
    of replicas.

    Args:
        indices: The elements to produce: the batch's index × local replica count + the shard's.
        sizes: Each batch takes one of these sizes. Default: that of `samples`.
    """
    shards = sharding.get_local_bounds(batch_size)
    shard_sizes = {stop - start for start, stop in shards}
    shard_size = None if len(shard_sizes) > 1 else min(shard_sizes)
    augmenters = [_create_augmenter(augmentation, size) for size in sizes or [samples.size]]

    @lru_cache(maxsize=4)
    def shuffle_epoch(epoch: int) -> np.ndarray:
        return np.random.default_rng((seed, _ORDER_STREAM, epoch)).permutation(len(samples))

    def read_sample(position: int, is_negative: bool) -> UInt8Array:
        epoch, index = divmod(position, len(samples))
        sample = samples[shuffle_epoch(epoch)[index]]
        if not is_negative:
            return sample
        rng = np.random.default_rng((seed, _NEGATIVE_STREAM, position))
        return generate_negative_sample(sample, rng)

    def read_shard(positions: np.ndarray, are_negative: np.ndarray) -> UInt8Array:
        return np.stack(list(map(read_sample, positions.tolist(), are_negative)))

    def load_element(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch_index = index // len(shards)
        start, stop = tf.unstack(tf.constant(shards, tf.int64)[index % len(shards)])
        offsets = tf.ensure_shape(tf.range(start, stop) % batch_size, [shard_size])
        key = tf.stack([tf.constant(seed, tf.int64), batch_index])
        values = tf.random.stateless_uniform((batch_size, _RANDOM_VALUE_COUNT + 2), key)
        augmenter_index = tf.cast(values[0, -1] * len(augmenters), tf.int32)
        values = tf.gather(values, offsets)
        arguments = batch_index * batch_size + offsets, values[:, -2] < augmentation.negatives
        shard = tf.numpy_function(read_shard, arguments, tf.uint8)
        shard.set_shape((shard_size, *samples.size, 4))
        branches = [partial(augment, shard, values[:, :-2]) for augment in augmenters]
        return tf.switch_case(augmenter_index, branches) if branches[1:] else branches[0]()

    return _load_elements(indices, load_element)


def create_evaluation_dataset(samples: SampleCache, batch_size: int) -> tf.data.Dataset:
    """Return each sample once, in order, as (images, masks). The last batch may be smaller."""
    indices = tf.data.Dataset.range(len(samples)).batch(batch_size)
    return _load_elements(indices, partial(_load_samples, samples))


def create_padded_dataset(
    samples: SampleCache, batch_size: int, sharding: Sharding = ONE_DEVICE
) -> tf.data.Dataset:
    """Return (images, masks, sample_weight) in shards of one shape; padding has the weight 0."""
    count = sharding.replica_count
    shard_size = max(math.ceil(min(batch_size, len(samples)) / count), sharding.minimum_shard_size)
    indices = np.arange(math.ceil(len(samples) / (count * shard_size)) * count * shard_size)
    indices = indices.reshape(-1, count, shard_size)[:, sharding.local_replicas]

    def load_element(shard: tf.Tensor) -> tuple[tf.Tensor, ...]:
        sample_weight = tf.cast(shard < len(samples), tf.float32)
        return *_load_samples(samples, shard % len(samples)), sample_weight

    shards = tf.data.Dataset.from_tensor_slices(indices.reshape(-1, shard_size))
    return _load_elements(shards, load_element)


def _load_samples(samples: SampleCache, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    batch = tf.numpy_function(lambda x: np.stack([samples[i] for i in x]), [indices], tf.uint8)
    batch.set_shape((indices.shape[0], *samples.size, 4))
    return _split_channels(tf.cast(batch, tf.float32))


def _split_channels(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return images in 0–255 and masks in 0–1."""
    return samples[..., :3], samples[..., 3:] / 255


def _create_augmenter(config: AugmentationConfig, size: Size) -> Callable[..., tuple[Tensor, ...]]:
    warp = RandomWarp(config.flip, config.rotation, config.crop, size, seed=0)
    jitter = RandomColorJitter(config.jitter, seed=0)
    jitter_and_split = compile_on_tensorflow(lambda *args: _split_channels(jitter(*args)))

    def augment(samples: Tensor, random_values: Tensor) -> tuple[Tensor, ...]:
        warped = warp(samples, random_values[:, :_WARP_VALUE_COUNT])
        return jitter_and_split(warped, random_values[:, _WARP_VALUE_COUNT:])

    def augment_on_backend(samples: tf.Tensor, random_values: tf.Tensor) -> tuple[Tensor, ...]:
        """Another backend's operations cannot be part of a TensorFlow graph."""
        images, masks = tf.numpy_function(
            lambda *args: [keras.ops.convert_to_numpy(x) for x in augment(*args)],
            [samples, random_values],
            [tf.float32] * 2,
        )
        shape = (samples.shape[0], *size)
        return tf.ensure_shape(images, (*shape, 3)), tf.ensure_shape(masks, (*shape, 1))

    return augment if get_tensorflow() else augment_on_backend


def _load_elements(indices: tf.data.Dataset, load_element: Callable) -> tf.data.Dataset:
    function = tf.autograph.experimental.do_not_convert(lambda index: load_element(index))
    return indices.map(function, min(get_cpu_count(), 32), deterministic=True).prefetch(2)
