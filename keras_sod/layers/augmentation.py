"""Batched random augmentation of images together with their masks."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sod.layers.base import BaseLayer, Shape, Tensor, serializable
from keras_sod.utils.backend import compile_on_tensorflow
from keras_sod.utils.image_io import LUMA, Size


class AugmentationLayer(BaseLayer):
    """Transforms each sample as a function of its own row of `random_value_count` values."""

    random_value_count: int

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", "autocast": False} | kwargs)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def call(self, samples: Tensor, random_values: Tensor = None, training: bool = True) -> Tensor:
        if not training:
            return ops.cast(samples, "float32")
        if random_values is None:
            shape = ops.shape(samples)[0], self.random_value_count
            random_values = keras.random.uniform(shape, seed=self.seed_generator, dtype="float32")
        # Each column has the shape (batch, 1, 1), to broadcast over height and width.
        return self.transform_samples(samples, *ops.unstack(random_values[..., None, None], axis=1))

    def transform_samples(self, samples: Tensor, *columns: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_output_shape(self, samples_shape: Shape) -> Shape:
        return samples_shape


@serializable
class RandomWarp(AugmentationLayer):
    """Crops, flips and rotates each sample in one bilinear warp of all its channels.

    An image and its mask are channels of one sample, so their geometry cannot differ. Pixels
    outside the sample are reflected.

    Args:
        flip: Whether to mirror half of the samples horizontally.
        rotation: The maximum rotation in either direction, in degrees.
        crop: The range of the fraction of each side that is kept. Over 1 zooms out.
        size: The output's (height, width) in training. Default: the input's.
        seed: Seeds the random values that the layer draws itself.

    Call arguments:
        samples: (batch, height, width, channels), of any numeric type.
        random_values: (batch, 6), uniform in [0, 1), to use instead of the layer's own.
        training: If False, the samples are only cast.

    Returns:
        The float32 samples.

    Example:
        >>> images, masks = np.zeros((2, 64, 64, 3)), np.ones((2, 64, 64, 1))
        >>> samples = RandomWarp(size=(48, 48))(keras.ops.concatenate([images, masks], axis=-1))
        >>> tuple(samples.shape)
        (2, 48, 48, 4)
    """

    random_value_count = 6

    def __init__(
        self,
        flip: bool = True,
        rotation: float = 10.0,
        crop: Sequence[float] = (0.8, 1.0),
        size: Sequence[int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.flip = flip
        self.rotation = rotation
        self.crop = tuple(crop)
        self.size = size and tuple(size)

    def transform_samples(self, samples: Tensor, *columns: Tensor) -> Tensor:
        source_size = tuple(samples.shape[1:3])
        size = tuple(self.size or source_size)
        crop = min(self.crop), max(self.crop)
        grid = _compute_sampling_grid(columns, source_size, size, self.flip, self.rotation, crop)
        return _sample_bilinear(samples, *grid)

    def compute_output_shape(self, samples_shape: Shape) -> Shape:
        return (samples_shape[0], *(self.size or samples_shape[1:3]), samples_shape[3])


@serializable
class RandomColorJitter(AugmentationLayer):
    """Scales the brightness, contrast and saturation of each sample's first three channels.

    Args:
        jitter: Each of the three factors is uniform in 1 ± `jitter`.
        seed: Seeds the random values that the layer draws itself.

    Call arguments:
        samples: (batch, height, width, channels): RGB in 0–255, then any channels to keep.
        random_values: (batch, 3), uniform in [0, 1), to use instead of the layer's own.
        training: If False, the samples are only cast.

    Returns:
        The float32 samples, with RGB clipped to 0–255.

    Example:
        >>> tuple(RandomColorJitter(0.2)(np.zeros((2, 64, 64, 3))).shape)
        (2, 64, 64, 3)
    """

    random_value_count = 3

    def __init__(self, jitter: float = 0.1, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.jitter = jitter

    def transform_samples(self, samples: Tensor, *columns: Tensor) -> Tensor:
        return _scale_colors(samples, *(1 + self.jitter * (2 * x - 1) for x in columns))


# The grid and the sampling are separate XLA clusters. Fused, they take four times as long on a CPU,
# since XLA computes the grid again for each channel.
@compile_on_tensorflow
def _compute_sampling_grid(
    columns: Sequence[Tensor],
    source_size: Size,
    size: Size,
    flip: bool,
    rotation: float,
    crop: tuple[float, float],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each output pixel's top left neighbor as a flat index, and its y and x fractions."""
    height, width = source_size
    center_y, offset_y = _select_window(height, size[0], crop, *columns[0:2])
    center_x, offset_x = _select_window(width, size[1], crop, *columns[2:4])
    offset_y = ops.transpose(offset_y, (0, 2, 1))
    if flip:
        offset_x = ops.where(columns[4] < 0.5, -offset_x, offset_x)
    angle = math.radians(rotation) * (2 * columns[5] - 1)
    y = _reflect(center_y + ops.sin(angle) * offset_x + ops.cos(angle) * offset_y, height)
    x = _reflect(center_x + ops.cos(angle) * offset_x - ops.sin(angle) * offset_y, width)
    top, left = ops.minimum(ops.floor(y), height - 2), ops.minimum(ops.floor(x), width - 2)
    first_rows = ops.arange(ops.shape(y)[0], dtype="int32")[:, None, None] * height
    indices = (first_rows + ops.cast(top, "int32")) * width + ops.cast(left, "int32")
    return indices, y - top, x - left


