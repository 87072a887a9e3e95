"""A comparison of exports with Keras that shares no code or image with `export`'s validation."""

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from skimage import data

from keras_sod.inference.runtimes import open_runtime


def build_tiny_model():
    """Return a one-layer model, for tests in which the network does not matter."""
    head = keras.layers.Conv2D(1, 1, activation="sigmoid", kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((64, 64, 3)), head])
    head.kernel.assign(np.reshape([0.02, 0, -0.02], (1, 1, 3, 1)))
    return model


def load_test_images(size):
    """Return a float32 batch of two natural images."""
    images = (Image.fromarray(x).resize(size[::-1]) for x in (data.astronaut(), data.chelsea()))
    return np.array(list(images), np.float32)


def run_artifact(path, images):
    """Return an export's masks, through its runtime's own API and the documented tensor names."""
    if path.is_dir():
        loaded = tf.saved_model.load(str(path))
        return loaded.signatures["serving_default"](images=np.uint8(images))["masks"].numpy()
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(["masks"], {"images": images})[0]
    if path.suffix == ".tflite":
        runner = Interpreter(str(path)).get_signature_runner()
        return np.concatenate([runner(images=image[None])["masks"] for image in images])
    return np.array(list(map(open_runtime(path), np.uint8(images))))[..., None]


def compute_export_errors(path, model):
    """Return each pixel's absolute difference between an export and a float32 `SaliencyModel`."""
    images = load_test_images(model.input_shape[1:3])
    expected = tf.sigmoid(keras.tree.flatten(model(images))[0]).numpy()
    assert np.ptp(expected) > 0.01, "a constant mask would hide most faults"
    masks = run_artifact(path, images)
    assert masks.shape == expected.shape
    return abs(masks - expected)
