"""A synthetic dataset of polygons on smooth backgrounds, for running commands without data."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from keras_sod.utils.image_io import Size, UInt8Array, resize
from keras_sod.utils.image_writing import write_image


def write_demo_set(directory: Path, count: int = 200, side: int = 128, seed: int = 0) -> Path:
    for index in range(count):
        image, mask = draw_scene(np.random.default_rng((seed, index)), side)
        write_image(directory / "images" / f"{index:03}.png", image)
        write_image(directory / "masks" / f"{index:03}.png", mask)
    return directory


def draw_model_input(rng: np.random.Generator, size: Size) -> UInt8Array:
    """Return the image of `draw_scene`, resized to `size`."""
    return resize(draw_scene(rng, max(size))[0], size)


def draw_scene(rng: np.random.Generator, side: int) -> tuple[UInt8Array, UInt8Array]:
    """Draw a saturated polygon on low-frequency, desaturated noise. Return (image, mask)."""
    coarse_noise = rng.integers(70, 170, (5, 5, 1)) + rng.integers(0, 30, (5, 5, 3))
    background = resize(coarse_noise.astype(np.uint8), (side, side))
    mask_image = Image.new("L", (side, side))
    x, y, radius = side * rng.uniform((0.3, 0.3, 0.2), (0.7, 0.7, 0.35))
    ImageDraw.Draw(mask_image).regular_polygon(
        (x, y, radius), int(rng.integers(3, 9)), rotation=rng.uniform(0, 360), fill=255
    )
    mask = np.asarray(mask_image)
    color = ImageColor.getrgb(f"hsv({rng.integers(360)},90%,95%)")
    image = np.where(mask[..., None] > 0, color, background) + rng.normal(0, 5, background.shape)
    return image.clip(0, 255).astype(np.uint8), mask
