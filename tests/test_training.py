import csv
import json
import math
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file
from support import ROOT, TINY, format_flags, read_pairs, run_python

import keras_sod
from keras_sod import InputError
from keras_sod.layers.traversal import list_layers
from keras_sod.models.registry import get_model_options
from keras_sod.training.config import resolve_run_config
from keras_sod.training.recipes import Recipe, get_named_recipe
from keras_sod.utils import hardware


def copy_pairs(source, directory, count):
    for pair in read_pairs(source)[:count]:
        for kind, path in (("images", pair.image_path), ("masks", pair.mask_path)):
            (directory / kind).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / kind / path.name)
    return directory


def test_run_learns_and_writes_its_files(trained):
    rows = list(csv.DictReader((trained.folder / "history.csv").read_text().splitlines()))
    assert [row["step"] for row in rows] == ["0", "50", "100", "150"]
    assert trained.best["val_iou"] == max(float(row["val_iou"]) for row in rows) > 0.85
    recipe = json.loads((trained.folder / "recipe.json").read_text())
    assert (recipe["recipe"]["steps"], recipe["data"]["validation_images"]) == (150, 4)
    assert Image.open(trained.folder / "progress.png").size == (1000, 750)
    events = [
        x
        for f in trained.folder.glob("logs/*")
        for x in tf.compat.v1.train.summary_iterator(str(f))
    ]
    assert sorted(x.step for x in events for v in x.summary.value if v.tag == "loss") == [
        0,
        50,
        100,
        150,
    ]


def test_demo_prints_only_its_own_messages(tmp_path):
    result = run_python(ROOT / "train/main.py", "--steps=50", *format_flags(TINY), cwd=tmp_path)
    first_words = [line.split()[0] for line in result.stderr.splitlines()]
    assert first_words == ["No", "Masks:", "Training", "step", "step"]
    assert "demo" in result.stderr
    assert "keras-sod predict image.jpg --model=runs/pfaunet-lite-demo" in result.stdout


def test_fine_tune_with_all_options_on_fewer_images_than_a_batch(trained, shapes, tmp_path):
    data = copy_pairs(shapes, tmp_path / "few", 3)
    Image.new("L", (64, 64)).save(data / "masks/000.png")
    extras = {"ema": 0.9, "teacher": trained.folder, "edge_weight": 5, "scales": (0.7, 1)}
    run = keras_sod.train(
        data=data, init=trained, output=tmp_path / "run", size=96, steps=4, encoder_rate=0, **extras
    )
    before, after = keras_sod.load_model(trained), keras_sod.load_model(run)
    # The saved model may be the start, so the checkpoint shows what training changed.
    tensors = load_file(run.folder / "checkpoint.safetensors")
    after.set_weights([tensors[f"weights/{index}"] for index in range(len(after.weights))])
    assert (after.name, after.input_shape) == ("prnet-lite", (None, 96, 96, 3))
    assert math.isfinite(run.best["loss"])
    np.testing.assert_equal(after.encoder.get_weights(), before.encoder.get_weights())
    change = abs(after.get_layer("d2").kernel - before.get_layer("d2").kernel).numpy().max()
    assert 0 < change < 2e-3
    with pytest.raises(InputError, match="`init` is a prnet-lite"):
        keras_sod.train("pfaunet", data, init=trained)


def test_early_stopping_ends_the_run(shapes, tmp_path):
    constant = {"learning_rate": 0, "freeze_norm": True, "batch_size": 2}
    run = keras_sod.train(
        "fpn", shapes, output=tmp_path, steps=2000, patience=1, **constant, **TINY
    )
    assert run.is_finished
    assert run.history[-1]["step"] == run.best["step"] + 50 < 2000


def test_divergence_raises_an_error_with_its_cause(shapes, tmp_path):
    with pytest.raises(InputError, match=r"diverged.*25 consecutive.*`learning_rate=1e.30`"):
        keras_sod.train("fpn", shapes, output=tmp_path, steps=60, learning_rate=1e30, **TINY)
    assert not (tmp_path / "model.keras").exists()


def test_user_callbacks_are_called_in_order_and_can_stop_the_run(shapes, tmp_path):
    events = []

    class Recorder(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            events.append(("begin", epoch))

        def on_train_batch_end(self, batch, logs=None):
            events.append(("batch", batch))
            assert logs["loss"] > 0
            self.model.stop_training = len(events) == 56

        def on_epoch_end(self, epoch, logs=None):
            events.append(("end", epoch))

    path = tmp_path / "checkpoint.keras"
    callbacks = [
        Recorder(),
        keras.callbacks.ModelCheckpoint(path, save_best_only=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path / "board"),
    ]
    settings = TINY | {"steps": 500, "batch_size": 2, "ema": 0.9, "callbacks": callbacks}
    run = keras_sod.train("fpn", shapes, output=tmp_path / "run", **settings)
    batches = [("batch", index) for index in range(50)]
    assert events == [("begin", 0), *batches, ("end", 0), ("begin", 1), *batches[:3], ("end", 1)]
    assert run.is_finished
    assert [row["step"] for row in run.history] == [0, 50, 53]
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["val_iou"]) for row in rows] == [x["val_iou"] for x in run.history[1:]]
    validation = keras_sod.data.load_dataset(shapes, size=32, split="validation")
    model = keras.saving.load_model(path)
    model.compile()
    expected = min(float(row["val_loss"]) for row in rows)
    assert model.evaluate(validation, verbose=0) == pytest.approx(expected, rel=0.02)


