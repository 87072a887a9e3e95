"""Image encoding, with the color profile, the resolution and the fingerprint of `predict`."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from keras_sod.errors import InputError
from keras_sod.utils.files import write_bytes
from keras_sod.utils.image_io import UInt8Array, read_image

IMAGE_FORMATS = {"png": 2**31 - 1, "webp": 16_383, "jpeg": 65_500}  # to the maximum side
ANIMATED_FORMATS = ("png", "webp")
SOFTWARE = "keras_sod"
_UNIT_INCH = 2


def encode_image(
    image: Image.Image | UInt8Array,
    image_format: str,
    fingerprint: str | None = None,
    **options: Any,
) -> bytes:
    """Encode `image` in one of `IMAGE_FORMATS`.

    Args:
        fingerprint: Marks the file as a result of `predict`.
        options: Further arguments of Pillow's `save`, such as an animation's other frames.
    """
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    if max(image.size) > (limit := IMAGE_FORMATS[image_format]):
        raise InputError(
            f"A {image_format} image has at most {limit} pixels a side; got {max(image.size)}. "
            "Pass `format=png`."
        )
    options["icc_profile"] = image.info.get("icc_profile")
    text, exif, tags = PngImagePlugin.PngInfo(), Image.Exif(), ExifTags.Base
    if fingerprint is not None:
        text.add_text("Software", SOFTWARE)
        text.add_text("Comment", fingerprint)
        exif.update({tags.Software: SOFTWARE, tags.ImageDescription: fingerprint})
    if dpi := image.info.get("dpi"):
        options["dpi"] = dpi
        exif[tags.XResolution], exif[tags.YResolution] = dpi
        exif[tags.ResolutionUnit] = _UNIT_INCH
    if image_format == "png":
        options |= {"compress_level": 3, "pnginfo": text}
    else:
        options |= {"quality": 92, "exif": exif, "lossless": image.mode == "L", "method": 2}
    if image_format == "jpeg" and image.mode == "RGBA":
        image = read_image(image).composite_over_gray()
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def write_image(path: Path, image: Image.Image | UInt8Array) -> None:
    write_bytes(path, encode_image(image, "png"))


def read_image_fingerprint(path: Path) -> str | None:
    try:
        with Image.open(path, formats=list(IMAGE_FORMATS)) as image:
            if image.format == "PNG":
                software, fingerprint = image.info.get("Software"), image.info.get("Comment", "")
            else:
                tags = ExifTags.Base.Software, ExifTags.Base.ImageDescription
                software, fingerprint = map(image.getexif().get, tags)
    except Exception:  # an unreadable file is not a result of `predict`
        return None
    return str(fingerprint or "") if software == SOFTWARE else None
