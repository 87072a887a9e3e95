"""Detection of logos and cutouts, whose alpha channel is a better mask than the prediction."""

import numpy as np

from keras_sod.utils.image_io import DecodedImage, resize

# Above the 0.215 that a circle inscribed in the frame, such as an avatar, leaves transparent.
MIN_TRANSPARENT_FRACTION = 0.3
# A graphic leaves half of the frame transparent, and a few gray levels cover the rest.
MAX_GRAPHIC_AREA, GRAPHIC_LEVEL_COUNT, MIN_GRAPHIC_COVERAGE = 0.5, 8, 0.95
# Between these salient fractions of the visible pixels, the model selected only a part of them.
PARTIAL_FRACTIONS = (0.001, 0.9)


def is_isolated_subject(image: DecodedImage, saliency: np.ndarray) -> bool:
    """Whether `image` is largely transparent, and the rest is a graphic or has uniform saliency."""
    if image.alpha is None:
        return False
    counts = np.sort(image.visible_level_counts)
    visible_area = counts.sum() / (image.alpha.width * image.alpha.height)
    if visible_area > 1 - MIN_TRANSPARENT_FRACTION:
        return False
    is_graphic = counts[-GRAPHIC_LEVEL_COUNT:].sum() >= MIN_GRAPHIC_COVERAGE * counts.sum()
    is_graphic &= visible_area <= MAX_GRAPHIC_AREA
    is_subject = saliency[resize(image.alpha, saliency.shape) > 127] > 0.5
    minimum, maximum = (fraction * is_subject.size for fraction in PARTIAL_FRACTIONS)
    return bool(is_graphic or not minimum < is_subject.sum() < maximum)
