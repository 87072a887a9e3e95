"""Motion-adaptive temporal filtering, which reduces mask flicker without ghosting."""

import cv2
import numpy as np

from keras_sod.utils.image_io import UInt8Array

_MAX_PREVIOUS_WEIGHT = 0.8  # the weight of the previous mask where there is no motion
_MOTION_SCALE = 6.0  # the change in 8-bit levels at which that weight falls by a factor of e


class TemporalMaskFilter:
    """An exponential moving average of masks, whose weight decays with local motion."""

    def __init__(self) -> None:
        self._previous: tuple[UInt8Array, np.ndarray] | None = None

    def __call__(self, pixels: UInt8Array, saliency: np.ndarray) -> np.ndarray:
        blurred = np.asarray(cv2.blur(pixels, (3, 3)), np.uint8)  # suppresses sensor noise
        if self._previous is not None:
            previous_pixels, previous_saliency = self._previous
            red, green, blue = cv2.split(cv2.absdiff(blurred, previous_pixels))
            motion = cv2.dilate(cv2.max(cv2.max(red, green), blue), np.ones((5, 5)))
            previous_weight = _MAX_PREVIOUS_WEIGHT * np.exp(
                -np.square(motion / np.float32(_MOTION_SCALE))
            )
            saliency = saliency + previous_weight * (previous_saliency - saliency)
        self._previous = blurred, saliency
        return saliency
