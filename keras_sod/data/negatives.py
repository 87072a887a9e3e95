"""Synthetic samples with no object, which data sets such as DUTS lack."""

import cv2
import numpy as np

from keras_sod.utils.image_io import UInt8Array

_WINDOW_FRACTIONS = (0.15, 0.45)  # of each side; a larger window may contain another object
_MAX_ATTEMPTS = 10


def generate_negative_sample(sample: UInt8Array, rng: np.random.Generator) -> UInt8Array:
    """Return a crop of the background of `sample`, or a flat or gradient fill; its mask is 0."""
    height, width = sample.shape[:2]
    size = np.array([height, width])
    for _ in range(_MAX_ATTEMPTS if rng.random() < 0.6 else 0):
        window = np.ceil(size * rng.uniform(*_WINDOW_FRACTIONS, 2)).astype(int)
        top, left = rng.integers(0, size - window + 1)
        crop = sample[top : top + window[0], left : left + window[1]]
        if not crop[..., 3].any():
            return np.asarray(cv2.resize(crop, (width, height), interpolation=cv2.INTER_CUBIC))
    return np.dstack([_generate_fill(height, width, rng), np.zeros(size, np.uint8)])


def _generate_fill(height: int, width: int, rng: np.random.Generator) -> UInt8Array:
    corners = rng.uniform(-40, 295) + rng.normal(
        0, rng.choice([0, 20, 70]), (*rng.integers(1, 3, 2), 3)
    )
    colors = cv2.resize(corners, (width, height))
    noise = rng.normal(0, rng.choice([0, 2, 8]), (height, width, 1))
    return (colors + noise).clip(0, 255).astype(np.uint8)
