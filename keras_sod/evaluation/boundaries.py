"""The metrics that depend on pixel positions: weighted F-measure and boundary IoU."""

import cv2
import numpy as np

from keras_sod.utils.image_io import UInt8Array

BOUNDARY_WIDTH_FRACTION = 0.005  # of the diagonal
_EPSILON = np.spacing(1)
_RADIUS = 3
_GAUSSIAN = cv2.getGaussianKernel(2 * _RADIUS + 1, 5)
# Candidate offsets to the nearest object pixel, from a pixel within the blur radius of the object.
# They are sorted by distance, with ties in the order of SciPy's distance transform.
_OFFSETS = np.array(
    sorted(
        (y * y + x * x, x, y)
        for y in range(-4, 5)
        for x in range(-4, 5)
        if 0 < y * y + x * x <= 2 * _RADIUS**2
    )
)[:, :0:-1]


def compute_weighted_f_measure(
    saliency: UInt8Array, values: np.ndarray, target: np.ndarray
) -> float:
    """Margolin et al. 2014, with β = 1. `values` maps each 8-bit level to 0–1."""
    labels = target.view(np.uint8)
    object_count = cv2.countNonZero(labels)
    if not object_count:
        return 0.0
    true_positives = object_count - _compute_weighted_false_negatives(saliency, 1 - values, labels)
    recall = true_positives / object_count
    precision = true_positives / (
        true_positives + _compute_weighted_false_positives(saliency, values, labels) + _EPSILON
    )
    return 2 * recall * precision / (recall + precision + _EPSILON)


def _compute_weighted_false_negatives(
    saliency: UInt8Array, errors: np.ndarray, labels: UInt8Array
) -> float:
    """Sum min(error, Gaussian-blurred error) over the object's pixels."""
    window = _find_bounding_window(labels, _RADIUS)
    levels, labels = saliency[window].copy(), labels[window]
    # Outside the object, a pixel takes the error of the nearest one inside.
    outer_band = cv2.dilate(labels, np.ones((2 * _RADIUS + 1,) * 2, np.uint8)) > labels
    rows, columns = np.divmod(np.flatnonzero(outer_band), outer_band.shape[1])
    padded = cv2.copyMakeBorder(labels, 4, 4, 4, 4, cv2.BORDER_CONSTANT, value=0)
    stride = padded.shape[1]
    candidates = ((rows + 4) * stride + columns + 4)[:, None] + _OFFSETS @ (stride, 1)
    row_offsets, column_offsets = _OFFSETS[padded.take(candidates).argmax(axis=1)].T
    levels[rows, columns] = levels[rows + row_offsets, columns + column_offsets]
    error = cv2.LUT(levels, errors)
    blurred = cv2.sepFilter2D(error, -1, _GAUSSIAN, _GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    return cv2.mean(cv2.min(error, blurred), labels)[0] * cv2.countNonZero(labels)


def _compute_weighted_false_positives(
    saliency: UInt8Array, values: np.ndarray, labels: UInt8Array
) -> float:
    """Sum the background's errors, with weights that rise from 1 to 2 away from the object."""
    distance = cv2.distanceTransform(1 - labels, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    weights = (2 - np.exp2(distance * np.float32(-1 / 5))) * (1 - labels)
    return cv2.sumElems(cv2.LUT(saliency, values.astype(np.float32)) * weights)[0]


def compute_boundary_iou(predicted: np.ndarray, target: np.ndarray) -> float:
    """Cheng et al. 2021: the IoU of the bands just inside the two contours; 1 if both are empty."""
    width = max(round(BOUNDARY_WIDTH_FRACTION * float(np.hypot(*target.shape))), 1)
    kernel = np.ones((2 * width + 1,) * 2, np.uint8)
    predicted_band, target_band = (
        mask > cv2.erode(mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)
        for mask in (predicted.view(np.uint8), target.view(np.uint8))
    )
    union = np.count_nonzero(predicted_band | target_band)
    return np.count_nonzero(predicted_band & target_band) / union if union else 1.0


def _find_bounding_window(labels: UInt8Array, margin: int) -> tuple[slice, slice]:
    x, y, width, height = cv2.boundingRect(labels)
    return np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
