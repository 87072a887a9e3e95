"""Statistics of one mask file, from which the dataset's encoding is inferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from keras_sod.data.masks import (
    NOISE_LEVEL,
    Color,
    compute_channel_spread,
    get_sample_type,
    read_cutout_alpha,
    read_gray_levels,
)
from keras_sod.errors import InputError, raise_problems
from keras_sod.utils.image_io import UInt8Array, open_upright_image
from keras_sod.utils.parallel import map_images

_MIN_NOISY_WHITE = 250
_MAX_CLASS_COUNT = 64  # a mask with more levels is soft
MAX_LABEL_COUNT = 4  # antialiasing gives more levels than this
_MIN_PLATEAU_PIXELS = 4
_MIN_SOFT_PLATEAU_FRACTION = 0.05  # of the pixels outside the most frequent level
_MAX_BLEND_ERROR = 12  # levels; resampling overshoots, and rounds
_MAX_TINT_DISTANCE = 0.4
_MAX_NOISY_TINT_FRACTION = 0.02  # JPEG shifts the tint of some edge pixels


@dataclass(frozen=True)
class LevelStatistics:
    """The gray levels or palette indices of one file.

    Attributes:
        values: All levels if they are discrete; empty after antialiasing or lossy compression.
        plateaus: The levels that fill flat regions, as classes do and noise and soft edges do not.
    """

    sample_type: str
    peak: float
    values: tuple[float, ...]
    plateaus: tuple[float, ...]


@dataclass(frozen=True)
class MaskStatistics:
    """Either `is_cutout`, `colors` or `levels` describes the file.

    Attributes:
        colors: The distinct non-black colors, most frequent first. For a cutout, only if few.
        indices: For a palette, the statistics of its indices.
        has_arbitrary_palette: No color of its palette can be the background, as in viridis.
        raw_foreground_fractions: For 8-bit gray, `measure_foreground` of the raw levels.
    """

    path: Path
    is_cutout: bool = False
    colors: tuple[Color, ...] = ()
    levels: LevelStatistics | None = None
    indices: LevelStatistics | None = None
    has_arbitrary_palette: bool = False
    raw_foreground_fractions: tuple[float, float] | None = None


def measure_foreground(mask: UInt8Array) -> tuple[float, float]:
    """Return the foreground fraction of a decoded mask, and that of its border."""
    is_object = mask > 128
    border = np.concatenate([is_object[0], is_object[-1], is_object[:, 0], is_object[:, -1]])
    return np.count_nonzero(is_object) / mask.size, np.count_nonzero(border) / border.size


def measure_masks(paths: Sequence[Path]) -> list[MaskStatistics]:
    """Measure the readable files among `paths`; `Pair.read_sample` reports the others.

    Raises:
        InputError: A file has negative or non-finite values.
    """
    files, problems = map_images(_measure_mask, paths, "Inspecting masks")
    raise_problems("Fix or remove these masks, or select the object with `foreground`", problems)
    return [file for file in files if file]


def _measure_mask(path: Path) -> MaskStatistics | None:
    try:
        image = open_upright_image(path)
    except InputError:
        return None
    if read_cutout_alpha(image) is not None:
        color_counts = image.convert("RGBA").getcolors(_MAX_CLASS_COUNT) or []
        opaque_colors = tuple(rgba[:3] for _, rgba in color_counts if rgba[3] == 255)  # type: ignore[index]
        return MaskStatistics(path, is_cutout=True, colors=opaque_colors)
    is_lossy = image.format in ("JPEG", "MPO")
    colors, levels, indices = _find_colors(image, is_lossy), None, None
    if not colors:
        levels = _measure_levels(image, path, is_lossy, uses_palette_indices=False)
    if image.mode == "P":
        indices = _measure_levels(image, path, is_lossy, uses_palette_indices=True)
    is_arbitrary = indices is not None and _has_arbitrary_palette(image, int(indices.peak))
    raw_foreground_fractions = measure_foreground(np.asarray(image)) if image.mode == "L" else None
    return MaskStatistics(
        path, False, colors, levels, indices, is_arbitrary, raw_foreground_fractions
    )


def _measure_levels(
    image: Image.Image, path: Path, is_lossy: bool, uses_palette_indices: bool
) -> LevelStatistics:
    levels = read_gray_levels(image, uses_palette_indices)
    if levels.dtype == np.uint8:
        values, codes = np.arange(256), levels
    else:
        values, inverse = np.unique(levels, return_inverse=True)
        codes = inverse.reshape(levels.shape).astype(np.float32)
        if not (values[0] >= 0 and np.isfinite(values[-1])):
            raise InputError(f"{path} has values from {values[0]:g} to {values[-1]:g}.")
    counts, is_plateau = _find_plateaus(codes, len(values))
    is_present = counts > 0
    present_values = values[is_present]
    # Lossy compression, even of an earlier copy, leaves near-white levels that are not flat.
    has_noisy_white = (
        len(present_values) > 1
        and _MIN_NOISY_WHITE <= present_values[-2] < present_values[-1] <= 255
    )
    has_noisy_white &= not is_plateau[is_present][-2:].all()
    is_discrete = len(present_values) < _MAX_CLASS_COUNT and not (is_lossy or has_noisy_white)
    if not is_discrete:  # a gradient has small flat patches by chance
        is_plateau &= counts >= _MIN_SOFT_PLATEAU_FRACTION * (counts.sum() - counts.max())
    return LevelStatistics(
        get_sample_type(image),
        float(present_values[-1]),
        tuple(present_values.tolist()) if is_discrete else (),
        tuple(values[is_plateau].tolist()),
    )


def _find_plateaus(codes: np.ndarray, code_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each code's pixel count, and whether most of those pixels equal their neighbors."""
    kernel = np.ones((2, 2), np.uint8)
    is_flat = cv2.compare(cv2.erode(codes, kernel), cv2.dilate(codes, kernel), cv2.CMP_EQ)
    counts, flat_counts = (
        cv2.calcHist([codes], [0], selection, [code_count], [0, code_count]).ravel()
        for selection in (None, is_flat)
    )
    is_plateau = (2 * flat_counts > counts) & (flat_counts >= min(_MIN_PLATEAU_PIXELS, codes.size))
    return counts, is_plateau


