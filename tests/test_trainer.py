"""One update of `Trainer`, against the equations and against `fit`."""

import itertools
import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import TINY

import keras_sod
from keras_sod.layers.traversal import list_layers
from keras_sod.models.saliency_model import use_dtype_policy
from keras_sod.training.distribution import DistributionContext
from keras_sod.training.optimizers import ReplicaUpdater
from keras_sod.training.recipes import Recipe
from keras_sod.training.trainer import Trainer

SAMPLES = np.random.default_rng(0).random((4, 32, 32, 4), np.float32)
IMAGES, MASKS = tf.constant(255 * SAMPLES[..., :3]), tf.constant(SAMPLES[..., 3:].round())
BATCHES = itertools.repeat((IMAGES, MASKS))


def create_trainer(name="fpn", options=TINY, policy="float32", **recipe):
    with use_dtype_policy(policy):
        model = keras_sod.create_model(name, **options)
    return Trainer(model, Recipe(**{"batch_size": 4} | recipe), DistributionContext())


def read_state(trainer):
    slots = [x for group in trainer.updaters[0].groups for x in group.optimizer.variables]
    return [x.numpy() for x in trainer.model.weights + slots if x.name != "learning_rate"]


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_updates_follow_their_equations(name):
    """A kernel at half the rate, a bias, and a statistic; AdamW decays only the kernel."""
    rng = np.random.default_rng(0)
    expected, first_moment, second_moment = rng.normal(size=10), 0, 0
    weights = [
        tf.Variable(x, dtype="float32")
        for x in (expected[:6].reshape(3, 2), expected[6:8], expected[8:])
    ]
    recipe = Recipe(optimizer=name, weight_decay=0.1, clip_norm=2, ema=0.2)
    updater = ReplicaUpdater(weights, [0.5, 1.0, 0.0], recipe, "float32")
    for step in (1, 2, 3, 4):
        gradient = rng.normal(0, 0.3 * step, 8)
        weights[2].assign_add([1.0, 2.0])
        updater.update_weights(
            tf.constant(0.2 / step), tf.constant(7.0), tf.constant(gradient, "float32")
        )
        gradient *= min(2 / np.linalg.norm(gradient), 1)
        rate = 0.2 / step * np.repeat([0.5, 1], [6, 2])
        if name == "sgd":
            first_moment = 0.9 * first_moment + gradient + 0.1 * expected[:8]
            change = rate * first_moment
        else:
            first_moment = 0.9 * first_moment + 0.1 * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            change = first_moment / (1 - 0.9**step) / np.sqrt(second_moment / (1 - 0.999**step))
            change = rate * (change + np.repeat([0.1, 0], [6, 2]) * expected[:8])
        expected = expected - [*change, -1, -2]
        if step == 1:
            average = expected
        average = average + (1 - min(0.2, step / (step + 9))) * (expected - average)
    np.testing.assert_allclose(np.concatenate(weights, axis=None), expected, atol=1e-5)
    actual = np.concatenate([group.get_slot("average") for group in updater.groups])
    np.testing.assert_allclose(actual, average, atol=1e-5)
    assert updater.loss.numpy() == 7


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_non_finite_step_changes_nothing(policy):
    trainer = create_trainer(policy=policy, freeze_norm=False, ema=0.9)
    optimizer, batches = trainer.updaters[0].optimizer, BATCHES
    if policy == "float32":
        assert trainer.run_step(BATCHES, 1e-3) > 0
        batches = iter([(IMAGES * 1e36, MASKS)])  # this overflows the norms' statistics too
    else:
        optimizer.dynamic_scale.assign(2.0**100)
    expected = read_state(trainer)
    assert math.isnan(trainer.run_step(batches, 1e-3))
    np.testing.assert_equal(read_state(trainer), expected)
    if policy != "float32":
        assert optimizer.dynamic_scale.numpy() == 2.0**99
        optimizer.dynamic_scale.assign(4.0)
    assert trainer.run_step(BATCHES, 1e-3) > 0
    assert not np.array_equal(read_state(trainer)[0], expected[0])


