"""Mask decoding to 8-bit gray with the object at 255, by the encoding of the dataset."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from keras_sod.errors import InputError
from keras_sod.utils.color import (
    convert_to_eight_bits,
    extract_alpha,
    has_wide_samples,
    read_levels,
)
from keras_sod.utils.image_io import LUMA, UInt8Array

Color = tuple[int, ...]
NOISE_LEVEL = 24  # the maximum error of lossy compression, in a level or between gray channels
FOREGROUND_KEYWORDS = {
    "any": "all but 0",
    "soft": "the raw gray levels, or a cutout's alpha",
    "invert": "dark on white",
}


@dataclass(frozen=True)
class MaskEncoding:
    """How every mask of a dataset stores its object, as inferred by `infer_mask_encoding`.

    Attributes:
        foreground: The user's choice, which overrides the other fields: class ids such as "1,3",
            colors such as "#ff0000", or one of `FOREGROUND_KEYWORDS`.
        uses_alpha: Files with transparency are cutouts, whose alpha is the mask.
        uses_palette_indices: A palette's colors are arbitrary, and its indices are the levels.
        object_color: The object's color on black, if it is not gray.
        object_levels: The object's gray level for each result of `get_sample_type`.
    """

    foreground: str | None = None
    uses_alpha: bool = False
    uses_palette_indices: bool = False
    object_color: Color | None = None
    object_levels: tuple[tuple[str, float], ...] = (("8-bit", 255),)

    def decode_mask(self, image: Image.Image) -> UInt8Array:
        if self.foreground is not None:
            return _decode_foreground(image, self.foreground)
        if self.uses_alpha and (alpha := read_cutout_alpha(image)) is not None:
            return alpha
        if self.object_color:
            # JPEG keeps luma at full resolution, so it gives a sharper edge than any one channel.
            luma = np.asarray(image.convert("RGB")) @ LUMA
            return _scale_levels(luma, float(LUMA @ self.object_color))
        levels = read_gray_levels(image, self.uses_palette_indices)
        return _scale_levels(levels, dict(self.object_levels).get(get_sample_type(image), 255))

    def format_description(self) -> str:
        if self.foreground is not None:
            return f"the object is {FOREGROUND_KEYWORDS.get(self.foreground, self.foreground)}"
        kind = "palette index" if self.uses_palette_indices else "level"
        parts = ["the alpha channel"] * self.uses_alpha
        if self.object_color:
            parts.append(f"{format_color(self.object_color)} on black")
        parts += (f"{kind} {level:g} ({sample_type})" for sample_type, level in self.object_levels)
        return f"the object is {' or '.join(parts)}"


def format_color(color: Color) -> str:
    return f"#{bytes(color).hex()}"


def get_sample_type(image: Image.Image) -> str:
    return "float" if image.mode == "F" else "16-bit" if has_wide_samples(image) else "8-bit"


def read_gray_levels(image: Image.Image, uses_palette_indices: bool) -> np.ndarray:
    if has_wide_samples(image) or image.mode == "L" or (image.mode == "P" and uses_palette_indices):
        return read_levels(image)
    return np.asarray(image.convert("L"))


def read_cutout_alpha(image: Image.Image) -> UInt8Array | None:
    """Return the alpha if it is the mask, or None, as for the near-opaque alpha of an editor."""
    if not image.has_transparency_data:
        return None
    alpha = np.asarray(extract_alpha(image) or Image.new("L", image.size, 255))
    if alpha.min() <= 128:
        return alpha
    # An opaque natural image is a cutout whose subject fills the frame.
    has_many_colors = image.mode == "RGBA" and image.getcolors(1024) is None
    return alpha if has_many_colors and compute_channel_spread(image) > NOISE_LEVEL else None


def compute_channel_spread(image: Image.Image) -> int:
    """Return the maximum difference between adjacent channels of a pixel; 0 for gray."""
    if Image.getmodebase(image.mode) == "L":
        return 0
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int16), -1, 0)
    return int(max(abs(red - green).max(), abs(green - blue).max()))


def read_saliency_map(image: Image.Image) -> UInt8Array:
    """Return a prediction's gray levels or alpha. Scoring normalizes it, so any range is valid."""
    if (alpha := read_cutout_alpha(image)) is not None:
        return alpha
    levels = read_gray_levels(image, uses_palette_indices=False)
    if not has_wide_samples(image):
        return levels
    if not np.isfinite(levels).all():
        raise ValueError("the prediction has values that are not finite")
    levels = levels.astype(np.float64) - min(levels.min(), 0)
    return _scale_levels(levels, levels.max() or 1)


def parse_foreground(foreground: str) -> list[int | Color]:
    """Return the class ids and colors that `foreground` lists."""
    if foreground in FOREGROUND_KEYWORDS:
        return []
    try:
        words = foreground.replace(",", " ").split() or [""]
        return [int(x) if x.isdecimal() else ImageColor.getrgb(x)[:3] for x in words]
    except ValueError:
        raise InputError(
            f"`foreground` takes ids, colors, 'any', 'soft' or 'invert'; got {foreground!r}."
        ) from None


def _decode_foreground(image: Image.Image, foreground: str) -> UInt8Array:
    alpha = read_cutout_alpha(image)
    if foreground == "soft" and alpha is not None:
        return alpha
    if foreground in ("soft", "invert"):
        levels = np.asarray(convert_to_eight_bits(image).convert("L"))
        return levels if foreground == "soft" else 255 - levels
    if foreground != "any":
        selected = np.any([_match_class(image, x) for x in parse_foreground(foreground)], axis=0)
    elif len(image.getbands()) == 1:
        selected = read_gray_levels(image, uses_palette_indices=True) > 0
    else:
        selected = np.asarray(image.convert("RGB")).any(axis=-1) if alpha is None else alpha > 0
    if alpha is not None and len(image.getbands()) > 1:  # a transparent pixel has no class
        selected &= alpha > 0
    return selected.astype(np.uint8) * 255


def _match_class(image: Image.Image, value: int | Color) -> np.ndarray:
    if isinstance(value, int):
        return read_gray_levels(image, uses_palette_indices=True) == value
    return (np.asarray(image.convert("RGB")) == value).all(axis=-1)


def _scale_levels(levels: np.ndarray, object_level: float) -> UInt8Array:
    if levels.dtype == np.uint8 and object_level == 255:
        return levels
    return (levels * np.float32(255 / object_level)).round().clip(0, 255).astype(np.uint8)