def _has_arbitrary_palette(image: Image.Image, highest_index: int) -> bool:
    palette = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3))[: highest_index + 1]
    # One gray may be a full mask or an empty one; the other files determine which.
    if highest_index == 0:
        return bool(np.ptp(palette) > NOISE_LEVEL)
    brightness = palette.max(axis=-1)
    return bool(brightness.max() == 0 or brightness.min() > NOISE_LEVEL)


def _find_colors(image: Image.Image, is_lossy: bool) -> tuple[Color, ...]:
    """Return the class colors, or () for a gray image. Antialiasing against black adds none."""
    if not (channel_spread := compute_channel_spread(image)):
        return ()
    rgb = image.convert("RGB")
    is_discrete = not is_lossy and rgb.getcolors(_MAX_CLASS_COUNT) is not None
    pixels = np.asarray(rgb)
    is_dark = pixels.max() <= NOISE_LEVEL  # such as class ids in one channel
    if not (channel_spread > NOISE_LEVEL or (is_dark and is_discrete)):
        return ()
    if is_discrete:
        return _find_discrete_colors(pixels, noise_level=0 if is_dark else NOISE_LEVEL)
    brightness = pixels.max(axis=-1)
    object_pixels = pixels[brightness > brightness.max() // 3]
    main_color = np.median(object_pixels, axis=0).round().astype(np.uint8)
    outliers = object_pixels[_has_different_tint(object_pixels, main_color)]
    has_outliers = len(outliers) > _MAX_NOISY_TINT_FRACTION * len(object_pixels)
    colors = [main_color, outliers[len(outliers) // 2]] if has_outliers else [main_color]
    return tuple(tuple(color.tolist()) for color in colors)


def _find_discrete_colors(pixels: UInt8Array, noise_level: int) -> tuple[Color, ...]:
    packed = pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)
    values, inverse, counts = np.unique(packed, return_inverse=True, return_counts=True)
    _, is_plateau = _find_plateaus(inverse.reshape(packed.shape).astype(np.uint8), len(values))
    colors = (values[:, None] >> (16, 8, 0)) & 255
    order = [i for i in np.lexsort((-counts, ~is_plateau)) if colors[i].max() > noise_level]
    main_color = colors[order[0]]
    blends = main_color * (colors.max(axis=-1, keepdims=True) / main_color.max()).clip(max=1)
    is_class = is_plateau | (abs(colors - blends).max(axis=-1) > _MAX_BLEND_ERROR)
    is_class |= len(values) <= MAX_LABEL_COUNT
    return tuple(tuple(colors[i].tolist()) for i in order if i == order[0] or is_class[i])


def _has_different_tint(colors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    tints = colors / colors.max(axis=-1, keepdims=True).clip(min=1)
    return abs(tints - reference / max(reference.max(), 1)).max(axis=-1) > _MAX_TINT_DISTANCE
