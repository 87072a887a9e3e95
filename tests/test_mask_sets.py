"""Inference of a dataset's mask encoding, through the public interface."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import TINY, save_image

import keras_sod
from keras_sod import InputError

OBJECT = np.zeros((60, 80), bool)
OBJECT[15:45, 20:60] = True
BORDER = np.zeros_like(OBJECT)
BORDER[13:47, 18:62] = ~OBJECT[13:47, 18:62]


def write_dataset(directory, masks, suffix="png"):
    for index, mask in enumerate(masks):
        save_image(
            directory / f"set/images/{index}.png", np.full((*OBJECT.shape, 3), index, np.uint8)
        )
        save_image(directory / f"set/masks/{index}.{suffix}", mask)
        save_image(directory / f"maps/{index}.png", OBJECT)
    return {"data": directory / "set", "predictions": directory / "maps"}


def make_mask(object_value, border_value=0, background=0, dtype=np.uint8):
    values = np.array(np.broadcast_arrays(background, object_value, border_value), dtype)
    return values[OBJECT + 2 * BORDER]


def blur_mask(mask):
    return Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1))


@pytest.mark.parametrize(
    ("masks", "values", "foreground"),
    [
        ([make_mask(1, 255)], "0, 1, 255", "1"),
        ([make_mask(100, 255)], "0, 100, 255", "100"),
        ([make_mask(1, 65535, dtype=np.uint16)], "0, 1, 65535", "1"),
        ([make_mask(1, 3, background=2)], "1, 2, 3", "1"),
        ([make_mask(1), make_mask(2)], "0, 1, 2", "any"),
        ([make_mask(1), *[make_mask(255)] * 9], "0, 1, 255", "any"),
        ([make_mask((128, 0, 0), (224, 224, 192))], "#800000, #e0e0c0", "#800000"),
        ([make_mask((255, 0, 0)), make_mask((0, 255, 0))], "#ff0000, #00ff00", "any"),
        ([make_mask((255, 0, 0)), make_mask((255, 255, 255))], "#ff0000, #ffffff", "any"),
        ([make_mask((1, 0, 0)), make_mask((0, 1, 0))], "#010000, #000100", "any"),
        ([make_mask((255, 0, 0, 255), (0, 0, 255, 255))], "#", "red"),
    ],
)
def test_ambiguous_dataset_error_lists_mask_values(tmp_path, masks, values, foreground):
    arguments = write_dataset(tmp_path, masks)
    with pytest.raises(InputError, match=rf"several.*\({values}.*masks/\d\.png.*`foreground`"):
        keras_sod.evaluate(**arguments)
    assert keras_sod.evaluate(**arguments, foreground=foreground)["mae"] < 0.06


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [(make_mask(1), "jpg"), (make_mask(100, 255), "jpg"), (blur_mask(make_mask(90, 255)), "png")],
)
def test_lossy_class_ids_are_rejected(tmp_path, mask, suffix):
    with pytest.raises(InputError, match="several levels"):
        keras_sod.evaluate(**write_dataset(tmp_path, [mask], suffix))


def test_error_names_class_id_file_among_soft_masks(tmp_path):
    with pytest.raises(InputError, match=r"\(0, 1, 255\).*see \S*masks/0\.png\."):
        keras_sod.evaluate(
            **write_dataset(tmp_path, [make_mask(1), *[blur_mask(make_mask(255))] * 9])
        )


@pytest.mark.parametrize("border_value", [-1, np.nan, np.inf])
def test_negative_or_nonfinite_mask_is_rejected(tmp_path, border_value):
    masks = [make_mask(1, dtype=np.float32), make_mask(1, border_value, dtype=np.float32)]
    with pytest.raises(InputError, match=r"masks/1\.tiff has values from"):
        keras_sod.evaluate(**write_dataset(tmp_path, masks, "tiff"))


def test_evaluate_prints_encoding_and_mean_foreground(tmp_path, cli):
    arguments = write_dataset(tmp_path, [make_mask(1), make_mask(0)])
    status, output_text = cli("evaluate", *(f"--{name}={x}" for name, x in arguments.items()))
    assert status == 0
    assert "the object is level 1 (8-bit). Mean foreground: 12.5%" in output_text


@pytest.mark.parametrize(
    ("mask", "foreground", "message"),
    [
        (make_mask(0), None, "Every mask is empty"),
        (make_mask(1, 2), "7", "`foreground=7` matches nothing.*0, 1, 2"),
        (make_mask((255, 0, 0)), "blue", "matches nothing.*#ff0000"),
        (make_mask(1), "soft", "matches nothing"),
        (make_mask(0, 255, background=255), None, "inverted"),
    ],
)
def test_empty_or_inverted_dataset_is_rejected(tmp_path, mask, foreground, message):
    arguments = write_dataset(tmp_path, [mask] * 2)
    with pytest.raises(InputError, match=message):
        keras_sod.evaluate(**arguments, foreground=foreground)
    with pytest.raises(InputError, match=message):
        keras_sod.train(
            "fpn", arguments["data"], foreground=foreground, output=tmp_path, steps=1, **TINY
        )


@pytest.mark.parametrize(
    "prediction",
    [
        make_mask(1, dtype=np.uint16),
        make_mask(9, 4, 4, np.float32),
        make_mask(3, -2, -2, np.float32),
    ],
)
def test_score_is_invariant_to_prediction_range(tmp_path, prediction):
    data = write_dataset(tmp_path, [make_mask(255)])["data"]
    directory = save_image(tmp_path / "wide/0.tiff", prediction).parent
    assert keras_sod.evaluate(data, predictions=directory)["mae"] < 1e-6
