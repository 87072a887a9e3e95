"""Upsampling of a saliency map to an 8-bit mask at the image's resolution."""

import cv2
import numpy as np

from keras_sod.utils.image_io import DecodedImage, Size, UInt8Array, resize

_WINDOW_SIZE = (3, 3)  # in model pixels
_GUIDED_FILTER_EPSILON = 65.0  # a window with less gray-level variance counts as flat
_MAX_DEVIATION_RATIO = 3  # of the distance from 0 or from 1, relative to the bilinear mask
_CONTRAST_GAIN = 1.3  # compensates for the edge steepness lost in the filter's two box blurs


def upsample_bilinear(saliency: np.ndarray, size: Size) -> UInt8Array:
    levels = np.asarray(cv2.convertScaleAbs(saliency, alpha=255), np.uint8)
    if size[0] < len(levels) or size[1] < levels.shape[1]:
        return resize(levels, size)
    return np.asarray(cv2.resize(levels, size[::-1]), np.uint8)  # equivalent, and 10x faster


def upsample_guided(saliency: np.ndarray, pixels: UInt8Array, image: DecodedImage) -> UInt8Array:
    """Apply the fast guided filter (He and Sun 2015): the mask is locally linear in gray level."""

    def apply_box_filter(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, _WINDOW_SIZE)

    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    levels = 255 * ((saliency - 0.5) * _CONTRAST_GAIN + 0.5)
    mean_gray, mean_level = apply_box_filter(gray), apply_box_filter(levels)
    variance = apply_box_filter(gray * gray) - mean_gray * mean_gray
    slope = (apply_box_filter(gray * levels) - mean_gray * mean_level) / (
        variance + _GUIDED_FILTER_EPSILON
    )
    coefficients = (slope, mean_level - slope * mean_gray)
    slope, offset = (cv2.resize(apply_box_filter(x), image.rgb.size) for x in coefficients)
    slope *= np.asarray(image.visible_rgb.convert("L"))
    guided = cv2.add(slope, offset, dtype=cv2.CV_8U)
    # Where the guide has no edge, the unclamped filter would blur the mask into a halo.
    bilinear = upsample_bilinear(saliency, image.size)
    lower_bound = 255 - cv2.convertScaleAbs(255 - bilinear, alpha=_MAX_DEVIATION_RATIO)
    upper_bound = cv2.convertScaleAbs(bilinear, alpha=_MAX_DEVIATION_RATIO)
    return np.asarray(cv2.max(cv2.min(guided, upper_bound), lower_bound), np.uint8)
