"""The input ranges that encoders expect, and their detection for a user's encoder."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers, ops

from keras_sod.layers.base import Tensor

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])
# The scale and offset that each mode applies to values in 0–255.
PREPROCESSING_MODES = {
    "none": (1.0, 0.0),
    "unit": (1 / 255, 0.0),
    "symmetric": (1 / 127.5, -1.0),
    "imagenet": ((1 / (255 * _IMAGENET_STD)).tolist(), (-_IMAGENET_MEAN / _IMAGENET_STD).tolist()),
    "caffe": (1.0, [-103.939, -116.779, -123.68]),  # in BGR order
}
# A layer name that identifies each family of keras.applications, also in a model derived from it,
# and the mode of that family without built-in preprocessing. The first match applies.
_APPLICATION_MODES = {
    "conv2_block1_preact_bn": "symmetric",  # ResNet V2
    "conv2_block1_0_conv": "caffe",  # ResNet
    "conv2_block1_0_relu": "imagenet",  # DenseNet
    "block1_conv1_act": "symmetric",  # Xception
    "block1_conv2": "caffe",  # VGG
    "conv_dw_1": "symmetric",  # MobileNet
    "expanded_conv_depthwise": "symmetric",  # MobileNet V2 and V3
    "block1a_project_conv": "symmetric",  # EfficientNet V1 and V2
    "_stage_0_block_0_depthwise_conv": "imagenet",  # ConvNeXt, after the model's name
    "mixed0": "symmetric",  # Inception V3
    "mixed_5b": "symmetric",  # Inception-ResNet V2
    "stem_conv1": "symmetric",  # NASNet
}
_KERAS_HUB_MODES = {"ViTBackbone": "symmetric", "XceptionBackbone": "symmetric"}
_ARITHMETIC_OPERATIONS = ("Add", "Divide", "Multiply", "Subtract", "TrueDivide")


def apply_preprocessing(images: Tensor, mode: str, name: str) -> Tensor:
    """Convert RGB in 0–255 to the range of `mode`, in float32."""
    if mode == "caffe":
        images = ops.concatenate(ops.split(images, 3, axis=-1)[::-1], axis=-1)
    return layers.Rescaling(*PREPROCESSING_MODES[mode], dtype="float32", name=name)(images)


def detect_preprocessing(model: keras.Model) -> str:
    """Return the mode that converts RGB in 0–255 to the input that `model` expects."""
    for operation in _iterate_operations(model):
        if isinstance(operation, layers.Rescaling):
            return "unit" if np.abs(operation.scale).max() > 1 else "none"
        if isinstance(operation, layers.Normalization):
            mean = np.abs(ops.convert_to_numpy(ops.cast(operation.mean, "float32"))).max()
            return "unit" if 0 < mean <= 1 else "none"
        if type(operation).__name__ in _ARITHMETIC_OPERATIONS:
            return "none"
        if is_keras_hub_model(operation):
            return _KERAS_HUB_MODES.get(type(operation).__name__, "imagenet")
        if not isinstance(operation, keras.Model) and getattr(operation, "weights", None):
            break
    return find_application_mode(model) or "imagenet"


def find_application_mode(model: keras.Model) -> str | None:
    """Return the mode of the keras.applications family whose layers `model` has, if any."""
    names = [operation.name for operation in _iterate_operations(model)]
    for marker, mode in _APPLICATION_MODES.items():
        if marker in names or (marker.startswith("_") and any(x.endswith(marker) for x in names)):
            return mode
    return None


def is_keras_hub_model(operation: keras.Operation) -> bool:
    is_model = isinstance(operation, keras.Model)
    return is_model and type(operation).__module__.startswith("keras_hub.")


def _iterate_operations(operation: keras.Operation) -> Iterator[keras.Operation]:
    """Yield a model and then its layers and operations, recursively, from input to output."""
    yield operation
    if isinstance(operation, keras.Model):
        for child in getattr(operation, "operations", operation.layers):
            yield from _iterate_operations(child)
