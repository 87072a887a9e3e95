"""Image metadata, color profiles and animations, through `predict`."""

import io
import struct

import numpy as np
import pytest
from PIL import EpsImagePlugin, Image, ImageCms, ImageDraw, ImageFont, ImageSequence, PngImagePlugin
from skimage import data
from support import ROOT, compute_mean_difference, encode_oriented, list_files, save_image

import keras_sod
from keras_sod import InputError
from keras_sod.utils.image_io import read_image


def make_icc_profile(device_class, color_space, connection_space, tags):
    white = b"XYZ \0\0\0\0" + struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": white, **tags}
    table, body, offset = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for signature, content in tags.items():
        table += signature + struct.pack(">II", offset + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI", offset + len(body), 0x02100000)
    header += device_class + color_space + connection_space + bytes(12) + b"acsp" + bytes(28)
    return (header + white[8:]).ljust(128, b"\0") + table + body


def make_cmyk_profile():
    """Cyan ink is Lab (59, -15, -45), and any other ink black."""
    grid = np.tile(np.uint8([0, 128, 128]), (16, 1))
    grid[0], grid[8] = (255, 128, 128), (150, 113, 83)
    matrix, ramp = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + matrix + 4 * ramp + grid.tobytes() + 3 * ramp
    return make_icc_profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})


def make_linear_gray_profile():
    return make_icc_profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": b"curv" + bytes(8)})


@pytest.fixture(scope="module")
def fast_predictor():
    return keras_sod.Predictor("fast")


@pytest.mark.parametrize("model", ["fast", "accurate"])
@pytest.mark.parametrize("color", ["white", "#f4f4e0", "black"])
@pytest.mark.parametrize("shape", ["disc", "text"])
def test_cutout_preserves_logo_on_transparent_background(model, color, shape):
    logo = Image.new("RGBA", (320, 240))
    if shape == "disc":
        ImageDraw.Draw(logo).circle((160, 120), 70, color)
    else:
        ImageDraw.Draw(logo).text((20, 80), "Logo Ltd", color, ImageFont.load_default(70))
        ImageDraw.Draw(logo).circle((160, 45), 40, "red")
    cutout, expected = np.asarray(keras_sod.Predictor(model).cutout(logo)), np.asarray(logo)
    assert np.array_equal(cutout[..., 3], expected[..., 3])
    assert np.array_equal(cutout[expected[..., 3] > 0], expected[expected[..., 3] > 0])


def test_image_with_transparent_padding_is_segmented(fast_predictor):
    padded = np.pad(
        np.dstack([data.astronaut(), np.full((512, 512), 255, np.uint8)]), [(70,), (70,), (0,)]
    )
    assert 0.25 < fast_predictor.mask(padded)[70:-70, 70:-70].mean() / 255 < 0.9


@pytest.mark.parametrize(
    ("name", "mode", "color", "profile"),
    [
        ("a.jpg", "CMYK", (255, 0, 0, 0), make_cmyk_profile()),
        ("a.tiff", "CMYK", (255, 0, 0, 0), make_cmyk_profile()),
        ("a.png", "L", 55, make_linear_gray_profile()),
        ("a.png", "LA", (55, 200), make_linear_gray_profile()),
        ("a.png", "I;16", 55 * 257, make_linear_gray_profile()),
    ],
    ids=range(5),
)
def test_non_rgb_icc_profile_is_converted_to_srgb(
    fast_predictor, tmp_path, name, mode, color, profile
):
    path = save_image(tmp_path / name, Image.new(mode, (32, 32), color), icc_profile=profile)
    source = Image.new("CMYK", (1, 1), color) if mode == "CMYK" else Image.new("L", (1, 1), 55)
    srgb = ImageCms.createProfile("sRGB")
    expected = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb, outputMode="RGB")
    assert compute_mean_difference(expected, source.convert("RGB")) > 30
    result = fast_predictor.crop(path)
    assert compute_mean_difference(result.getpixel((0, 0))[:3], expected.getpixel((0, 0))) < 2
    assert "icc_profile" not in result.info


def test_hdr_heif_emits_warning(scene):
    image = Image.fromarray(scene[0])
    image.info["nclx_profile"] = {"transfer_characteristics": 16}  # as pi_heif sets it
    with pytest.warns(keras_sod.InputWarning, match="HDR"):
        read_image(image)


