"""The output modes of `predict`, each rendered from an image's matte."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageOps

from keras_sod.errors import InputError
from keras_sod.inference.framing import compute_window, find_subject_box, parse_aspect
from keras_sod.inference.matte import Matte, compute_weighted_blur
from keras_sod.utils.color import convert_profile
from keras_sod.utils.image_io import (
    DecodedImage,
    ImageSource,
    Size,
    UInt8Array,
    is_image_file,
    read_image,
)
from keras_sod.utils.settings import Settings, define_field

MODES = ("cutout", "mask", "replace", "blur", "crop", "overlay")
Background = ImageSource | tuple[int, ...]

_MODE_BY_OPTION = {"background": "replace", "strength": "blur", "margin": "crop", "aspect": "crop"}
_OVERLAY_COLOR = (255, 0, 96)
_BLUR_SIGMA_CELLS = 3.0  # the blur runs on a grid that is downscaled until sigma is this many cells


@dataclass(frozen=True)
class Effect(Settings):
    """An output mode and its options. Calling it on a `Matte` returns the rendered image.

    The names, order and values of the fields are hashed into the fingerprint of each result.
    """

    mode: str = define_field("cutout", "The output mode. Default: cutout.", MODES)
    background: str | None = define_field(
        None, "replace: a color or an image path. Default: white."
    )
    strength: float | None = define_field(
        None, "blur: sigma, in percent of the diagonal. Default: 1.2.", minimum=0.1, maximum=20
    )
    margin: float | None = define_field(
        None, "crop: padding per side, as a fraction of the subject. Default: 0.05.", minimum=0
    )
    aspect: str | None = define_field(None, "crop: the width-to-height ratio, such as 1:1 or 16:9.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, mode in _MODE_BY_OPTION.items():
            if getattr(self, name) is not None and self.mode != mode:
                raise InputError(f"`{name}` requires `mode={mode}`.")
        parse_aspect(self.aspect)
        if self.mode == "replace":
            _ = self.background_image  # validates `background` before any inference

    def __call__(self, matte: Matte) -> Image.Image:
        render: Callable[[Matte], Image.Image] = getattr(self, f"_render_{self.mode}")
        return self.copy_metadata(matte.image, render(matte))

    def copy_metadata(self, image: DecodedImage, result: Image.Image) -> Image.Image:
        """Copy the color profile and the resolution of `image` to `result`; drop other metadata."""
        metadata = {"icc_profile": self.mode != "mask" and image.icc_profile, "dpi": image.dpi}
        result.info = {key: value for key, value in metadata.items() if value}
        result.encoderinfo = dict(result.info)  # the defaults of `result.save`
        return result

    @cached_property
    def background_image(self) -> DecodedImage:
        return _read_background("white" if self.background is None else self.background)

    @property
    def is_transparent(self) -> bool:
        """Whether the result of an opaque image has transparent pixels."""
        return self.mode == "cutout" or (
            self.mode == "replace" and bool(self.background_image.alpha)
        )

    @property
    def is_alpha_preserved(self) -> bool:
        """Whether the transparent pixels of a source are transparent in the result."""
        return self.is_transparent or self.mode not in ("mask", "replace")

    def compute_crop_window(self, box: np.ndarray | None, size: Size) -> tuple[int, int, int, int]:
        margin = 0.05 if self.margin is None else self.margin
        return compute_window(box, size, margin, parse_aspect(self.aspect))

    @cached_property
    def _background_resizer(self) -> Callable[[tuple[int, int], bytes | None], Image.Image]:
        """Maps a size and a color profile to the background. Cached across video frames."""
        background_image = self.background_image
        return lru_cache(maxsize=1)(
            lambda size, profile: ImageOps.fit(
                convert_profile(
                    background_image.to_pil_image(), background_image.icc_profile, profile
                ),
                size,
                Image.Resampling.BILINEAR,
            )
        )

    def _render_mask(self, matte: Matte) -> Image.Image:
        return Image.fromarray(matte.alpha)

    def _render_cutout(self, matte: Matte) -> Image.Image:
        cutout, alpha = matte.estimate_foreground().convert("RGBA"), Image.fromarray(matte.alpha)
        cutout.putalpha(alpha)
        # Otherwise the removed background would be recoverable from the RGB channels.
        cutout.paste((0, 0, 0, 0), mask=Image.fromarray(matte.alpha == 0))
        return cutout

    def _render_replace(self, matte: Matte) -> Image.Image:
        result = self._background_resizer(matte.image.rgb.size, matte.image.icc_profile).copy()
        if self.is_transparent:
            return Image.alpha_composite(result, self._render_cutout(matte))
        result.paste(matte.estimate_foreground(), mask=Image.fromarray(matte.alpha))
        return result

    def _render_blur(self, matte: Matte) -> Image.Image:
        blurred = Image.fromarray(_blur_background(matte, (self.strength or 1.2) / 100))
        blurred.paste(matte.estimate_foreground(), mask=Image.fromarray(matte.alpha))
        return DecodedImage(blurred, matte.image.alpha).to_pil_image()

    def _render_crop(self, matte: Matte) -> Image.Image:
        return matte.image.to_pil_image().crop(
            self.compute_crop_window(find_subject_box(matte.alpha), matte.image.size)
        )

    def _render_overlay(self, matte: Matte) -> Image.Image:
        tinted = matte.image.rgb.copy()
        tinted.paste(_OVERLAY_COLOR, mask=Image.fromarray(matte.alpha // 2))
        return DecodedImage(tinted, matte.image.alpha).to_pil_image()


def _read_background(source: Background) -> DecodedImage:
    if isinstance(source, str) and not (os.path.isfile(source) and is_image_file(source)):
        try:
            source = ImageColor.getrgb(source)
        except ValueError:
            raise InputError(
                f"`background={source}` is neither an image nor a color such as white or '#0b4'."
            ) from None
    if isinstance(source, tuple):
        if len(source) not in (3, 4) or not all(0 <= level <= 255 for level in source):
            raise InputError(f"`background` must have 3 or 4 values from 0 to 255; got {source}.")
        source = np.array([[source]], np.uint8)
    return read_image(source)


def _blur_background(matte: Matte, strength: float) -> UInt8Array:
    """Blur the image with zero weight on the subject, which would otherwise leave a halo."""
    height, width = matte.image.size
    cell_size = max(strength * math.hypot(height, width) / _BLUR_SIGMA_CELLS, 1)
    grid_size = math.ceil(height / cell_size), math.ceil(width / cell_size)
    weights = (1 - cv2.dilate(matte.saliency, np.ones((5, 5)))) ** 4
    blurred = compute_weighted_blur(
        matte.pixels.astype(np.float32), weights, grid_size, _BLUR_SIGMA_CELLS
    )
    return np.asarray(cv2.resize(cv2.convertScaleAbs(blurred), (width, height)), np.uint8)