def test_learning_rate_callbacks_are_rejected(shapes):
    with pytest.raises(InputError, match="recipe sets the learning rate"):
        keras_sod.train("fpn", shapes, callbacks=[keras.callbacks.ReduceLROnPlateau()])


def test_default_batch_size_grows_with_the_replica_count():
    def resolve_batch_size(recipe, **settings):
        return resolve_run_config("prnet", None, None, recipe, settings, False, 4).recipe.batch_size

    assert resolve_batch_size("default") == 32
    assert resolve_batch_size("default", batch_size=6) == 6
    assert resolve_batch_size("paper") == 4


def test_schedule_lengths_and_learning_rates():
    assert [Recipe().count_steps(n) for n in (200, 10_000)] == [1768, 12_500]
    assert [Recipe(learning_rate=1).compute_learning_rate(x) for x in (0, 0.025, 0.5, 1)] == [
        0,
        0.4875,
        0.5,
        0,
    ]
    paper = get_named_recipe("paper", get_model_options("prnet"))
    assert paper.compute_learning_rate(0.5) == pytest.approx(1e-3 * 0.5**0.9)
    assert [x.count_steps(100) for x in (paper, paper.override(steps=7))] == [1000, 7]


@pytest.mark.parametrize(
    ("flags", "capability", "has_depthwise", "expected"),
    [
        ({"avx2"}, None, False, "float32"),
        ({"avx512_bf16"}, None, False, "bfloat16"),
        ({"avx512_bf16"}, None, True, "float32"),
        (set(), (6, 1), False, "float32"),
        (set(), (7, 5), False, "float16"),
        (set(), (9, 0), True, "bfloat16"),
    ],
)
def test_auto_precision_follows_the_hardware(
    monkeypatch, flags, capability, has_depthwise, expected
):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    monkeypatch.setattr(hardware, "read_cpu_flags", lambda: flags)
    monkeypatch.setattr(hardware, "lacks_avx512", lambda: "avx2" in flags)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a GPU"] * bool(capability))
    details = {"compute_capability": capability}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    assert hardware.select_precision(has_depthwise) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pfaunet", "prnet"])
def test_full_models_overfit_four_images(name, duts_sample, tmp_path):
    data = copy_pairs(duts_sample / "DUTS-TR", tmp_path / "few", 4)
    plain = {"flip": False, "rotation": 0, "crop": (1,), "jitter": 0, "batch_size": 4}
    run = keras_sod.train(name, data, output=tmp_path / "run", size=128, steps=150, **plain)
    scores = keras_sod.evaluate(data, run)
    print(name, scores)
    assert scores["mae"] < 0.015
    assert scores["s_measure"] > 0.96


@pytest.mark.parametrize(("model", "size"), [("pfaunet-lite", 64), ("prnet-dinov2", 72)])
def test_demo_size_is_valid_for_the_encoder(model, size):
    assert resolve_run_config(model, None, None, "default", {}, is_demo=True).options.size == size


def test_custom_encoder_keeps_its_frozen_layers_and_resumes_exactly(shapes, tmp_path):
    """It has a scalar weight, a batch norm and a random seed, all of which are checkpointed."""
    images = keras.Input((None, None, 3))
    x, features = keras.layers.Normalization()(images), []
    for index in range(4):
        x = keras.layers.Conv2D(8, 3, 2, "same", name=f"conv{index}", trainable=index > 0)(x)
        features.append(x := keras.layers.Dropout(0.3)(keras.layers.BatchNormalization()(x)))
    encoder = keras.Model(images, features)
    settings = {"data": shapes, "backbone": encoder, "size": 32, "width": 4, "steps": 3}
    expected = keras_sod.train("fpn", output=tmp_path / "uninterrupted", **settings)
    keras_sod.train("fpn", output=tmp_path / "resumed", pause_after=0, **settings)
    actual = keras_sod.train("fpn", output=tmp_path / "resumed", **settings)
    np.testing.assert_equal(
        *(load_file(x.folder / "checkpoint.safetensors") for x in (actual, expected))
    )
    trained = {layer.name: layer for layer in list_layers(keras_sod.load_model(actual).encoder)}
    names = ("conv0", "conv1")
    is_unchanged = [np.array_equal(trained[x].kernel, encoder.get_layer(x).kernel) for x in names]
    assert is_unchanged == [True, False]
