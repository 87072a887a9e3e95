"""Image discovery, decoding and resizing, shared by training, evaluation and prediction."""

import importlib
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from keras_sod.errors import InputError, describe_exception, describe_read_error, warn
from keras_sod.utils.color import split_rgb_and_alpha
from keras_sod.utils.files import PathLike

UInt8Array = NDArray[np.uint8]
ImageSource = PathLike | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray
Size = tuple[int, int]  # height, width

MAX_PIXELS = 300_000_000
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The candidate gray levels behind transparent pixels in a model's input. A level replaces white
# only if it gives contrast to this much larger a fraction of the visible pixels.
BACKDROP_PENALTIES = {255: 0.0, 0: 0.1, 128: 0.2}
MIN_BACKDROP_CONTRAST = 48

# No other decoder is ever tried: Pillow's EPS plugin, for example, would start Ghostscript.
_PLUGINS = ("Jpeg", "Png", "WebP", "Avif", "Tiff", "Bmp", "Gif", "Ppm")
_DECODERS = ("HEIF", *map(str.upper, _PLUGINS))
_ANIMATED_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, in ITU-T H.273
_INCHES_PER_UNIT = {2: 1.0, 3: 1 / 2.54}  # by the value of EXIF's ResolutionUnit

pi_heif.register_heif_opener()
for _plugin in _PLUGINS:
    importlib.import_module(f"PIL.{_plugin}ImagePlugin")
SUFFIXES = frozenset(x for x, name in Image.EXTENSION.items() if name in (*_DECODERS, "MPO"))
# Pillow's own limits are below the pixel count of phones and the XMP size of Photoshop.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


@dataclass(frozen=True)
class DecodedImage:
    """An 8-bit image with its EXIF orientation applied."""

    rgb: Image.Image
    alpha: Image.Image | None = None
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None

    @property
    def size(self) -> Size:
        return self.rgb.height, self.rgb.width

    def to_pil_image(self) -> Image.Image:
        """Return the image in RGB, or in RGBA if any pixel is transparent."""
        return Image.merge("RGBA", (*self.rgb.split(), self.alpha)) if self.alpha else self.rgb

    def composite_over_gray(self, gray_level: int = 255) -> Image.Image:
        """Return the image in RGB, composited over a uniform `gray_level`."""
        if self.alpha is None:
            return self.rgb
        backdrop = Image.new("RGB", self.rgb.size, (gray_level,) * 3)
        return Image.composite(self.rgb, backdrop, self.alpha)

    @cached_property
    def visible_level_counts(self) -> np.ndarray:
        """The histogram of the luma of the pixels that are not fully transparent."""
        return np.array(self.rgb.convert("L").histogram(self.alpha))

    @cached_property
    def visible_rgb(self) -> Image.Image:
        """The model's input: the image over the backdrop level that contrasts best with it."""
        if self.alpha is None:
            return self.rgb
        counts = self.visible_level_counts

        def compute_cost(level: int) -> float:
            low_contrast_count = counts[abs(np.arange(256) - level) < MIN_BACKDROP_CONTRAST].sum()
            return low_contrast_count + BACKDROP_PENALTIES[level] * counts.sum()

        return self.composite_over_gray(min(BACKDROP_PENALTIES, key=compute_cost))

    def to_model_input(self, size: Size) -> UInt8Array:
        return resize(self.visible_rgb, size)


@dataclass(frozen=True)
class Animation:
    frames: list[DecodedImage]
    durations_ms: list[float]
    play_count: int  # 0 loops indefinitely


def read_image(source: ImageSource) -> DecodedImage:
    image = open_upright_image(source)
    if image.info.get("nclx_profile", {}).get("transfer_characteristics") in _HDR_TRANSFERS:
        warn(f"{_get_source_name(source)} is an HDR image, and its colors are not tone-mapped.")
    with _wrap_decoder_errors(source):
        return DecodedImage(*split_rgb_and_alpha(image), image.info.get("dpi"))


def open_upright_image(source: ImageSource) -> Image.Image:
    """Decode the first frame of `source` in its own mode, with its EXIF orientation applied."""
    if isinstance(source, np.ndarray):
        return _convert_array(source)
    if isinstance(source, Image.Image):
        with _wrap_decoder_errors(source):
            return _apply_exif(source.copy(), _read_exif(source))
    with _open_image(source) as image:
        if image.format != "MPO" and (frame_count := getattr(image, "n_frames", 1)) > 1:
            # An MPO's other frames are previews and depth maps.
            warn(f"{_get_source_name(source)} has {frame_count} frames or pages; only one is used.")
        # TIFF's decoder applies the orientation itself, and then drops the tag.
        tiff_exif = _read_exif(image) if image.format == "TIFF" else None
        image.load()
        if tiff_exif is None:
            return _apply_exif(image, _read_exif(image))
        image.info["dpi"] = _read_upright_dpi(image, tiff_exif)
        return image