def test_accumulated_gradients_are_averaged_and_then_clipped():
    recipe = {"optimizer": "sgd", "weight_decay": 0, "encoder_rate": 0, "clip_norm": 0.01}
    trainer = create_trainer(batch_size=2, accumulate=2, **recipe)
    model, halves = trainer.model, [(IMAGES[:2], MASKS[:2]), (IMAGES[2:], MASKS[2:])]
    loss_function = keras_sod.losses.HybridLoss(("bce", "iou"), from_logits=True)
    velocities = [0] * len(model.trainable_weights)
    for _ in range(2):  # the second update shows that the accumulator was cleared
        with tf.GradientTape() as tape:
            loss = sum(loss_function(y, model(x, training=True)) for x, y in halves) / 2
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_weights), 0.01)
        velocities = [0.9 * v + 10 * g for v, g in zip(velocities, gradients, strict=True)]
        expected = [w - v for w, v in zip(model.trainable_weights, velocities, strict=True)]
        assert float(trainer.run_step(iter(halves), 10.0)) == pytest.approx(float(loss), 1e-4)
        for weight, value in zip(model.trainable_weights, expected, strict=True):
            np.testing.assert_allclose(weight.numpy(), value, atol=1e-5)


def test_every_weight_is_averaged_for_validation_and_restored_exactly():
    trainer, snapshots = create_trainer(frozen_layers=3, freeze_norm=False, ema=0.1), []
    kernels = [layer.kernel for layer in trainer.model.encoder.layers if layer.weights]
    initial_kernels = [kernel.numpy() for kernel in kernels]
    for _ in range(2):
        trainer.run_step(BATCHES, 1e-2)
        snapshots.append(trainer.model.get_weights())
    with trainer.use_averaged_weights():
        for actual, first, second in zip(trainer.model.get_weights(), *snapshots, strict=True):
            np.testing.assert_allclose(actual, 0.1 * first + 0.9 * second, rtol=1e-5, atol=1e-6)
    np.testing.assert_equal(trainer.model.get_weights(), snapshots[1])
    assert list(map(np.array_equal, kernels, initial_kernels))[:4] == [True, True, True, False]


def test_fit_and_train_give_the_same_weights(shapes, tmp_path):
    options = {"backbone": "resnet18", "size": 64, "width": 8}
    recipe = {"optimizer": "sgd", "learning_rate": 0.01, "weight_decay": 0, "encoder_rate": 1}
    recipe |= {"warmup": 0, "decay_power": 0, "clip_norm": 1, "full_size_sides": True}
    keras.utils.set_random_seed(0)
    model = keras_sod.create_model("pfaunet-lite", **options)
    model.save(tmp_path / "initial.keras")
    initial_weights = model.get_weights()
    for layer in list_layers(model.encoder):  # as `freeze_norm`; else rounding errors grow quickly
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9, global_clipnorm=1))
    model.fit(
        keras_sod.data.load_dataset(shapes, size=64, batch_size=18, training=True),
        epochs=2,
        verbose=0,
    )

    class WeightRecorder(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            self.weights = self.model.get_weights()

    keras_sod.train(
        data=shapes,
        init=tmp_path / "initial.keras",
        output=tmp_path / "run",
        precision="float32",
        callbacks=[recorder := WeightRecorder()],
        **recipe | {"steps": 4, "batch_size": 18},
    )
    initial, expected, actual = (
        np.concatenate(x, axis=None)
        for x in (initial_weights, model.get_weights(), recorder.weights)
    )
    print(f"largest difference {abs(actual - expected).max():.1e}")
    assert abs(actual - expected).max() < 1e-4
    assert abs(actual - expected).mean() < 1e-3 * abs(expected - initial).mean()


@pytest.mark.parametrize("name", ["pfaunet", "prnet"])
def test_gpu_step_compiles_with_xla_and_has_no_host_synchronization(name, monkeypatch):
    for module in ("backend", "onednn"):
        monkeypatch.setattr(f"keras_sod.utils.{module}.is_tensorflow_on_cpu", lambda: False)
    options = {"backbone_weights": None, "size": 32, "width": 8}
    trainer = create_trainer(name, options, "mixed_bfloat16", freeze_norm=False, ema=0.9)
    step = tf.function(trainer.model.train_step, jit_compile=True, autograph=False)
    hlo = step.experimental_get_compiler_ir((IMAGES, MASKS, tf.ones(4)))("hlo")
    operations = set(re.findall(r"\s([a-z-]+)\(", hlo))
    assert {"convolution", "is-finite"} <= operations
    # A GPU needs the host for these.
    assert not operations & {"conditional", "while", "custom-call", "send", "recv", "outfeed"}


def test_run_step_reads_no_value_from_the_device(monkeypatch):
    trainer = create_trainer(accumulate=2, ema=0.9)
    tensor_type = type(trainer.run_step(BATCHES, 1e-3))
    with monkeypatch.context() as patch:
        patch.setattr(tensor_type, "_numpy", lambda _: pytest.fail("the host read a tensor"))
        loss = trainer.run_step(BATCHES, 1e-3)
        with pytest.raises(pytest.fail.Exception):
            float(loss)
    assert loss > 0
