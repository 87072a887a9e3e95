"""Keras metrics for saliency maps, for `Model.compile`.

Each metric scores every image separately and averages the scores, so its result does not depend
on how the images are split into batches or replicas. `y_true` is in 0–1. Both inputs have the
shape (batch, height, width, 1) or (batch, height, width). An optional `sample_weight` has one
value per image, and 0 excludes an image, such as padding.

Keras infers no direction for these metrics, so pass `mode` to a callback that monitors one.
`MaxFMeasure`, `EMeasure` and `SMeasure` take at most 8,192 images in a batch.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

__all__ = ["EMeasure", "IoU", "MaxFMeasure", "MeanAbsoluteError", "SMeasure"]

Tensor = Any
_PIXEL_AXES = (1, 2)
_LEVEL_COUNT = 256
_LEVEL_VALUES = np.arange(_LEVEL_COUNT, dtype=np.float32) / 255
_LABEL_VALUES = np.array([[0], [1]], np.float32)
_BETA_SQUARED = 0.3
_EPSILON = 2.0**-52  # the value in `evaluate`; it affects the S-measure of objects of a few pixels


class _PerImageMetric(keras.metrics.Metric):
    """The weighted mean of a per-image score, in float32 under any dtype policy."""

    default_name: str
    score_shape: tuple[int, ...] = ()

    def __init__(self, from_logits: bool = False, name: str | None = None) -> None:
        super().__init__(dtype="float32", name=name or self.default_name)
        self.from_logits = from_logits
        self.score_sum = self.add_variable(self.score_shape, "zeros", "float32", name="score_sum")
        self.weight_sum = self.add_variable((), "zeros", "float32", name="weight_sum")

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        """Map two (batch, height, width) tensors to scores of shape (batch, *score_shape)."""
        raise NotImplementedError

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        targets, predictions = (
            _convert_to_maps(y_true, "y_true"),
            _convert_to_maps(y_pred, "y_pred"),
        )
        probabilities = ops.sigmoid(predictions) if self.from_logits else predictions
        scores = self.compute_scores(targets, probabilities)
        weights = ops.ones(ops.shape(scores)[:1], "float32")
        if sample_weight is not None:
            weights = weights * ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        self.weight_sum.assign_add(ops.sum(weights))
        weights = weights[:, None] if self.score_shape else weights
        # The score of a padding image may be NaN, which a product with 0 would keep.
        self.score_sum.assign_add(ops.sum(weights * ops.where(weights > 0, scores, 0), axis=0))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.score_sum, self.weight_sum)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "from_logits": self.from_logits}


@keras.saving.register_keras_serializable("keras_sod")
class MeanAbsoluteError(_PerImageMetric):
    """The mean of |y_true − y_pred| in each image, averaged over images. Lower is better.

    Unlike `keras_sod.evaluate`, it neither binarizes the mask nor min-max normalizes the map.

    Args:
        from_logits: Whether `y_pred` holds logits instead of probabilities.
        name: The key in logs. Default: "mae".

    Example:
        >>> metric = keras_sod.metrics.MeanAbsoluteError()
        >>> float(metric([[[0.0, 1.0]]], [[[0.25, 0.5]]]))
        0.375
    """

    default_name = "mae"

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        return ops.mean(ops.abs(targets - probabilities), axis=_PIXEL_AXES)


@keras.saving.register_keras_serializable("keras_sod")
class IoU(_PerImageMetric):
    """The intersection over union of the pixels above .5, averaged over images.

    An image scores 1 if both its mask and its prediction are empty.

    Args:
        from_logits: Whether `y_pred` holds logits instead of probabilities.
        name: The key in logs. Default: "iou".

    Example:
        >>> metric = keras_sod.metrics.IoU()
        >>> float(metric([[[0.0, 1.0, 1.0]]], [[[0.1, 0.9, 0.4]]]))
        0.5
    """

    default_name = "iou"

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        expected, predicted = (ops.cast(x > 0.5, "float32") for x in (targets, probabilities))
        intersection = ops.sum(expected * predicted, axis=_PIXEL_AXES)
        union = ops.sum(ops.maximum(expected, predicted), axis=_PIXEL_AXES)
        return ops.where(union > 0, ops.divide_no_nan(intersection, union), 1)


@keras.saving.register_keras_serializable("keras_sod")
class MaxFMeasure(_PerImageMetric):
    """The maximum over 256 thresholds of the F-measure (β² = .3) averaged over images.

    As in `keras_sod.evaluate`, both maps are rounded to 8 bits, the foreground is the mask above
    128, and an image with an empty mask scores 0. Unlike there, the prediction is not min-max
    normalized, and is scored at the size of the tensors instead of the image file's.

    Args:
        from_logits: Whether `y_pred` holds logits instead of probabilities.
        name: The key in logs. Default: "max_f_measure".

    Example:
        >>> metric = keras_sod.metrics.MaxFMeasure()
        >>> round(float(metric([[[0.0, 1.0, 1.0]]], [[[0.5, 0.9, 0.4]]])), 4)
        0.8125
    """

    default_name = "max_f_measure"
    score_shape = (_LEVEL_COUNT,)

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        positives = _count_positives(targets, probabilities)
        true_positives, foreground_count = positives[:, 1], positives[:, 1, -1:]
        denominator = _BETA_SQUARED * foreground_count + ops.sum(positives, axis=1)
        return ops.divide_no_nan((1 + _BETA_SQUARED) * true_positives, denominator)

    def result(self) -> Tensor:
        return ops.max(super().result())


@keras.saving.register_keras_serializable("keras_sod")
class EMeasure(_PerImageMetric):
    """The enhanced-alignment measure (Fan et al. 2018), averaged over 256 thresholds and images.

    This is `mean_e` of `keras_sod.evaluate`, with the differences that `MaxFMeasure` lists.

    Args:
        from_logits: Whether `y_pred` holds logits instead of probabilities.
        name: The key in logs. Default: "e_measure".

    Example:
        >>> masks = np.tri(64)[None]
        >>> round(float(keras_sod.metrics.EMeasure()(masks, masks)), 2)
        1.0
    """

    default_name = "e_measure"

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        positives = _count_positives(targets, probabilities)
        label_counts = positives[:, :, -1:]
        negatives = label_counts - positives
        pixel_count = ops.sum(label_counts, axis=1, keepdims=True)
        centered_labels = ops.subtract(_LABEL_VALUES, label_counts[:, 1:] / pixel_count)
        predicted_fraction = ops.sum(positives, axis=1, keepdims=True) / pixel_count
        has_both_labels = label_counts[:, :1] * label_counts[:, 1:] > 0
        total = 0
        for prediction, counts in enumerate((negatives, positives)):
            centered = prediction - predicted_fraction
            norm = centered**2 + centered_labels**2 + _EPSILON
            alignment = (2 * centered * centered_labels / norm + 1) ** 2 / 4
            is_correct = ops.cast(prediction == _LABEL_VALUES, "float32")
            total += counts * ops.where(has_both_labels, alignment, is_correct)
        return ops.mean(ops.sum(total / ops.maximum(pixel_count - 1, 1), axis=1), axis=1)


@keras.saving.register_keras_serializable("keras_sod")
class SMeasure(_PerImageMetric):
    """The structure measure (Fan et al. 2017) with α = .5, averaged over images.

    As in `keras_sod.evaluate`, both maps are rounded to 8 bits and the foreground is the mask
    above 128. Unlike there, the prediction is not min-max normalized, and is scored at the size of
    the tensors. A quadrant in which both maps are constant always scores 1; `evaluate` follows
    PySODMetrics, which gives it 0 if its float64 mean has a rounding error.

    Args:
        from_logits: Whether `y_pred` holds logits instead of probabilities.
        name: The key in logs. Default: "s_measure".

    Example:
        >>> masks = np.tri(64)[None]
        >>> round(float(keras_sod.metrics.SMeasure()(masks, masks)), 4)
        1.0
    """

    default_name = "s_measure"

    def compute_scores(self, targets: Tensor, probabilities: Tensor) -> Tensor:
        labels = _binarize_masks(targets)
        is_below, is_right = (_split_at_centroid(ops.sum(labels, axis=axis)) for axis in (2, 1))
        quadrants = 2 * is_below[:, :, None] + is_right[:, None, :]
        quadrant_counts = _count_levels(probabilities, 2 * quadrants + labels, group_count=8)
        quadrant_counts = ops.reshape(quadrant_counts, (-1, 4, 2, _LEVEL_COUNT))
        counts = ops.sum(quadrant_counts, axis=1)
        label_counts = ops.sum(counts, axis=2)
        pixel_count = ops.sum(label_counts, axis=1)

        # A level's agreement with a label: 1 − value for background, and value for foreground.
        agreement = 1 - abs(_LEVEL_VALUES - _LABEL_VALUES)
        object_score = ops.sum(label_counts * _compute_object_similarity(counts, agreement), axis=1)
        areas = ops.sum(quadrant_counts, axis=(2, 3))
        region_score = ops.sum(areas * _compute_region_similarity(quadrant_counts), axis=1)
        return ops.where(
            label_counts[:, 0] * label_counts[:, 1] > 0,
            ops.maximum((object_score + region_score) / (2 * pixel_count), 0),
            ops.sum(counts * agreement, axis=(1, 2)) / pixel_count,
        )


def _convert_to_maps(values: Tensor, name: str) -> Tensor:
    """Convert `values` to a float32 tensor of shape (batch, height, width)."""
    maps = ops.cast(values, "float32")
    if len(maps.shape) == 4 and maps.shape[-1] in (1, None):
        return maps[..., 0]
    if len(maps.shape) != 3:
        raise ValueError(
            f"`{name}` must have the shape (batch, height, width, 1) or (batch, height, width); "
            f"got {tuple(maps.shape)}."
        )
    return maps


def _quantize_maps(maps: Tensor) -> Tensor:
    """Round to levels in 0–255. NaN becomes 0, so that every level is a valid bin index."""
    return ops.round(ops.where(maps > 0, ops.minimum(maps, 1), 0) * 255)


def _binarize_masks(masks: Tensor) -> Tensor:
    return ops.cast(_quantize_maps(masks) > 128, "float32")


def _count_levels(probabilities: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Count each image's pixels by group index and 8-bit level, as (batch, group_count, 256).

    Bin indices are float32 until the last step, because TensorFlow runs int32 arithmetic on the
    host. They are exact below 2**24, which allows 8,192 images in a batch.
    """
    batch_size = ops.shape(probabilities)[0]
    histograms = ops.arange(batch_size, dtype="float32")[:, None, None] * group_count + groups
    bins = ops.reshape(histograms * _LEVEL_COUNT + _quantize_maps(probabilities), (-1,))
    bin_count = batch_size * group_count * _LEVEL_COUNT
    counts = ops.segment_sum(ops.ones_like(bins), ops.cast(bins, "int32"), bin_count)
    return ops.reshape(counts, (-1, group_count, _LEVEL_COUNT))


