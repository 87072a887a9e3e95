"""Handling of transparent images in TensorFlow operations only.

Tests compare these functions with `DecodedImage` and with `inference/isolation.py`.
"""

import tensorflow as tf

from keras_sod.inference import isolation
from keras_sod.utils.image_io import BACKDROP_PENALTIES, LUMA, MIN_BACKDROP_CONTRAST


def compute_luma_histogram(rgba: tf.Tensor) -> tf.Tensor:
    """Return the luma histogram of the pixels that are not fully transparent."""
    luma = tf.round(tf.reduce_sum(tf.cast(rgba[..., :3], tf.float32) * LUMA, -1))
    counts = tf.histogram_fixed_width(luma[rgba[..., 3] > 0], [0.0, 256.0], 256)
    return tf.cast(counts, tf.float32)


def flatten_alpha(rgba: tf.Tensor, histogram: tf.Tensor) -> tf.Tensor:
    """Composite `rgba` over the gray level that contrasts with the most visible pixels."""
    levels = tf.constant(list(BACKDROP_PENALTIES), tf.float32)
    has_low_contrast = abs(tf.range(256.0) - levels[:, None]) < MIN_BACKDROP_CONTRAST
    weights = tf.cast(has_low_contrast, tf.float32) + [[x] for x in BACKDROP_PENALTIES.values()]
    backdrop = tf.gather(levels, tf.argmin(tf.reduce_sum(weights * histogram, -1)))
    colors, alpha = tf.split(tf.cast(rgba, tf.float32), [3, 1], -1)
    return tf.cast(tf.round(backdrop + (colors - backdrop) * alpha / 255), tf.uint8)


def is_isolated_subject(alpha: tf.Tensor, histogram: tf.Tensor, saliency: tf.Tensor) -> tf.Tensor:
    visible_count = tf.reduce_sum(histogram)
    visible_area = visible_count / tf.cast(tf.size(alpha), tf.float32)
    is_transparent = visible_area <= 1 - isolation.MIN_TRANSPARENT_FRACTION
    dominant_count = tf.reduce_sum(tf.math.top_k(histogram, isolation.GRAPHIC_LEVEL_COUNT)[0])
    is_graphic = dominant_count >= isolation.MIN_GRAPHIC_COVERAGE * visible_count
    is_graphic &= visible_area <= isolation.MAX_GRAPHIC_AREA
    is_visible = tf.image.resize(alpha, saliency.shape[:2], antialias=True) > 127.5
    fraction = tf.reduce_mean(tf.cast(saliency[is_visible] > 0.5, tf.float32))
    minimum, maximum = isolation.PARTIAL_FRACTIONS
    return is_transparent & (is_graphic | ~((minimum < fraction) & (fraction < maximum)))
