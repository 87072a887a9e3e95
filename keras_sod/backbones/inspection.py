"""Derives the description of a user's Keras encoder, and verifies that it can be reloaded."""

import json
import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_sod.backbones.allowlist import UnsupportedConfigError, sanitize_config
from keras_sod.backbones.custom import (
    CustomBackbone,
    EncoderSpec,
    create_feature_extractor,
    deserialize_model,
    get_fixed_size,
)
from keras_sod.backbones.preprocessing import (
    PREPROCESSING_MODES,
    detect_preprocessing,
    find_application_mode,
    is_keras_hub_model,
)
from keras_sod.errors import InputError, describe_exception, require_choice
from keras_sod.layers.base import Shape
from keras_sod.layers.traversal import list_layers

_SYMBOLIC_SIZE = (1344, 1344)  # a multiple of the strides 14, 24 and 64
_MAX_PREFIX_TOKENS = 8


def inspect_encoder(model: keras.Model, preprocessing: str | None = None) -> CustomBackbone:
    """Return the description of `model` with a copy of its weights. `model` is not modified."""
    _validate_input(model)
    if preprocessing is not None:
        require_choice("backbone_preprocessing", preprocessing, PREPROCESSING_MODES)
    weights = model.get_weights()
    try:
        spec = _derive_spec(model, weights, preprocessing or detect_preprocessing(model))
    except UnsupportedConfigError as error:
        raise InputError(
            f"A model with this `backbone` could not be loaded after saving: {error}."
        ) from error
    except InputError:
        raise
    except Exception as error:  # raised by the `get_config` or the constructor of any layer
        raise InputError(
            f"Cannot rebuild and run `backbone` from its config: {describe_exception(error)}."
        ) from error
    return CustomBackbone.from_spec(spec, weights)


def _validate_input(model: keras.Model) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"`backbone` must be a name or a keras.Model; got {type(model).__name__}.")
    shapes = [tuple(x.shape) for x in getattr(model, "inputs", None) or []]
    if not shapes:
        raise InputError(
            f"`backbone` must be a functional model, or a Sequential model that starts with "
            f"keras.Input; got a {type(model).__name__} without symbolic inputs."
        )
    if len(shapes) > 1 or len(shapes[0]) != 4 or shapes[0][-1] != 3:
        raise InputError(
            f"`backbone` must have one input of shape (batch, height, width, 3); got {shapes}."
        )


def _derive_spec(model: keras.Model, weights: list[np.ndarray], preprocessing: str) -> EncoderSpec:
    serialized = json.dumps(keras.saving.serialize_keras_object(model))
    config = sanitize_config(json.loads(serialized, object_hook=_remove_process_state))
    config, rebuilt = _rebuild_with_dynamic_size(config, model, weights)
    size = get_fixed_size(rebuilt) or _SYMBOLIC_SIZE
    output_names = _select_intermediate_outputs(rebuilt, size)
    features = create_feature_extractor(rebuilt, output_names)(keras.Input((*size, 3)))
    layouts = [_infer_layout(x.shape, size) for x in tree.flatten(features)]
    if {stride for stride, _ in layouts} == {1}:
        raise InputError("`backbone` must downsample its input; all its outputs have stride 1.")
    _verify_equal_outputs(model, rebuilt, max(stride for stride, _ in layouts))
    return EncoderSpec(
        model_config=config,
        preprocessing=preprocessing,
        output_names=output_names,
        strides=[stride for stride, _ in layouts],
        prefix_token_counts=[count for _, count in layouts],
        frozen_layer_indices=[i for i, x in enumerate(list_layers(model)) if not x.trainable],
        has_depthwise=any(map(_is_depthwise_kernel, weights)),
    )


def _remove_process_state(node: dict[str, Any]) -> dict[str, Any]:
    """Drop object addresses, and dtype policies so that a rebuilt layer takes the global one."""
    node.pop("shared_object_id", None)
    policy = node.get("dtype")
    if isinstance(policy, dict) and policy.get("class_name") == "DTypePolicy":
        del node["dtype"]
    return node


def _rebuild_with_dynamic_size(
    config: dict[str, Any], model: keras.Model, weights: list[np.ndarray]
) -> tuple[dict[str, Any], keras.Model]:
    """Return a config and its model, without a declared input size if the layers need none."""
    if size := get_fixed_size(model):
        dynamic_config = json.loads(json.dumps(config), object_hook=_remove_input_size)
        try:
            rebuilt = deserialize_model(dynamic_config, weights)
            if _is_fully_convolutional(rebuilt, size):
                return dynamic_config, rebuilt
        except Exception:  # position embeddings and reshapes fail with backend-specific errors
            pass
    return config, deserialize_model(config, weights)


