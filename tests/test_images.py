import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import ROOT, compute_mean_difference, encode_oriented, save_image

from keras_sod import InputError
from keras_sod.utils.files import write_atomically
from keras_sod.utils.image_io import find_images, read_image, resize


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_exif_orientation(scene, orientation, image_format):
    if image_format == "TIFF":
        stored = Image.open(io.BytesIO(encode_oriented(scene[0], orientation, "PNG")))
        stored.save(buffer := io.BytesIO(), "TIFF", exif=stored.getexif())
        content = buffer.getvalue()
    else:
        content = encode_oriented(scene[0], orientation, image_format)
    assert compute_mean_difference(read_image(content).rgb, scene[0]) < 5
    assert compute_mean_difference(read_image(Image.open(io.BytesIO(content))).rgb, scene[0]) < 5


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("gray.png", "L", {}),
        ("gray-alpha.png", "LA", {}),
        ("palette.png", "P", {}),
        ("one-bit.png", "1", {}),
        ("opaque.png", "RGBA", {}),
        ("cmyk.jpg", "CMYK", {"quality": 98}),
        ("progressive.JPG", "RGB", {"progressive": True, "quality": 98}),
        ("really-png.jpg", "RGB", {"format": "PNG"}),
        ("phone.jpg", "RGB", {"format": "MPO", "save_all": True, "quality": 98}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 95}),
        ("a.tiff", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("a.gif", "P", {}),
    ],
)
def test_read_image_converts_modes_and_formats_to_rgb(tmp_path, scene, name, mode, options):
    image = Image.fromarray(scene[0]).convert(mode)
    if options.get("format") == "MPO":
        options = options | {"append_images": [Image.new("RGB", (8, 8))]}
    decoded = read_image(save_image(tmp_path / name, image, **options))
    assert compute_mean_difference(decoded.rgb, image.convert("RGB")) < 5
    assert decoded.alpha is None
    assert find_images(tmp_path) == [tmp_path / name]


def test_read_image_applies_heic_rotation():
    # Red above blue after rotation; stored rotated by 90°, as phones store portrait images.
    pixels = np.asarray(read_image(ROOT / "tests/references/rotated.heic").rgb)
    assert pixels.shape == (96, 64, 3)
    assert compute_mean_difference(pixels[10, 10], (255, 0, 0)) < 8
    assert compute_mean_difference(pixels[80, 10], (0, 0, 255)) < 8


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_16_bit_levels_are_scaled_to_8_bits(tmp_path, scene, name):
    gray = scene[0][..., 1]
    decoded = read_image(save_image(tmp_path / name, gray.astype(np.uint16) * 257))
    assert np.array_equal(np.asarray(decoded.rgb)[..., 0], gray)


def test_model_input_ignores_colors_of_transparent_pixels(scene):
    pixels, mask = scene
    zeroed_background = np.where(mask[..., None], pixels, 0).astype(np.uint8)
    first, second = (read_image(np.dstack([x, mask])) for x in (pixels, zeroed_background))
    assert np.array_equal(first.to_model_input((32, 32)), second.to_model_input((32, 32)))


def test_resize_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (330, 165))
    assert abs(resize(stripes, (32, 32)) - 127.5).max() < 8


@pytest.mark.parametrize("side", [18_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_checked_before_decoding(tmp_path, side):
    path = save_image(tmp_path / "huge.png", Image.new("L", (1, 1)))
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png.*300 megapixels"):
        read_image(path)


@pytest.mark.filterwarnings("error")
def test_200_megapixel_image_decodes_without_warning(tmp_path):
    path = save_image(tmp_path / "phone.png", Image.new("1", (16320, 12240)), compress_level=1)
    assert read_image(path).size == (12240, 16320)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif"])
@pytest.mark.parametrize("size_fraction", [0, 0.01, 0.6])
def test_truncated_file_error_includes_file_name(tmp_path, scene, suffix, size_fraction):
    path = save_image(tmp_path / f"truncated.{suffix}", scene[0])
    path.write_bytes(path.read_bytes()[: int(size_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"truncated\.{suffix}: it is (damaged|empty)"):
        read_image(path)


@pytest.mark.parametrize(
    "array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)]
)
def test_array_with_invalid_dtype_or_shape_is_rejected(array):
    with pytest.raises(InputError, match="must be uint8"):
        read_image(array)


def test_find_images_follows_symlinks_and_skips_cycles(tmp_path, scene):
    save_image(tmp_path / "elsewhere/a.png", scene[0])
    (tmp_path / "set").mkdir()
    (tmp_path / "set/images").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/again").symlink_to(tmp_path / "set")
    assert find_images(tmp_path / "set") == [tmp_path / "set/images/a.png"]


def test_failed_atomic_write_preserves_existing_file(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with (
        pytest.raises(InputError, match="No space left"),
        write_atomically(target) as temporary_path,
    ):
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
