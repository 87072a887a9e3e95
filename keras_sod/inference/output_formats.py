"""Output formats, and detection of video inputs."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

from keras_sod.errors import InputError, require_choice
from keras_sod.inference.effects import Effect
from keras_sod.utils.image_io import has_image_suffix, is_image_file
from keras_sod.utils.image_writing import IMAGE_FORMATS

VIDEO_FORMATS = ("mp4", "mov", "webm")
FORMATS = (*IMAGE_FORMATS, *VIDEO_FORMATS)


def is_video(path: Path) -> bool:
    """Whether `path` is a regular file that is not an image by its suffix or by its header."""
    return not has_image_suffix(path) and path.is_file() and not is_image_file(path)


def has_media_suffix(path: Path) -> bool:
    suffix = path.suffix.lower().removeprefix(".")
    if has_image_suffix(path) or suffix in VIDEO_FORMATS:
        return True
    is_video_candidate = bool(suffix and importlib.util.find_spec("av"))
    return is_video_candidate and suffix in import_video_module("reading", path).list_suffixes()


def import_video_module(module_name: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(f"keras_sod.inference.video.{module_name}")
    except ImportError as error:
        raise InputError(
            f"{path} is not an image, and video requires PyAV. "
            "In the checkout: pip install '.[video]'."
        ) from error


def parse_format(name: str) -> str:
    """Return the canonical format name for a `format` argument or a file suffix."""
    name = name.lower().removeprefix(".").replace("jpg", "jpeg")
    require_choice("format", name, FORMATS)
    return name


def choose_format(source: Path, requested_format: str | None, effect: Effect) -> str:
    source_is_video = is_video(source)
    choices = VIDEO_FORMATS if source_is_video else IMAGE_FORMATS
    valid_formats = [
        name for name in choices if not (effect.is_transparent and name in ("jpeg", "mp4"))
    ]
    if requested_format is None:
        return (
            "webm"
            if source_is_video and _has_transparent_result(source, effect)
            else valid_formats[0]
        )
    if requested_format not in valid_formats:
        if not source.exists() and requested_format in VIDEO_FORMATS:
            raise InputError(f"Cannot read {source}: No such file or directory.")
        cause = (
            "does not support transparency"
            if requested_format in choices
            else f"does not match the media type of {source}"
        )
        raise InputError(
            f"The format {requested_format} {cause}. Use {' or '.join(valid_formats)}."
        )
    return requested_format


def _has_transparent_result(video: Path, effect: Effect) -> bool:
    if effect.is_transparent:
        return True
    return effect.is_alpha_preserved and import_video_module("reading", video).is_transparent(video)