def read_animation(source: PathLike | bytes) -> Animation | None:
    """Decode all frames of an animated GIF, PNG, WebP or AVIF. Return None for other images."""
    with _open_image(source) as image:
        frame_count = getattr(image, "n_frames", 1)
        if image.format not in _ANIMATED_FORMATS or frame_count == 1:
            return None
        if frame_count * image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        play_count = image.info.get("loop", int(image.format == "GIF"))
        if image.format == "GIF" and image.info.get("loop"):  # GIF counts the repeats
            play_count += 1
        animation = Animation([], [], play_count)
        # An APNG may begin with a still image that is not part of the animation.
        for index in range(bool(image.info.get("default_image")), frame_count):
            image.seek(index)
            animation.frames.append(read_image(image))
            animation.durations_ms.append(image.info.get("duration", 0))
        return animation


def is_image_file(path: PathLike) -> bool:
    """Whether a decoder recognizes the header of the file."""
    try:
        with _open_image(path):
            return True
    except InputError as error:
        return not isinstance(error.__cause__, UnidentifiedImageError)


@contextmanager
def _open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open `source`, and read only its header."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    is_binary_file = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    if not (is_binary_file or isinstance(source, str | os.PathLike)):
        raise InputError(
            "An image must be a path, bytes, a binary file object, a PIL image or a uint8 array; "
            f"got {type(source).__name__}."
        )
    with _wrap_decoder_errors(source), ExitStack() as stack:
        file: Any = source
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(source, "rb"))
        image = Image.open(file, formats=_DECODERS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


@contextmanager
def _wrap_decoder_errors(source: ImageSource) -> Iterator[None]:
    """Convert any exception to `InputError`: decoders raise many types for a corrupt file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
            cause = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down first"
        elif isinstance(error, UnidentifiedImageError):
            cause = "it is empty, or not an image in a supported format"
        else:
            cause = describe_read_error(error, "it is damaged or unsupported")
        raise InputError(f"Cannot read {_get_source_name(source)}: {cause}.") from error


def _get_source_name(source: ImageSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", None) or getattr(source, "filename", None) or "the image")


def _read_exif(image: Image.Image) -> dict[int, object]:
    """Return the orientation and resolution tags. Corrupt EXIF data is ignored, as in viewers."""
    tags = ExifTags.Base
    with suppress(Exception):
        exif = image.getexif()
        keys = tags.Orientation, tags.XResolution, tags.YResolution, tags.ResolutionUnit
        return {key: exif[key] for key in keys if key in exif}
    return {}


def _apply_exif(image: Image.Image, exif: dict) -> Image.Image:
    """Rotate `image` in place, and set `info["dpi"]` along its upright axes."""
    # Pillow would serialize this metadata again, which fails on a tag of the wrong type.
    for key in ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"):
        image.info.pop(key, None)
    if (orientation := exif.get(ExifTags.Base.Orientation)) in range(2, 9):
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    image.info["dpi"] = _read_upright_dpi(image, exif)
    return image


def _read_upright_dpi(image: Image.Image, exif: dict) -> tuple[float, ...] | None:
    """Return the DPI. Pillow reads EXIF's only for JPEG and TIFF, and defaults to 1 for TIFF."""
    tags = ExifTags.Base
    with suppress(KeyError, TypeError, ValueError):
        if not (values := image.info.get("dpi")):
            inches = _INCHES_PER_UNIT[exif.get(tags.ResolutionUnit, 2)]
            values = exif[tags.XResolution] / inches, exif[tags.YResolution] / inches
        if all(1 < float(value) < 2**16 for value in values):
            is_transposed = exif.get(tags.Orientation) in range(5, 9)
            return tuple(map(float, values[::-1] if is_transposed else values))
    return None


def _convert_array(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    has_image_shape = pixels.size and (
        pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    )
    if pixels.dtype != np.uint8 or not has_image_shape:
        raise InputError(
            "An image array must be uint8 in 0-255, of shape (height, width) or "
            f"(height, width, 1 to 4); got {array.dtype} of shape {array.shape}."
        )
    return Image.fromarray(pixels)


def resize(image: Image.Image | UInt8Array, size: Size) -> UInt8Array:
    """Resize to `size` with an antialiased bilinear filter, ignoring the aspect ratio."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_images(directory: Path) -> list[Path]:
    return list(filter(has_image_suffix, find_files(directory)))


def find_files(directory: Path) -> list[Path]:
    """Return the sorted files below `directory`, without hidden files and archive metadata."""

    def warn_unreadable_directory(error: OSError) -> None:
        warn(f"Skipped the directory {error.filename}: {describe_exception(error)}.")

    paths: list[Path] = []
    for parent, children, names in os.walk(
        directory, onerror=warn_unreadable_directory, followlinks=True
    ):
        children[:] = [
            x for x in children if _is_visible(x) and not _is_symlink_cycle(Path(parent, x))
        ]
        paths += (Path(parent, name) for name in names if _is_visible(name))
    return sorted(paths, key=str)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found")


def _is_symlink_cycle(directory: Path) -> bool:
    return directory.is_symlink() and directory.resolve() in (
        p.resolve() for p in directory.parents
    )
