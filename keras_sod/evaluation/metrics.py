"""The standard metrics for one saliency map, with the conventions of PySODMetrics.

A map has 256 levels and the ground truth has 2, so every metric except the weighted F-measure and
boundary IoU is computed from one joint histogram.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from keras_sod.evaluation.boundaries import compute_boundary_iou, compute_weighted_f_measure
from keras_sod.utils.image_io import UInt8Array

BETA_SQUARED = 0.3
_EPSILON = np.spacing(1)
Window = tuple[slice, slice]


@dataclass(frozen=True)
class ImageScores:
    """Curves have a value for each threshold, from 255 down to 0."""

    object_fraction: float
    mae: float
    s_measure: float
    weighted_f: float
    adaptive_f: float
    adaptive_e: float
    boundary_iou: float
    precision: np.ndarray
    recall: np.ndarray
    f_curve: np.ndarray
    e_curve: np.ndarray


def binarize_mask(mask: UInt8Array) -> np.ndarray:
    return mask > 128


def score_image(saliency: UInt8Array, mask: UInt8Array) -> ImageScores:
    """Score an 8-bit map against an 8-bit mask of the same size."""
    target = binarize_mask(mask)
    labels = target.view(np.uint8)
    quadrants = [
        (window, _compute_joint_histogram(labels[window], saliency[window]))
        for window in _split_quadrants(labels)
    ]
    counts = np.sum([window_counts for _, window_counts in quadrants], axis=0)
    values = _normalize_levels(counts)
    pixel_count, (background_count, object_count) = target.size, counts.sum(axis=1)

    # The last column is for the adaptive threshold, twice the map's mean.
    adaptive_threshold = min(2 * (counts.sum(axis=0) @ values) / pixel_count, 1)
    bins = (values * 255).astype(np.uint8)
    false_positives, true_positives = (
        np.append(
            np.bincount(bins, row, 256)[::-1].cumsum(), row[values >= adaptive_threshold].sum()
        )
        for row in counts
    )
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    recall = true_positives / max(object_count, 1)
    f_scores = (1 + BETA_SQUARED) * precision * recall
    f_scores /= np.where(f_scores > 0, BETA_SQUARED * precision + recall, 1)
    e_scores = _compute_e_measure(true_positives, false_positives, object_count, background_count)
    return ImageScores(
        object_fraction=object_count / pixel_count,
        mae=(counts[0] @ values + counts[1] @ (1 - values)) / pixel_count,
        s_measure=_compute_s_measure(quadrants, counts, values, saliency),
        weighted_f=compute_weighted_f_measure(saliency, values, target),
        adaptive_f=f_scores[-1],
        adaptive_e=e_scores[-1],
        boundary_iou=compute_boundary_iou(
            saliency >= np.searchsorted(values, 0.5, "right"), target
        ),
        precision=precision[:-1],
        recall=recall[:-1],
        f_curve=f_scores[:-1],
        e_curve=e_scores[:-1],
    )


def _split_quadrants(labels: UInt8Array) -> list[Window]:
    """Return the four windows that meet at the object's centroid."""
    profiles = (cv2.reduce(labels, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for axis in (1, 0))
    row, column = (
        round(float(sums.ravel() @ np.arange(sums.size) / max(sums.sum(), 1))) + 1
        for sums in profiles
    )
    return [(r, c) for r in np.s_[:row, row:] for c in np.s_[:column, column:]]


def _compute_joint_histogram(labels: UInt8Array, saliency: UInt8Array) -> np.ndarray:
    """Return the pixel counts by label and level, of shape (2, 256)."""
    counts = np.zeros((2, 256))
    # In strips, as OpenCV's float32 counts are exact only up to 2**24.
    strip_height = 2**24 // max(labels.shape[1], 1)
    for top in range(0, len(labels) if labels.size else 0, strip_height):
        strip = [labels[top : top + strip_height], saliency[top : top + strip_height]]
        counts += cv2.calcHist(strip, [0, 1], None, [2, 256], [0, 2, 0, 256])
    return counts


def _normalize_levels(counts: np.ndarray) -> np.ndarray:
    """Return each level's value after min-max normalization, which skips a constant map."""
    values = np.arange(256) / 255
    minimum, maximum = values[np.flatnonzero(counts.sum(axis=0))[[0, -1]]]
    return values if minimum == maximum else ((values - minimum) / (maximum - minimum)).clip(0, 1)


def _compute_e_measure(
    true_positives: np.ndarray,
    false_positives: np.ndarray,
    object_count: float,
    background_count: float,
) -> np.ndarray:
    """Fan et al. 2018, for each threshold."""
    pixel_count = object_count + background_count
    if not object_count or not background_count:
        return (true_positives + background_count - false_positives) / (pixel_count - 1 + _EPSILON)
    predicted_fraction, object_fraction = (
        (true_positives + false_positives) / pixel_count,
        object_count / pixel_count,
    )
    confusion_counts = {
        (1, 1): true_positives,
        (1, 0): false_positives,
        (0, 1): object_count - true_positives,
        (0, 0): background_count - false_positives,
    }
    enhanced = np.zeros_like(true_positives)
    for (predicted, expected), count in confusion_counts.items():
        a, b = predicted - predicted_fraction, expected - object_fraction
        enhanced += count * (2 * a * b / (a * a + b * b + _EPSILON) + 1) ** 2 / 4
    return enhanced / (pixel_count - 1 + _EPSILON)


def _compute_s_measure(
    quadrants: list[tuple[Window, np.ndarray]],
    counts: np.ndarray,
    values: np.ndarray,
    saliency: UInt8Array,
) -> float:
    """Fan et al. 2017, with α = .5."""
    background, foreground = counts
    object_fraction = foreground.sum() / counts.sum()
    if object_fraction in (0, 1):
        mean = counts.sum(axis=0) @ values / counts.sum()
        return mean if object_fraction else 1 - mean
    object_score = object_fraction * _compute_object_similarity(foreground, values)
    object_score += (1 - object_fraction) * _compute_object_similarity(background, 1 - values)
    region_score = 0.0
    for window, window_counts in quadrants:
        if np.count_nonzero(window_counts) > 1:
            region_score += window_counts.sum() * _compute_region_similarity(window_counts, values)
        elif window_counts.any():
            # PySODMetrics scores a constant quadrant 1 only if its mean has no rounding error.
            value = values[saliency[window][0, 0]]
            is_exact = value in (0, 1) or values[saliency][window].mean() == value
            region_score += window_counts.sum() * is_exact
    return max(0.0, (object_score + region_score / counts.sum()) / 2)


def _compute_object_similarity(counts: np.ndarray, values: np.ndarray) -> float:
    mean = counts @ values / counts.sum()
    deviation = np.sqrt(counts @ (values - mean) ** 2 / max(counts.sum() - 1, 1))
    return 2 * mean / (mean**2 + 1 + deviation + _EPSILON)


def _compute_region_similarity(counts: np.ndarray, values: np.ndarray) -> float:
    fractions = counts / counts.sum()
    mean_x, mean_y = fractions.sum(axis=0) @ values, counts[1].sum() / counts.sum()
    x, y = values - mean_x, np.array([0, 1]) - mean_y
    degrees_of_freedom = max(counts.sum() - 1, 1)
    variances = (counts.sum(axis=0) @ x**2 + counts.sum(axis=1) @ y**2) / degrees_of_freedom
    numerator = 4 * mean_x * mean_y * (y @ counts @ x) / degrees_of_freedom
    denominator = (mean_x**2 + mean_y**2) * variances
    return numerator / (denominator + _EPSILON) if numerator else float(denominator == 0)
