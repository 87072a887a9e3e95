import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import find_free_port, format_flags, run_python

import keras_sod

TWO_DEVICES = """
import sys
from keras_sod.utils.tf_setup import start_tensorflow
start_tensorflow()
import tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""
TRAIN_MIRRORED = f"""{TWO_DEVICES}
sizes, all_reduce = [], tf.distribute.ReplicaContext.all_reduce

def record_all_reduce(self, operation, value, *arguments):
    if self.num_replicas_in_sync > 1:
        sizes.extend(x.shape.num_elements() for x in tf.nest.flatten(value))
    return all_reduce(self, operation, value, *arguments)

tf.distribute.ReplicaContext.all_reduce = record_all_reduce
from keras_sod.cli.main import run_cli
assert run_cli([*sys.argv[1:], "--strategy=mirrored"]) == 0
# Batch norms reduce three values for each channel. All gradients take one call on each replica.
assert sum(size > 3 * 512 for size in sizes) == 2, sizes
"""
# A pretrained encoder with frozen norms is well conditioned, so rounding errors do not accumulate.
SETTINGS = {"model": "fpn-pr", "backbone": "resnet18", "size": 64, "width": 8, "steps": 5}
SETTINGS |= {"precision": "float32", "ema": 0.5}


def train_on_devices(flags):
    assert "2 CPU devices" in run_python("-c", TRAIN_MIRRORED, "train", *flags).stderr


def train_on_workers(flags):
    cluster = {"worker": [f"127.0.0.1:{find_free_port()}" for _ in range(2)]}

    def run_worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return run_python("-m", "keras_sod", "train", *flags, env={"TF_CONFIG": config})

    with ThreadPoolExecutor(2) as pool:
        assert all("2 CPU devices" in result.stderr for result in pool.map(run_worker, range(2)))


@pytest.mark.parametrize(
    ("train", "optimizer", "batch_size", "accumulate"),
    [
        (train_on_devices, "sgd", 5, 2),
        (train_on_workers, "sgd", 5, 1),
        (train_on_devices, "adamw", 1, 1),
        pytest.param(train_on_workers, "adamw", 4, 2, marks=pytest.mark.slow),
    ],
)
def test_two_replicas_match_one_device(shapes, tmp_path, train, optimizer, batch_size, accumulate):
    settings = SETTINGS | {"data": shapes, "optimizer": optimizer, "batch_size": batch_size}
    settings |= {"accumulate": accumulate}
    one = keras_sod.train(output=tmp_path / "one", **settings)
    # The first step is taken on one device, so this also resumes on another device count.
    if train is train_on_workers:
        keras_sod.train(output=tmp_path / "two", pause_after=0, **settings)
    train(format_flags(settings | {"output": tmp_path / "two"}))
    two = keras_sod.train(output=tmp_path / "two", **settings)  # finished: only reads its history
    first, second = (load_file(run.folder / "checkpoint.safetensors") for run in (one, two))
    keys = [key for key in first if key.startswith(("weights", "averages"))]
    differences = np.concatenate([abs(first[key] - second[key]).ravel() for key in keys])
    print(f"largest {differences.max():.1e}, mean {differences.mean():.1e}")
    assert (differences.max() if optimizer == "sgd" else differences.mean()) < 1e-5
    assert two.best["val_mae"] == pytest.approx(one.best["val_mae"], abs=1e-3)
    assert two.best["loss"] == pytest.approx(one.best["loss"], rel=1e-3)
    np.testing.assert_allclose(
        *(np.concatenate(keras_sod.load_model(x).get_weights(), None) for x in (one, two)),
        atol=5e-3,
    )


FIT_MIRRORED = f"""{TWO_DEVICES}
import keras, keras_sod, numpy as np
dataset = keras_sod.data.load_dataset(sys.argv[1], size=64)
images, masks = (np.concatenate(x) for x in zip(*dataset))
results = []
for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])):
    with strategy.scope():
        model = keras_sod.create_model("fpn-pr", backbone="resnet18", size=64, width=8)
        model.encoder.trainable = False
        model.set_weights(initial := initial if results else model.get_weights())
        model.compile(keras.optimizers.SGD(0.1), metrics=[keras_sod.metrics.MeanAbsoluteError()])
    model.fit(images[:24], masks[:24], batch_size=12, shuffle=False, verbose=0)
    # The last batch has one image, which leaves a replica without any.
    _, mae = model.evaluate(images[:13], masks[:13], batch_size=12, verbose=0)
    results.append(np.concatenate([mae, *model.get_weights()], axis=None))
np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)
"""


def test_fit_on_two_replicas_matches_one_device(shapes):
    run_python("-c", FIT_MIRRORED, shapes)  # the script asserts