def test_corrupt_icc_profile_is_ignored(fast_predictor, tmp_path):
    profile = make_cmyk_profile()[:140]
    path = save_image(
        tmp_path / "a.tiff", Image.new("CMYK", (8, 8), (255, 0, 0, 0)), icc_profile=profile
    )
    assert fast_predictor.crop(path).getpixel((0, 0)) == (0, 255, 255)


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_predict_preserves_dpi(scene, tmp_path, suffix, format):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 300, 0x011B: 150, 0x0128: 2})
    path = save_image(tmp_path / f"a.{suffix}", scene[0], dpi=(300, 150), exif=exif)
    [output_path] = keras_sod.predict(
        path, "fast", mode="mask", format=format, output=tmp_path / "out"
    )
    result = Image.open(output_path)
    dpi = (
        [result.getexif()[x] for x in (0x011A, 0x011B)] if format == "webp" else result.info["dpi"]
    )
    assert list(map(float, dpi)) == pytest.approx([150, 300], abs=0.1)  # the axes are swapped


def test_predictor_result_preserves_dpi_on_save(fast_predictor, scene, tmp_path):
    fast_predictor.cutout(save_image(tmp_path / "a.jpg", scene[0], dpi=(300, 300))).save(
        tmp_path / "b.png"
    )
    assert Image.open(tmp_path / "b.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert "dpi" not in fast_predictor.cutout(save_image(tmp_path / "a.tiff", scene[0])).info


@pytest.mark.parametrize("transparent_level", [0, 300, 65535])
def test_16_bit_transparency_key_becomes_alpha(scene, tmp_path, transparent_level):
    levels = np.where(scene[1], 200, transparent_level).astype(np.uint16)
    image = read_image(save_image(tmp_path / "a.png", levels, transparency=transparent_level))
    assert np.array_equal(image.alpha, scene[1])


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("int32", 255), ("int32", 2**31 - 1), ("uint32", 2**32 - 1), ("float32", 255), ("float32", 1)],
)
def test_32_bit_levels_are_scaled_to_8_bits(tmp_path, dtype, white_level):
    import tifffile

    gray = data.camera()
    tifffile.imwrite(tmp_path / "a.tiff", (gray / 255 * white_level).astype(dtype))
    assert compute_mean_difference(read_image(tmp_path / "a.tiff").rgb.convert("L"), gray) < 0.6


@pytest.mark.parametrize("extreme", [3.5, -40, 1e7, np.nan])
def test_32_bit_levels_in_nonstandard_range_are_rejected(tmp_path, extreme):
    path = save_image(tmp_path / "a.tiff", np.float32([[0.5, extreme]]))
    with pytest.raises(InputError, match=r"a\.tiff.*32-bit levels"):
        read_image(path)


def test_exif_tag_with_invalid_type_is_ignored(scene):
    # The text tag Make becomes XResolution, which must be a number.
    content = encode_oriented(scene[0], 6, "JPEG").replace(
        b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02", 1
    )
    assert Image.open(io.BytesIO(content)).getexif()[0x011A] == "A camera"
    assert compute_mean_difference(read_image(content).rgb, scene[0]) < 5
    assert compute_mean_difference(read_image(Image.open(io.BytesIO(content))).rgb, scene[0]) < 5


@pytest.mark.parametrize("error", [ZeroDivisionError("division"), MemoryError()])
def test_predict_continues_after_exception_in_one_file(scene, tmp_path, cli, monkeypatch, error):
    compute_matte = keras_sod.Predictor.matte

    def raise_for_one_file(self, image):
        if image.name == "b.png":
            raise error
        return compute_matte(self, image)

    monkeypatch.setattr(keras_sod.Predictor, "matte", raise_for_one_file)
    for name in "abc":
        save_image(tmp_path / f"in/{name}.png", scene[0])
    status, output_text = cli(
        "predict", tmp_path / "in", "--model=fast", f"--output={tmp_path}/out"
    )
    assert (status, list_files(tmp_path / "out")) == (1, ["a.png", "c.png"])
    assert f"b.png: {str(error) or 'there is not enough memory'}." in output_text


def write_animation(path, pixels, **options):
    first, *other_frames = (Image.fromarray(np.roll(pixels, 6 * i, axis=1)) for i in range(3))
    return save_image(path, first, save_all=True, append_images=other_frames, **options)


@pytest.mark.parametrize("format", ["png", "webp"])
@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_predict_preserves_animation_frames_and_durations(
    fast_predictor, scene, tmp_path, suffix, format
):
    durations = [100, 250, 40]
    path = write_animation(tmp_path / f"a.{suffix}", scene[0], duration=durations, loop=0)
    [output_path] = keras_sod.predict(path, "fast", format=format, output=tmp_path / "out")
    result = Image.open(output_path)
    assert (result.n_frames, result.info["loop"]) == (3, 0)
    for index, source in enumerate(ImageSequence.Iterator(Image.open(path))):
        result.seek(index)
        assert (
            compute_mean_difference(
                result.convert("RGBA").getchannel("A"), fast_predictor.mask(source)
            )
            < 2
        )
        assert result.info["duration"] == durations[index]


