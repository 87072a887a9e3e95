"""Crop windows for `mode=crop`. Boxes are (left, top, right, bottom)."""

import math

import cv2
import numpy as np

from keras_sod.errors import InputError
from keras_sod.utils.image_io import Size, UInt8Array


def find_subject_box(mask: UInt8Array) -> np.ndarray | None:
    left, top, width, height = cv2.boundingRect((mask > 127).view(np.uint8))
    return np.array([left, top, left + width, top + height]) if width else None


def merge_boxes(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return the smallest box that contains both boxes."""
    if first is None or second is None:
        return second if first is None else first
    return np.concatenate([np.minimum(first, second)[:2], np.maximum(first, second)[2:]])


def parse_aspect(aspect: str | float | None) -> float | None:
    if aspect is None:
        return None
    try:
        width, _, height = str(aspect).partition(":")
        ratio = float(width) / float(height or 1)
    except (ValueError, ZeroDivisionError):
        ratio = math.nan
    if not 0 < ratio < math.inf:
        raise InputError(f"`aspect` must be a ratio such as 16:9 or 1.5; got {aspect!r}.")
    return ratio


def compute_window(
    box: np.ndarray | None, size: Size, margin: float, aspect: float | None
) -> tuple[int, int, int, int]:
    """Return the smallest window around `box` with `margin` and `aspect`, limited to the image.

    If `box` is None, the whole image is the subject.
    """
    image_extent = np.array(size[::-1])
    start, end = (np.zeros(2), image_extent) if box is None else (box[:2], box[2:])
    window_extent = np.minimum((end - start) * (1 + 2 * margin), image_extent)
    if aspect:
        aspect_extent = np.array([aspect, 1])
        window_extent = aspect_extent * min(
            max(window_extent / aspect_extent), *(image_extent / aspect_extent)
        )
    window_extent = np.maximum(window_extent.round(), 1)
    origin = ((start + end - window_extent) // 2).clip(0, image_extent - window_extent)
    left, top, right, bottom = map(int, (*origin, *(origin + window_extent)))
    return left, top, right, bottom