def _select_window(
    side: int,
    output_side: int,
    crop: tuple[float, float],
    random_length: Tensor,
    random_start: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the window's center on one axis, and each output pixel's offset from it.

    Windows lie on whole pixels, so that a plain crop copies pixels without interpolation.
    """
    length = ops.round(side * (crop[0] + (crop[1] - crop[0]) * random_length))
    slack = side - length
    start = ops.minimum(slack, 0) + ops.floor(random_start * (ops.abs(slack) + 1))
    indices = np.arange(output_side, dtype="float32") - (output_side - 1) / 2
    return start + (length - 1) / 2, ops.multiply(length / output_side, indices)


def _reflect(coordinates: Tensor, side: int) -> Tensor:
    """Fold `coordinates` into [0, side - 1], mirroring about the outer edges of the pixels."""
    periods = ops.floor((coordinates + 0.5 + side) * (0.5 / side))
    return ops.clip(ops.abs(coordinates + 0.5 - 2 * side * periods) - 0.5, 0, side - 1)


@compile_on_tensorflow
def _sample_bilinear(
    samples: Tensor, indices: Tensor, y_fraction: Tensor, x_fraction: Tensor
) -> Tensor:
    width, channel_count = samples.shape[2:]
    pixels = ops.reshape(samples, (-1, channel_count))
    # This changes no index, but lets XLA omit the bounds checks of all four gathers.
    indices = ops.clip(indices, 0, ops.shape(pixels)[0] - width - 2)
    a, b, c, d = (
        ops.cast(ops.take(pixels, indices + offset, axis=0), "float32")
        for offset in (0, 1, width, width + 1)
    )
    upper, lower = (p + (q - p) * x_fraction[..., None] for p, q in ((a, b), (c, d)))
    return upper + (lower - upper) * y_fraction[..., None]


@compile_on_tensorflow
def _scale_colors(
    samples: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor
) -> Tensor:
    samples = ops.cast(samples, "float32")
    gain, saturation = (brightness * contrast)[..., None], saturation[..., None]
    mean = _compute_luma(ops.mean(samples[:, ::8, ::8], axis=(1, 2), keepdims=True))
    offset = gain * (1 - saturation) * _compute_luma(samples)
    offset += (brightness[..., None] - gain) * mean
    rgb = ops.clip(gain * saturation * samples[..., :3] + offset, 0, 255)
    return ops.concatenate([rgb, samples[..., 3:]], axis=-1)


def _compute_luma(samples: Tensor) -> Tensor:
    return sum(weight * samples[..., i : i + 1] for i, weight in enumerate(LUMA.tolist()))