def test_animation_frames_share_one_crop_window(fast_predictor, scene, tmp_path):
    path = write_animation(tmp_path / "a.png", scene[0], duration=50)
    [output_path] = keras_sod.predict(path, "fast", mode="crop", margin=0, output=tmp_path / "out")
    width = fast_predictor.crop(scene[0], margin=0).width
    assert Image.open(output_path).width == pytest.approx(width + 12, abs=3)


@pytest.mark.parametrize(("name", "format"), [("a.tiff", "png"), ("a.gif", "jpeg")])
def test_dropped_frames_emit_warning(scene, tmp_path, cli, name, format):
    path = write_animation(tmp_path / name, scene[0])
    flags = "--model=fast", "--mode=mask", f"--format={format}", f"--output={tmp_path}"
    status, output_text = cli("predict", path, *flags)
    assert status == 0
    assert f"Warning: {path} has 3 frames" in output_text


def test_predict_reads_decoder_suffixes_and_counts_skipped_files(scene, tmp_path, cli):
    save_image(tmp_path / "card/a.apng", scene[0])
    (tmp_path / "card/b.HIF").write_bytes((ROOT / "tests/references/rotated.heic").read_bytes())
    for name in ("c.CR3", "d.mp4"):
        (tmp_path / "card" / name).write_text("other")
    status, output_text = cli(
        "predict", tmp_path / "card", "--model=fast", f"--output={tmp_path}/out"
    )
    assert (status, list_files(tmp_path / "out")) == (0, ["a.png", "b.png"])
    assert "Skipped 2 file(s)" in output_text
    assert "c.CR3" in output_text


def test_predict_summary_lists_images_without_subject(scene, tmp_path, cli):
    uniform = np.full((900, 1200, 3), 170, np.uint8)
    save_image(tmp_path / "in/wall.png", uniform)
    uniform[400:420, 500:520] = (200, 0, 0)
    save_image(tmp_path / "in/speck.png", uniform)
    save_image(tmp_path / "in/shape.png", scene[0])
    for _ in range(2):  # also when the results are up to date
        status, output_text = cli(
            "predict", tmp_path / "in", "--model=fast", f"--output={tmp_path}/out"
        )
        assert status == 0
        assert f"2 file(s):\n  {tmp_path}/in/speck.png\n  {tmp_path}/in/wall.png\n" in output_text
        assert "no subject" in output_text


@pytest.mark.parametrize("format", ["EPS", "PCX", "TGA"])
def test_undocumented_formats_are_rejected(fast_predictor, scene, tmp_path, monkeypatch, format):
    calls = []
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *arguments: calls.append(arguments))
    with pytest.raises(InputError, match=r"a\.jpg.*supported format"):
        fast_predictor.mask(save_image(tmp_path / "a.jpg", scene[0], format=format))
    assert not calls


def test_png_with_large_xmp_chunk_is_decoded(scene, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<x:xmpmeta/>" + " " * 5_000_000, zip=True)
    assert np.array_equal(
        read_image(save_image(tmp_path / "a.png", scene[0], pnginfo=text)).rgb, scene[0]
    )


def test_predictor_accepts_file_objects_and_buffers(fast_predictor, scene, tmp_path):
    path = save_image(tmp_path / "a.png", scene[0])
    content = path.read_bytes()
    with path.open("rb") as file:
        for source in (file, io.BytesIO(content), bytearray(content), memoryview(content)):
            assert np.array_equal(fast_predictor.mask(source), fast_predictor.mask(path))
    for source in (None, 7, [path], io.StringIO("text")):
        with pytest.raises(InputError, match="An image must be"):
            fast_predictor.mask(source)
    with pytest.raises(InputError, match="must be paths"):
        keras_sod.predict(io.BytesIO(content))
    with pytest.raises(InputError, match="`model` must be"):
        keras_sod.Predictor(io.BytesIO(content))


@pytest.mark.parametrize("refine", [True, False])
def test_low_alpha_pixels_do_not_retain_background_colors(refine):
    image = data.astronaut().copy()
    image[::2] ^= 16  # a pattern that only the pixels' own colors have
    cutout = np.asarray(keras_sod.Predictor("fast", refine=refine).cutout(image), int)
    alpha = cutout[..., 3]
    is_faint = (alpha > 0) & (alpha <= 32)
    assert is_faint.sum() > 1000
    assert (cutout[..., :3] == image).all(axis=-1)[is_faint].mean() < 0.001
    row_difference = abs(np.diff(cutout[..., :3], axis=0))[is_faint[1:] & is_faint[:-1]]
    assert row_difference.mean() < 3
