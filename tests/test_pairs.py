import shutil
from operator import attrgetter

import numpy as np
import pytest
from support import save_image

from keras_sod import InputError
from keras_sod.data.pairs import find_splits, list_input_images
from keras_sod.data.splits import load_splits

# Sorting would pair these wrongly once "_mask" is appended.
NAMES = ["a", "a b", "a.b.c", "a_", "café [1] 100%", "照片"]
PIXELS = np.zeros((4, 4), np.uint8)


def find_pairs(*arguments):
    splits = find_splits(*arguments).values()
    return [x for split in splits for x in split.pairs], [x for s in splits for x in s.problems]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("DUTS-TR-Image/{}.jpg", "DUTS-TR-Mask/{}.png"),
        ("images/{}.jpg", "ground_truth_mask/{}.png"),
        ("im/{}.png", "gt/{}.png"),
        ("photos/{}.png", "labels/{}.png"),
        ("{}.jpg", "{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "masks/{}.png"),
        ("IMAGES/{}.JPG", "Gt/{}_MASK.PNG"),
        ("DUTS-TR-Image/{}.jpg", "gt/{}.png"),
        ("im/{}.jpg", "DUTS-TR-Mask/{}_mask.png"),
        ("images/cats/{}.jpg", "masks/cats/{}.png"),
        ("cats/images/{}.jpg", "cats/masks/{}.png"),
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("images/face_masks/{}.jpg", "masks/face_masks/{}.png"),
    ],
)
def test_supported_layouts_pair_images_with_masks(tmp_path, image, mask):
    expected = {
        tuple(save_image(tmp_path / pattern.format(name), PIXELS) for pattern in (image, mask))
        for name in NAMES
    }
    directory = (tmp_path / image).parent
    for ignored_name in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt", "__MACOSX/images/z.jpg"):
        (directory / ignored_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / ignored_name).write_text("ignored")
    pairs, problems = find_pairs(tmp_path)
    assert {(pair.image_path, pair.mask_path) for pair in pairs} == expected
    assert not problems
    assert set(list_input_images(tmp_path)) == {image for image, _ in expected}


def test_mixed_layouts_with_repeated_names_are_paired(tmp_path):
    patterns = [
        ("one/images/a.jpg", "one/masks/a.png"),
        ("two/im/a.jpg", "two/gt/a.png"),
        ("three/a.jpg", "three/a.png"),
        ("three/b.png", "three/b_mask.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("val_images/a.jpg", "val_masks/a.png"),
        ("images/cafe\u0301.jpg", "masks/caf\u00e9.png"),
    ]
    expected = {
        tuple(save_image(tmp_path / name, PIXELS) for name in pattern) for pattern in patterns
    }
    pairs, problems = find_pairs(tmp_path)
    assert ({(pair.image_path, pair.mask_path) for pair in pairs}, problems) == (expected, [])


@pytest.mark.parametrize("data", ["set", "set/raw"])
def test_masks_argument_supports_custom_layout(tmp_path, data):
    image, mask = (
        save_image(tmp_path / name, PIXELS) for name in ("set/raw/a.jpg", "set/truth/a.png")
    )
    with pytest.raises(InputError, match="`masks`"):
        find_pairs(tmp_path / data)
    [pair], _ = find_pairs(tmp_path / data, tmp_path / "set/truth")
    assert (pair.image_path, pair.mask_path) == (image, mask)


def test_one_error_lists_every_invalid_file(tmp_path, shapes):
    directory = shutil.copytree(shapes, tmp_path / "set")
    (directory / "masks/001.png").unlink()
    (directory / "images/002.png").unlink()
    (directory / "images/003.png").write_text("not an image")
    save_image(directory / "masks/004.png", PIXELS)
    save_image(directory / "images/005.jpg", PIXELS)
    (directory / "masks/006.png").write_bytes(b"")
    with pytest.raises(InputError) as error_info:
        load_splits(directory)
    lines = str(error_info.value).splitlines()[1:]
    invalid_names = "images/001 masks/002 images/003 masks/004 images/005 masks/006".split()
    assert len(lines) == len(invalid_names)
    assert all(f"{directory / name}.png" in str(lines) for name in invalid_names)


def test_holdout_split_is_stable_and_groups_duplicates(tmp_path, shapes):
    directory = shutil.copytree(shapes, tmp_path / "moved")
    original_names = {pair.name for pair in load_splits(shapes).validation}
    for path in list(directory.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy-{path.stem}"))
    training, validation = attrgetter("training", "validation")(load_splits(directory))
    assert (len(training), len(original_names)) == (72, 4)
    assert {pair.name for pair in validation} == original_names | {
        f"copy-{name}" for name in original_names
    }


def test_val_data_duplicates_are_excluded_from_training(tmp_path, shapes):
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
        shutil.copy(shapes / kind / "007.png", tmp_path / kind / "renamed.png")
    splits = load_splits(shapes, None, tmp_path, None, None)
    assert len(splits.training) == 39
    assert "007" not in {pair.name for pair in splits.training}
