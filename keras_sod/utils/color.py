"""Conversion from any Pillow mode, bit depth and ICC profile to 8-bit RGB and alpha."""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

# TIFF does not state the white level of 32-bit samples, so only these conventions are accepted.
_WHITE_LEVELS = {"F": (1, 255, 65535), "I": (255, 65535, 2**31 - 1, 2**32 - 1)}
_MAX_OVERSHOOT = 1.1  # resampling leaves float samples slightly out of range
_MIN_PEAK_FRACTION = 1 / 8
_UNSIGNED_SAMPLE_FORMAT = 1


def split_rgb_and_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None, bytes | None]:
    """Return the RGB image, its alpha, and its RGB profile. Any other profile is applied."""
    alpha, profile = extract_alpha(image), image.info.get("icc_profile") or None
    image = convert_to_eight_bits(image)
    if profile and profile[16:20] != b"RGB ":  # these bytes name the profile's color space
        is_gray = Image.getmodebase(image.mode) == "L"
        image, profile = convert_profile(image.convert("L") if is_gray else image, profile), None
    if image.mode != "RGB":
        image = (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")
    return image, alpha, profile


def extract_alpha(image: Image.Image) -> Image.Image | None:
    """Return the alpha channel, or None if every pixel is opaque."""
    if not image.has_transparency_data:
        return None
    key = image.info.get("transparency")
    if image.mode.startswith("I"):  # Pillow's `convert` clips the levels before it compares them
        alpha = Image.fromarray(np.asarray(image) != key).convert("L")
    elif isinstance(key, tuple) and max(key) > 255:  # Pillow reduces the pixels but not the key
        is_opaque = (np.asarray(image) != np.right_shift(key, 8)).any(axis=-1)
        alpha = Image.fromarray(is_opaque).convert("L")
    else:
        alpha = image.convert("RGBA").getchannel("A")
    return None if alpha.getextrema() == (255, 255) else alpha


def read_levels(image: Image.Image) -> np.ndarray:
    """Return the samples of a single-band image. Pillow reads an unsigned 32-bit TIFF as signed."""
    sample_format = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,))
    is_uint32 = image.mode == "I" and image.format == "TIFF"
    is_uint32 &= sample_format[0] == _UNSIGNED_SAMPLE_FORMAT
    return np.asarray(image).view(np.uint32) if is_uint32 else np.asarray(image)


def has_wide_samples(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def convert_to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit and float gray to 8 bits, where Pillow's `convert` would clip."""
    if not has_wide_samples(image):
        return image
    levels = read_levels(image).astype(np.float32)
    is_16_bit = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
    white_level = 65535 if is_16_bit else _infer_white_level(levels, _WHITE_LEVELS[image.mode])
    return Image.fromarray((levels * (255 / white_level)).round().clip(0, 255).astype(np.uint8))


def _infer_white_level(levels: np.ndarray, candidates: tuple[int, ...]) -> int:
    minimum, maximum = float(levels.min()), float(levels.max())
    for white_level in candidates:
        is_in_range = max(maximum, white_level - minimum) <= white_level * _MAX_OVERSHOOT
        if is_in_range and (maximum >= white_level * _MIN_PEAK_FRACTION or minimum == maximum == 0):
            return white_level
    raise ValueError(
        f"its 32-bit levels range from {minimum:g} to {maximum:g}, which is not a standard range; "
        "save it with 8 or 16 bits"
    )


def convert_profile(
    image: Image.Image, source: bytes | None, target: bytes | None = None
) -> Image.Image:
    """Convert `image` from the ICC profile `source` to the RGB profile `target`. None is sRGB."""
    if source == target:
        return image
    try:
        return _build_transform(image.mode, source, target).apply(image)
    except (OSError, ImageCms.PyCMSError):  # viewers ignore a damaged profile too
        return image


@lru_cache(maxsize=8)
def _build_transform(
    mode: str, source: bytes | None, target: bytes | None
) -> ImageCms.ImageCmsTransform:
    source_profile, target_profile = (
        ImageCms.ImageCmsProfile(io.BytesIO(x) if x else ImageCms.createProfile("sRGB"))
        for x in (source, target)
    )
    output_mode = "RGBA" if mode == "RGBA" else "RGB"
    # Without its one-pixel cache, a transform is safe to share between threads.
    return ImageCms.buildTransform(
        source_profile, target_profile, mode, output_mode, flags=ImageCms.Flags.NOCACHE
    )
