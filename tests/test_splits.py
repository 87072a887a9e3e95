"""Train, validation and test directories below `--data`."""

import json
import shutil

import pytest
from support import TINY

import keras_sod
from keras_sod import InputError
from keras_sod.data.splits import load_splits

SPLIT_SIZES = (6, 3, 2)


def write_splits(directory, shapes, layout="{split}/{kind}", names=("train", "valid", "test")):
    """Write a dataset whose splits use the same file names."""
    indices = iter(range(40))
    for split, count in zip(names, SPLIT_SIZES, strict=True):
        for number, index in zip(range(count * (split is not None)), indices, strict=False):
            for kind in ("images", "masks"):
                target = directory / layout.format(split=split, kind=kind) / f"{number}.png"
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(shapes / kind / f"{index:03}.png", target)
    return directory


def count_images(data, **arguments):
    splits = load_splits(data, **arguments)
    return len(splits.training), len(splits.validation)


def test_train_and_evaluate_use_split_directories(shapes, tmp_path, cli):
    data = write_splits(tmp_path / "set", shapes)
    run = keras_sod.train("fpn", data, output=tmp_path / "run", steps=1, **TINY)
    stored = json.loads((run.folder / "recipe.json").read_text())["data"]
    assert (stored["training_images"], stored["validation_images"]) == SPLIT_SIZES[:2]
    status, output_text = cli("evaluate", f"--data={data}", "--model=fast")
    assert (status, "the test split" in output_text) == (0, True)
    counts = [keras_sod.evaluate(data, "fast", split=x)["images"] for x in ("train", "val", "all")]
    assert counts == [6, 3, 11]


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{kind}/{split}", ("train", "val", "test")),
        ("{split}/{kind}", ("Training", "Validation", "Testing")),
        ("{split}_{kind}", ("train", "val", "test")),
        ("cats/{split}/{kind}/small", ("train", "dev", "test")),
        ("{kind}/{split}", ("train2017", "val2017", "test2017")),
        ("{split}/{kind}", ("DIS-TR", "DIS-VD", "DIS-TE1")),
        ("{split}/{kind}", ("TrainDataset", "ValDataset", "TestDataset")),
        ("{split}/{kind}", ("polyps_train", "polyps_val", "test_hard")),
        ("train_test_split/{split}/{kind}", ("train", "valid", "test")),
        ("{split}/{kind}", (".", "valid", "test")),
    ],
)
def test_common_split_names_and_nestings_are_recognized(shapes, tmp_path, layout, names):
    data = write_splits(tmp_path / "set", shapes, layout, names)
    scores = keras_sod.evaluate(data, "fast")
    assert (scores["images"], scores["split"]) == (2, "test")
    assert count_images(data) == SPLIT_SIZES[:2]


def test_category_directories_are_not_parsed_as_splits(shapes, tmp_path):
    data = write_splits(tmp_path, shapes, "{kind}/{split}", ("car", "test_tube", "contest"))
    assert count_images(data) == (10, 1)
    data = write_splits(tmp_path / "other", shapes, "{kind}/{split}", ("car", "train", "dog"))
    assert "split" not in keras_sod.evaluate(data, "fast")


def test_missing_validation_split_falls_back_to_holdout(shapes, tmp_path):
    assert count_images(write_splits(tmp_path, shapes, names=("train", None, "test"))) == (5, 1)


def test_val_data_overrides_validation_split(shapes, tmp_path):
    data = write_splits(tmp_path, shapes)
    assert count_images(data, val_data=data / "test") == (6, 2)
    assert count_images(data, val_data=data) == (6, 3)


def test_unlabeled_test_split_duplicates_are_excluded_from_training(shapes, tmp_path):
    data = write_splits(tmp_path, shapes)
    shutil.rmtree(data / "test/masks")
    shutil.copy(data / "train/images/4.png", data / "test/images/copy.png")
    assert count_images(data) == (5, 3)
    assert keras_sod.evaluate(data, "fast")["split"] == "validation"


def test_missing_split_raises_input_error(shapes, tmp_path):
    data = write_splits(tmp_path, shapes, names=(None, None, "test"))
    with pytest.raises(InputError, match="no training split"):
        count_images(data)
    with pytest.raises(InputError, match="Choose from: test, all"):
        keras_sod.evaluate(data, "fast", split="validation")


@pytest.mark.parametrize("inputs", [".", "test/images"])
def test_predictions_of_all_or_one_split_match_model_score(shapes, tmp_path, inputs):
    data = write_splits(tmp_path / "set", shapes)
    images = shutil.copytree(data, tmp_path / "copy", ignore=shutil.ignore_patterns("masks"))
    keras_sod.predict(images / inputs, "fast", output=tmp_path / "maps", mode="mask")
    expected = keras_sod.evaluate(data, "fast")["mae"]
    assert keras_sod.evaluate(data, predictions=tmp_path / "maps")["mae"] == pytest.approx(expected)
