import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from support import save_image

from keras_sod import InputError
from keras_sod.data.mask_inference import infer_mask_encoding
from keras_sod.utils.image_io import open_upright_image


def read_masks(paths, foreground=None):
    encoding, _ = infer_mask_encoding(paths, foreground)
    return [encoding.decode_mask(open_upright_image(path)) for path in paths]


def read_mask(path, foreground=None):
    return read_masks([path], foreground)[0]


def make_palette_image(indices, *colors):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for color in colors for value in color])
    return image


def map_to_colors(indices, *colors):
    return np.array(colors, np.uint8)[indices.astype(int)]


BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (128, 0, 0), (0, 128, 0)
MASK_ENCODERS = {
    "0-255.png": lambda x: x.astype(np.uint8) * 255,
    "0-1.png": lambda x: x.astype(np.uint8),
    "one-id.png": lambda x: x.astype(np.uint8) * 38,
    "one-bit.png": lambda x: x,
    "palette.png": lambda x: make_palette_image(x, BLACK, RED),
    "palette-reversed.png": lambda x: make_palette_image(~x, WHITE, BLACK),
    "palette-viridis.png": lambda x: make_palette_image(x, (68, 1, 84), (253, 231, 36)),
    "palette-all-black.png": lambda x: make_palette_image(x, BLACK, BLACK),
    "palette.gif": lambda x: make_palette_image(x, BLACK, WHITE),
    "white.png": lambda x: map_to_colors(x, BLACK, WHITE),
    "rgb-0-1.png": lambda x: map_to_colors(x, BLACK, (1, 1, 1)),
    "red-0-1.png": lambda x: map_to_colors(x, BLACK, (1, 0, 0)),
    "red.png": lambda x: map_to_colors(x, BLACK, RED),
    "blue.png": lambda x: map_to_colors(x, BLACK, (0, 0, 255)),
    "opaque-rgba.png": lambda x: map_to_colors(x, (*BLACK, 255), (*WHITE, 255)),
    "nearly-opaque.png": lambda x: map_to_colors(x, (*BLACK, 255), (*WHITE, 250)),
    "cutout.png": lambda x: map_to_colors(x, (*WHITE, 0), (9, 9, 9, 255)),
    "gray-alpha.png": lambda x: map_to_colors(x, (255, 0), (255, 255)),
    "16-bit.png": lambda x: x.astype(np.uint16) * 65535,
    "16-bit-0-1.png": lambda x: x.astype(np.uint16),
    "16-bit-0-255.tiff": lambda x: x.astype(np.uint16) * 255,
    "float.tiff": lambda x: x.astype(np.float32),
    "float-0-255.tiff": lambda x: x.astype(np.float32) * 255,
}


@pytest.mark.parametrize("name", MASK_ENCODERS)
def test_every_encoding_decodes_to_same_mask(tmp_path, scene, name):
    assert np.array_equal(
        read_mask(save_image(tmp_path / name, MASK_ENCODERS[name](scene[1] > 0))), scene[1]
    )


@pytest.mark.parametrize("color", [WHITE, (255, 0, 0), (0, 200, 0)])
@pytest.mark.parametrize("quality", [75, 95])
def test_jpeg_mask_binarizes_like_lossless_mask(tmp_path, scene, color, quality):
    mask = read_mask(
        save_image(tmp_path / "a.jpg", map_to_colors(scene[1] > 0, BLACK, color), quality=quality)
    )
    assert ((mask > 128) != (scene[1] > 0)).mean() < 0.002


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
@pytest.mark.parametrize("background", [0, 7, "noise"])
@pytest.mark.parametrize("blur", [0, 2])
def test_soft_edges_and_gray_backgrounds_are_preserved(tmp_path, scene, mode, background, blur):
    if background == "noise":
        background = np.random.default_rng(0).integers(2, 11, scene[1].shape)
    soft = Image.fromarray(scene[1]).filter(ImageFilter.GaussianBlur(blur))
    expected = np.maximum(soft, background).astype(np.uint8)
    path = save_image(tmp_path / "a.png", Image.fromarray(expected).convert(mode))
    assert np.array_equal(read_mask(path), expected)


@pytest.mark.parametrize("name", MASK_ENCODERS)
def test_empty_and_full_masks_use_dataset_encoding(tmp_path, scene, name):
    masks = [scene[1] > 0, np.zeros((9, 9), bool), np.ones((9, 9), bool)]
    if name in ("cutout.png", "gray-alpha.png", "palette-all-black.png"):
        masks.pop()  # a uniform opaque image may or may not be a cutout
    paths = [
        save_image(tmp_path / f"{i}-{name}", MASK_ENCODERS[name](x)) for i, x in enumerate(masks)
    ]
    for decoded, expected in zip(read_masks(paths), masks, strict=True):
        assert np.array_equal(decoded, 255 * expected)