def _remove_input_size(node: dict[str, Any]) -> dict[str, Any]:
    """Make height and width dynamic in input layers, build configs and KerasHub backbones."""
    for key in ("batch_shape", "build_input_shape", "image_shape", "input_shape"):
        shape: Any = node.get(key)
        is_shape = isinstance(shape, list) and all(isinstance(x, int | None) for x in shape)
        if is_shape and (len(shape) == 4 or shape[2:] == [3]):
            node[key] = [None] * (len(shape) - 1) + shape[-1:]
    return node


def _is_fully_convolutional(model: keras.Model, size: tuple[int, int]) -> bool:
    """Whether doubling the height adds rows to each output and changes no other dimension."""
    height, width = size
    extractor = create_feature_extractor(model, [])
    outputs = tree.flatten(extractor(keras.Input((height, width, 3))))
    taller_outputs = tree.flatten(extractor(np.zeros((2, 2 * height, width, 3), "float32")))
    return all(
        taller.shape[1] > output.shape[1] and tuple(taller.shape[2:]) == output.shape[2:]
        for output, taller in zip(outputs, taller_outputs, strict=True)
    )


def _select_intermediate_outputs(model: keras.Model, size: tuple[int, int]) -> list[str]:
    """Name the last operation at each stride of a library model that exposes one feature map."""
    features = create_feature_extractor(model, []).outputs
    is_library_model = is_keras_hub_model(model) or find_application_mode(model)
    if not is_library_model or len(features) > 1 or len(features[0].shape) != 4:
        return []
    candidates = [
        operation
        for operation in getattr(model, "operations", [])
        if not isinstance(operation, keras.Model | keras.layers.ZeroPadding2D)
        and isinstance(operation.output, keras.KerasTensor)
        and len(operation.output.shape) == 4
        and operation.output.shape[-1] > 3
    ]
    if not candidates or candidates[-1].output is not features[0]:
        return []
    extractor = create_feature_extractor(model, [operation.name for operation in candidates])
    outputs = tree.flatten(extractor(keras.Input((*size, 3))))
    strides = [_infer_layout(output.shape, size)[0] for output in outputs]
    names = {
        stride: operation.name
        for stride, operation in zip(strides, candidates, strict=True)
        if stride <= strides[-1]  # excludes pooled features, as in squeeze-and-excitation
    }
    return [names[stride] for stride in sorted(names)] if len(names) > 2 else []


def _infer_layout(shape: Shape, size: tuple[int, int]) -> tuple[int, int | None]:
    """Return the stride of a feature, and for tokens the number that precede the patches."""
    height, width = size
    if len(shape) == 4 and None not in shape[1:] and shape[1] <= height:
        ratio = height / shape[1]
        # "valid" padding loses border pixels, which leaves the ratio above the stride.
        return int(ratio) if ratio.is_integer() else 2 ** round(math.log2(ratio)), None
    if len(shape) == 3 and None not in shape[1:]:
        for stride in range(1, min(size) + 1):
            prefix_token_count = shape[1] - (height // stride) * (width // stride)
            if height % stride == width % stride == 0 <= prefix_token_count <= _MAX_PREFIX_TOKENS:
                return stride, prefix_token_count
    raise InputError(
        "Each output of `backbone` must be a feature map (batch, height, width, channels) or the "
        f"tokens of square patches (batch, tokens, channels); got {tuple(shape)} for an input of "
        f"{height}×{width}. Create a classifier with include_top=False and without pooling."
    )


def _verify_equal_outputs(model: keras.Model, rebuilt: keras.Model, stride: int) -> None:
    """Detect a `get_config` that omits an argument, before any training is lost to it."""
    size = get_fixed_size(model) or (4 * stride, 4 * stride)
    images = np.random.default_rng(0).uniform(0, 1, (2, *size, 3)).astype("float32")
    is_float32 = all(layer.compute_dtype == "float32" for layer in list_layers(model))
    expected_outputs, actual_outputs = (
        [
            ops.convert_to_numpy(ops.cast(output, "float32"))
            for output in tree.flatten(create_feature_extractor(x, [])(images, training=False))
        ]
        for x in (model, rebuilt)
    )
    for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
        tolerance = (1e-3 if is_float32 else 0.1) * np.abs(expected).max()
        if expected.shape != actual.shape or np.abs(actual - expected).mean() > tolerance:
            raise UnsupportedConfigError(
                "the encoder that is rebuilt from its Keras config gives different outputs"
            )


def _is_depthwise_kernel(weight: np.ndarray) -> bool:
    """Depthwise kernels are (k, k, channels, 1), or (k, k, 1, channels) if grouped."""
    return weight.ndim == 4 and min(weight.shape[:2]) > 1 and 1 in weight.shape[2:]
