"""The classes and functions that a stored Keras config may name.

Keras's safe mode blocks only Python bytecode. It still builds any Keras or registered class, and
some of those open a path from their config (`TFSMLayer`, `StringLookup`, tokenizers).
"""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import keras

from keras_sod.errors import InputError

_KERAS_LAYERS = """
    Activation AdaptiveAveragePooling2D AdaptiveMaxPooling2D Add AdditiveAttention AlphaDropout
    Attention Average AveragePooling1D AveragePooling2D BatchNormalization CenterCrop Concatenate
    Conv1D Conv1DTranspose Conv2D Conv2DTranspose Cropping1D Cropping2D Dense DepthwiseConv1D
    DepthwiseConv2D Dot Dropout ELU EinsumDense Embedding Flatten GaussianDropout GaussianNoise
    GlobalAveragePooling1D GlobalAveragePooling2D GlobalMaxPooling1D GlobalMaxPooling2D
    GroupNormalization GroupQueryAttention Identity InputLayer LayerNormalization LeakyReLU
    MaxPooling1D MaxPooling2D Maximum Minimum MultiHeadAttention Multiply Normalization PReLU
    Permute RMSNormalization RandomBrightness RandomContrast RandomCrop RandomFlip RandomRotation
    RandomTranslation RandomZoom ReLU RepeatVector Rescaling Reshape Resizing SeparableConv1D
    SeparableConv2D Softmax SpatialDropout1D SpatialDropout2D SpectralNormalization Subtract
    UnitNormalization UpSampling1D UpSampling2D ZeroPadding1D ZeroPadding2D
""".split()
# Keys are module names as Keras writes them in a config.
_CLASS_NAMES = {
    "keras": ["DTypePolicy", "Sequential"],
    "keras.layers": _KERAS_LAYERS,
    "keras.src.models.functional": ["Functional"],
    "keras.src.ops.core": "Cast ConvertToTensor Slice SliceUpdate StopGradient Unstack".split(),
    "keras.src.applications.convnext": ["LayerScale", "StochasticDepth"],
    "keras.src.applications.inception_resnet_v2": ["CustomScaleLayer"],
}
# Modules in which every subclass of the base class only computes on tensors.
_BASE_CLASSES = {
    "keras.constraints": keras.constraints.Constraint,
    "keras.initializers": keras.Initializer,
    "keras.regularizers": keras.Regularizer,
    **{
        f"keras.src.ops.{name}": keras.Operation
        for name in ("einops", "image", "linalg", "math", "nn", "numpy")
    },
}
_KERAS_HUB_FAMILIES = """
    cspnet deit densenet dinov2 dinov3 efficientnet hgnetv2 mit mobilenet mobilenetv5 resnet
    swin_transformer vgg vit vit_det xception
""".split()
_KERAS_HUB_PACKAGES = (
    "keras_hub.src.layers.modeling.",
    *(f"keras_hub.src.models.{family}." for family in _KERAS_HUB_FAMILIES),
)
_ACTIVATION_MODULES = ("builtins", "keras.activations", "keras.ops", "keras.ops.nn")
_ACTIVATIONS = {name for name in dir(keras.activations) if not name.startswith("_")}
_ACTIVATIONS -= {"deserialize", "get", "serialize"}
_DATA_TYPES = "__ellipsis__ __keras_tensor__ __numpy__ __slice__ __tensor__ __tuple__".split()


class UnsupportedConfigError(InputError):
    """A config cannot be deserialized here. The message is a clause; callers add its source."""


def sanitize_config(config: Any) -> Any:
    """Return a copy of a JSON config without its optimizers, losses and metrics.

    Raises:
        UnsupportedConfigError: If it names a class or function outside the allowlist.
    """
    sanitized = _copy_validated(config)
    # Keras replaces a bare string with the object registered under it. This runs last, because
    # importing KerasHub for a class above registers more objects.
    for text in _iterate_strings(sanitized):
        if keras.saving.get_registered_object(text) is not None:
            raise _make_rejection_error(text)
    return sanitized


def _copy_validated(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return [_copy_validated(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "class_name" in node:
        _validate_object(node)
    return {key: _copy_validated(value) for key, value in node.items() if key != "compile_config"}


def _iterate_strings(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _iterate_strings(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key != "registered_name" or "class_name" not in node:
                yield from _iterate_strings(value)


def _validate_object(node: dict[str, Any]) -> None:
    name, module = str(node["class_name"]), str(node.get("module"))
    if name in _DATA_TYPES:
        return
    if name == "function":
        name = str(node.get("config"))
        is_allowed = module in _ACTIVATION_MODULES and name in _ACTIVATIONS
        is_allowed &= node.get("registered_name") in (None, name, "function")
    else:
        # Keras resolves `registered_name` before `module`, so both must give the same class.
        allowed_class = _find_allowed_class(module, name)
        registered_name = node.get("registered_name", name)
        is_allowed = allowed_class is not None and (
            registered_name in (None, name)
            or keras.saving.get_registered_object(str(registered_name)) is allowed_class
        )
    if not is_allowed:
        raise _make_rejection_error(f"{module}.{name}" if node.get("module") else name)


def _find_allowed_class(module: str, name: str) -> type | None:
    """Look a class up among the imported modules. A config never selects a module to import."""
    if module.startswith(_KERAS_HUB_PACKAGES):
        return _find_keras_hub_class(module, name)
    if module.startswith("keras_sod."):
        return _find_subclass(module, name, keras.Layer, "keras_sod.")
    if name in _CLASS_NAMES.get(module, ()):
        return getattr(sys.modules.get(module), name, None)
    if module in _BASE_CLASSES:
        # An operation must be defined in its module; the others are re-exported from keras.src.
        package = module if module.startswith("keras.src.") else "keras.src."
        return _find_subclass(module, name, _BASE_CLASSES[module], package)
    return None


def _find_keras_hub_class(module: str, name: str) -> type | None:
    try:
        hub = importlib.import_module("keras_hub")
    except ImportError as error:
        raise UnsupportedConfigError(
            f"it contains {name}, which requires KerasHub. Run: pip install keras-hub"
        ) from error
    layer_class = _find_subclass(module, name, keras.Layer, _KERAS_HUB_PACKAGES)
    excluded = (hub.models.Task, hub.models.Preprocessor, hub.layers.ImageConverter)
    return None if layer_class is None or issubclass(layer_class, excluded) else layer_class


def _find_subclass(
    module: str, name: str, base_class: type, packages: str | tuple[str, ...]
) -> type | None:
    """`packages` excludes classes that `module` merely imports from elsewhere."""
    value = getattr(sys.modules.get(module), name, None)
    is_subclass = isinstance(value, type) and issubclass(value, base_class)
    return value if is_subclass and value.__module__.startswith(packages) else None


def _make_rejection_error(name: str) -> UnsupportedConfigError:
    return UnsupportedConfigError(
        f"it contains {name}, which is not on the allowlist of layers, operations and activations "
        "that can be loaded without running code or reading other files. Use those of Keras, of "
        "keras_sod or of KerasHub's image backbones"
    )