def _count_positives(targets: Tensor, probabilities: Tensor) -> Tensor:
    """Count the pixels at or above each threshold from 255 to 0, by label, as (batch, 2, 256)."""
    counts = _count_levels(probabilities, _binarize_masks(targets), group_count=2)
    return ops.cumsum(ops.flip(counts, axis=2), axis=2)


def _split_at_centroid(profiles: Tensor) -> Tensor:
    """Return 1 for the indices after the rounded centroid of each row of `profiles`, else 0."""
    indices = ops.arange(ops.shape(profiles)[1], dtype="float32")
    total = ops.maximum(ops.sum(profiles, axis=1, keepdims=True), 1)
    centroid = ops.sum(profiles * indices, axis=1, keepdims=True) / total
    # A symmetric object's centroid is often a tie, which `evaluate` rounds to the even index.
    # The inner rounding removes the float32 error that would break the tie.
    return ops.cast(indices > ops.round(ops.round(centroid * 1024) / 1024), "float32")


def _compute_object_similarity(counts: Tensor, values: np.ndarray) -> Tensor:
    """Compute 2 mean / (mean² + 1 + std) of `values` from histograms on the last axis."""
    total = ops.sum(counts, axis=-1)
    mean = ops.sum(counts * values, axis=-1) / ops.maximum(total, 1)
    squared_error = ops.sum(counts * ops.square(ops.subtract(values, mean[..., None])), axis=-1)
    return 2 * mean / (mean**2 + 1 + ops.sqrt(squared_error / ops.maximum(total - 1, 1)))


def _compute_region_similarity(counts: Tensor) -> Tensor:
    """Compute the SSIM of prediction and mask from joint histograms of shape (..., 2, 256)."""

    def sum_pixels(values: Tensor) -> Tensor:
        return ops.sum(counts * values, axis=(-2, -1), keepdims=True)

    total = sum_pixels(1)
    mean_x, mean_y = (sum_pixels(x) / ops.maximum(total, 1) for x in (_LEVEL_VALUES, _LABEL_VALUES))
    x, y = ops.subtract(_LEVEL_VALUES, mean_x), ops.subtract(_LABEL_VALUES, mean_y)
    degrees_of_freedom = ops.maximum(total - 1, 1)
    numerator = 4 * mean_x * mean_y * sum_pixels(x * y) / degrees_of_freedom
    denominator = (mean_x**2 + mean_y**2) * sum_pixels(x**2 + y**2) / degrees_of_freedom
    is_constant = ops.max(counts, axis=(-2, -1), keepdims=True, initial=0) == total
    return ops.where(is_constant, 1, numerator / (denominator + _EPSILON))[..., 0, 0]