def test_dataset_accepts_mixed_white_on_black_encodings(tmp_path, scene):
    names = "0-255.png one-bit.png palette-reversed.png white.png cutout.png 16-bit.png float.tiff"
    paths = [
        save_image(tmp_path / name, MASK_ENCODERS[name](scene[1] > 0)) for name in names.split()
    ]
    assert all(np.array_equal(mask, scene[1]) for mask in read_masks(paths))


def test_opaque_image_among_cutouts_decodes_to_full_mask(tmp_path, scene):
    alphas = scene[1], np.full_like(scene[1], 255)
    paths = [
        save_image(tmp_path / f"{i}.png", np.dstack([scene[0], x])) for i, x in enumerate(alphas)
    ]
    np.testing.assert_equal(read_masks(paths), alphas)


@pytest.mark.parametrize("level", [60, 100, 128, 200])
def test_antialiased_mask_with_low_object_level_is_rescaled(tmp_path, scene, level):
    soft = np.asarray(Image.fromarray(scene[1]).filter(ImageFilter.GaussianBlur(1)))
    path = save_image(tmp_path / "a.png", np.uint8((soft / 255 * level).round()))
    assert abs(read_mask(path).astype(int) - soft).max() <= 3


@given(
    st.lists(st.integers(1, 255), min_size=2, max_size=2, unique=True),
    st.sampled_from([1, 2, 6]),
    st.booleans(),
)
def test_boundary_label_is_not_decoded_as_foreground(
    tmp_path_factory, levels, border_width, is_palette
):
    ids = np.zeros((48, 48), np.uint8)
    ids[16 - border_width : 32 + border_width, 16 - border_width : 32 + border_width] = levels[1]
    ids[16:32, 16:32] = levels[0]
    palette = np.random.default_rng(0).integers(30, 256, (255, 3)).tolist()
    image = make_palette_image(ids, BLACK, *palette) if is_palette else ids
    path = save_image(tmp_path_factory.mktemp("border") / "a.png", image)
    assert np.array_equal(read_mask(path, str(levels[0])) > 0, ids == levels[0])
    # Both levels count as noisy white.
    if min(levels) >= 250 and not is_palette and border_width == 1:
        assert (read_mask(path)[16:32, 16:32] > 128).all()
        return
    with pytest.raises(InputError, match="several"):
        read_mask(path)


def make_class_ids():
    ids = np.zeros((60, 60), int)
    ids[5:30, 5:30], ids[40:48, 40:48] = 1, 2
    return ids


@pytest.mark.parametrize(
    ("image", "foreground"),
    [
        (make_class_ids().astype(np.uint8), "2"),
        (make_class_ids().astype(np.uint8) + 1, "3"),
        (make_class_ids().astype(np.uint16) * 1000, "2000"),
        (map_to_colors(make_class_ids(), 0, 128, 255), "255"),
        (map_to_colors(make_class_ids(), 0, 255, 1), "1"),
        (make_palette_image(make_class_ids(), BLACK, RED, GREEN), "2"),
        (map_to_colors(make_class_ids(), BLACK, RED, GREEN), "#008000"),
        (map_to_colors(make_class_ids(), BLACK, (255, 0, 0), (0, 0, 64)), "#000040"),
        (map_to_colors(make_class_ids(), BLACK, (255, 0, 0), (255, 60, 0)), "#ff3c00"),
    ],
)
def test_multiclass_mask_requires_foreground_argument(tmp_path, image, foreground):
    path = save_image(tmp_path / "ids.png", image)
    with pytest.raises(InputError, match=r"contain several.*ids\.png.*`foreground`"):
        read_mask(path)
    assert np.array_equal(read_mask(path, foreground), (make_class_ids() == 2) * 255)


def test_foreground_accepts_keywords_and_id_lists(tmp_path):
    path = save_image(tmp_path / "ids.png", make_class_ids().astype(np.uint8))
    assert np.array_equal(read_mask(path, "any"), (make_class_ids() > 0) * 255)
    assert np.array_equal(read_mask(path, "1, 2"), (make_class_ids() > 0) * 255)
    soft = save_image(tmp_path / "soft.png", np.uint8(100 * make_class_ids()))
    assert np.array_equal(read_mask(soft, "soft"), 100 * make_class_ids())
    assert np.array_equal(read_mask(soft, "invert"), 255 - 100 * make_class_ids())
    with pytest.raises(InputError, match="`foreground` takes"):
        read_mask(path, "dog")


def test_rgb_noise_is_rejected_as_mask(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    with pytest.raises(InputError, match="several colors"):
        read_mask(save_image(tmp_path / "a.png", noise))


def test_duts_masks_decode_to_raw_gray_levels(duts_sample):
    paths = list(duts_sample.glob("*/*-Mask/*.png"))
    assert paths
    for path, mask in zip(paths, read_masks(paths), strict=True):
        assert np.array_equal(mask, Image.open(path).convert("L")), path
    for path in paths[::10]:  # the encoding is inferred from this file alone
        assert np.array_equal(read_mask(path), Image.open(path).convert("L")), path
