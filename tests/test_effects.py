"""Effects on synthetic mattes with known ground truth."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from support import compute_mean_difference, save_image

from keras_sod.inference.effects import MODES, Effect
from keras_sod.inference.framing import compute_window
from keras_sod.inference.matte import Matte
from keras_sod.utils.image_io import read_image, resize

RED, GREEN, WHITE = (220, 20, 20), (20, 200, 20), (255, 255, 255)
OVERLAY_COLOR = (255, 0, 96)


def make_disk_mask(radius=150, size=(480, 640), softness=1):
    y, x = np.indices(size)
    distance = np.hypot(y - size[0] / 2, x - size[1] / 2)
    return ((radius - distance) / softness + 0.5).clip(0, 1).astype("float32")


def blend_colors(alpha, subject, background):
    return np.round(background + alpha[..., None] * np.subtract(subject, background)).astype(
        "uint8"
    )


def make_matte(pixels, probability, refine=True):
    """Return the matte of a 96 px model whose output is `probability`, slightly blurred."""
    image = read_image(pixels)
    saliency = cv2.GaussianBlur(
        cv2.resize(probability, (96, 96), interpolation=cv2.INTER_AREA), (0, 0), 0.5
    )
    return Matte(image, image.to_model_input((96, 96)), saliency, refine)


def test_refine_aligns_mask_edge_with_image_edge():
    ground_truth = make_disk_mask()
    bilinear, refined = (
        make_matte(blend_colors(ground_truth, RED, GREEN), make_disk_mask(152), x).alpha
        for x in (False, True)
    )
    assert (
        compute_mean_difference(refined, 255 * ground_truth)
        < compute_mean_difference(bilinear, 255 * ground_truth) / 3
    )


def test_refine_preserves_mask_contour_on_uniform_image():
    gray = np.full((480, 640, 3), 128, np.uint8)
    bilinear = make_matte(gray, make_disk_mask(), refine=False)
    guided = make_matte(gray, make_disk_mask()).alpha
    assert compute_mean_difference(guided > 127, bilinear.alpha > 127) < 0.002
    assert np.array_equal(
        guided[bilinear.alpha % 255 == 0], bilinear.alpha[bilinear.alpha % 255 == 0]
    )
    assert (
        compute_mean_difference(
            bilinear.alpha, resize(np.round(255 * bilinear.saliency).astype("uint8"), (480, 640))
        )
        < 0.1
    )


@pytest.mark.parametrize(("subject", "background"), [(RED, GREEN), (WHITE, (0, 0, 0))])
@pytest.mark.parametrize("softness", [1, 12])
def test_cutout_edge_pixels_have_foreground_color(subject, background, softness):
    ground_truth = make_disk_mask(softness=softness)
    cutout = np.asarray(
        Effect()(make_matte(blend_colors(ground_truth, subject, background), ground_truth)), int
    )
    is_edge = (cutout[..., 3] > 25) & (cutout[..., 3] < 230)
    assert is_edge.sum() > 300
    assert abs(cutout[is_edge, :3] - subject).max() < 25  # a tenth of the range
    assert not cutout[cutout[..., 3] == 0].any()


@pytest.mark.parametrize("background", ["blue", "#00f", (0, 0, 255), "image"])
def test_replace_with_opaque_background_returns_rgb(background, tmp_path):
    if background == "image":  # the center crop to the image's aspect ratio is blue
        background_pixels = np.zeros((30, 100, 3), np.uint8)
        background_pixels[:, 25:75, 2] = 255
        background = save_image(tmp_path / "a.png", background_pixels)
    pixels = np.dstack(
        [blend_colors(make_disk_mask(), RED, GREEN), np.uint8(255 * make_disk_mask(250))]
    )
    result = Effect("replace", background)(make_matte(pixels, make_disk_mask()))
    assert result.mode == "RGB"
    assert compute_mean_difference(result, blend_colors(make_disk_mask(), RED, (0, 0, 255))) < 0.3


def test_replace_converts_background_to_image_color_profile():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = (
        srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    )
    image = Image.fromarray(blend_colors(make_disk_mask(), RED, GREEN))
    image.info["icc_profile"] = swapped_profile
    result = Effect("replace", "red")(make_matte(image, make_disk_mask()))
    assert result.getpixel((0, 0)) == (0, 0, 255)
    assert result.info["icc_profile"] == swapped_profile


def test_replace_preserves_background_alpha():
    result = Effect("replace", "#0000ff80")(
        make_matte(blend_colors(make_disk_mask(), RED, GREEN), make_disk_mask())
    )
    assert [result.getpixel(x) for x in ((0, 0), (320, 240))] == [(0, 0, 255, 128), (*RED, 255)]


def test_blur_smooths_background_without_foreground_halo():
    stripes = np.where(np.arange(640)[:, None] % 16 < 8, (0, 200, 0), (0, 0, 200))
    result = np.asarray(
        Effect("blur", strength=3)(
            make_matte(blend_colors(make_disk_mask(), (255, 0, 0), stripes), make_disk_mask())
        )
    )
    is_outside = (
        make_disk_mask(163) == 0
    )  # 2 model pixels outside, where an unweighted blur has red=70
    assert result[is_outside, 0].max() < 5
    assert abs(result[:60, 30:-30, 1:].astype(int) - 100).max() < 15
    assert (result[make_disk_mask(135) == 1] == (255, 0, 0)).all()


def test_crop_applies_margin_and_aspect_or_returns_full_image():
    pixels = blend_colors(make_disk_mask(100), RED, GREEN)
    assert Effect("crop", margin=0.25)(
        make_matte(pixels, make_disk_mask(100))
    ).size == pytest.approx((300, 300), abs=3)
    assert Effect("crop", margin=0, aspect="2:1")(
        make_matte(pixels, make_disk_mask(100))
    ).size == pytest.approx((400, 200), abs=3)
    assert Effect("crop")(make_matte(pixels, 0 * make_disk_mask())).size == (640, 480)


@given(
    st.lists(st.integers(0, 300), min_size=2, max_size=2, unique=True).map(sorted),
    st.lists(st.integers(0, 200), min_size=2, max_size=2, unique=True).map(sorted),
    st.floats(0, 2),
    st.none() | st.floats(0.2, 5),
)
def test_crop_window_is_within_image_and_contains_box(xs, ys, margin, aspect):
    left, top, right, bottom = compute_window(np.ravel([xs, ys], "F"), (200, 300), margin, aspect)
    assert 0 <= left < right <= 300
    assert 0 <= top < bottom <= 200
    if aspect:
        assert right - left == pytest.approx(aspect * (bottom - top), abs=1 + aspect)
    if aspect is None or (right - left < 300 and bottom - top < 200):
        assert left <= xs[0] < xs[1] <= right
        assert top <= ys[0] < ys[1] <= bottom


@pytest.mark.parametrize("mode", [x for x in MODES if x != "replace"])
def test_effect_preserves_source_transparency(mode):
    disk = make_disk_mask()
    source_alpha = np.uint8(255 * (1 - make_disk_mask(40)))
    pixels = np.dstack([blend_colors(disk, RED, GREEN), source_alpha])
    result = Effect(mode)(make_matte(pixels, disk))
    alpha = result if mode == "mask" else result.getchannel("A")
    x, y = result.width // 2, result.height // 2
    assert [alpha.getpixel((x, y)), alpha.getpixel((x + 100, y))] == [0, 255]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (40_000, 2)])
@pytest.mark.parametrize("probability", [0, 0.5, 1])
def test_effect_handles_extreme_shapes_and_constant_saliency(mode, size, probability):
    color = np.full(3, 90)
    expected_pixel = {
        "cutout": [*color * (probability > 0), 255 * probability],
        "mask": 255 * probability,
        "replace": WHITE + probability * (color - WHITE),
        "blur": color,
        "crop": color,
        "overlay": color + probability / 2 * (OVERLAY_COLOR - color),
    }[mode]
    pixels = np.full((*size, 3), color, np.uint8)
    result = Effect(mode)(make_matte(pixels, np.full(size, probability, "float32")))
    assert result.size == size[::-1]
    assert abs(np.asarray(result, float) - expected_pixel).max() <= 1
