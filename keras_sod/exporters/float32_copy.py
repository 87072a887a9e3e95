"""Copies of models without mixed precision or mirrored variables, for the converters."""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_sod.errors import InputError, describe_exception
from keras_sod.inference.runtimes.keras_adapter import (
    ModelSpec,
    build_probability_model,
    draw_probe_images,
)
from keras_sod.layers.traversal import list_layers, refresh_normalization_layers
from keras_sod.models.saliency_model import SaliencyModel, use_dtype_policy

# The maximum mean difference between the probabilities of a model and of its copy.
_FLOAT32_TOLERANCE, _MIXED_PRECISION_TOLERANCE = 1e-5, 0.02


def convert_to_float32(model: keras.Model, spec: ModelSpec) -> keras.Model:
    """Return `model` if it is in float32 on one device, and otherwise a copy that is."""
    is_distributed = any(
        isinstance(weight.value, tf.distribute.DistributedValues) for weight in model.weights
    )
    is_float32 = _is_float32(model)
    if is_float32 and not is_distributed:
        return model
    if isinstance(model, SaliencyModel):
        return model.copy_in_float32()
    try:
        tolerance = _FLOAT32_TOLERANCE if is_float32 else _MIXED_PRECISION_TOLERANCE
        return _copy_model(model, spec, tolerance)
    except Exception as error:  # the user's `get_config` and constructors can raise anything
        if is_float32:
            return model  # mirrored variables only enlarge a SavedModel
        raise InputError(
            f"Cannot copy model {model.name!r} to float32: "
            f"{describe_exception(error)}. Implement its get_config, or build it in float32, call "
            "set_weights(model.get_weights()) on that, and export it."
        ) from error


def _copy_model(model: keras.Model, spec: ModelSpec, tolerance: float) -> keras.Model:
    images = draw_probe_images(spec.size)
    classes = {type(layer).__name__: type(layer) for layer in list_layers(model)}
    with use_dtype_policy("float32"), keras.saving.custom_object_scope(classes):
        copy = _clone_layer(model)
        copy_adapter = build_probability_model(copy, spec)
        copy_adapter(images)  # creates the weights of a subclassed model
    if not _is_float32(copy):
        raise ValueError("its code sets the dtype of a layer")
    copy.set_weights(model.get_weights())
    refresh_normalization_layers(copy)
    # A config can omit a constructor argument, and then the copy computes something else.
    expected = build_probability_model(model, spec)(images)
    if not np.abs(expected - copy_adapter(images)).mean() <= tolerance:
        raise ValueError("the copy has different outputs")
    return copy


def _clone_layer(layer: keras.Layer) -> keras.Layer:
    """Return a float32 layer of the same structure, with new weights."""
    if isinstance(layer, keras.Sequential):  # `clone_model` would compile the copy too
        return keras.Sequential(list(map(_clone_layer, layer.layers)), name=layer.name)
    if isinstance(layer, keras.Function):
        return keras.models.clone_model(
            keras.Model(layer.input, layer.output, name=layer.name), clone_function=_clone_layer
        )
    if isinstance(layer, keras.layers.Lambda):  # its config holds bytecode without the globals
        return keras.layers.Lambda(
            layer.function, layer.compute_output_shape, arguments=layer.arguments, name=layer.name
        )
    if isinstance(layer, keras.Model) and type(layer).get_config is keras.Model.get_config:
        return type(layer)(**_read_constructor_arguments(layer))
    return type(layer).from_config(_replace_dtype_policies(layer.get_config()))


def _read_constructor_arguments(model: keras.Model) -> dict[str, Any]:
    """Read attributes of the same names: a `Model`'s automatic config has only the defaults."""
    names = inspect.signature(type(model)).parameters.keys() & vars(model).keys()
    values = {name: getattr(model, name) for name in names}
    return {
        name: _clone_layer(value) if isinstance(value, keras.Layer) else value
        for name, value in values.items()
    }


def _replace_dtype_policies(config: Any) -> Any:
    if isinstance(config, list):
        return list(map(_replace_dtype_policies, config))
    if not isinstance(config, dict):
        return config
    return {
        key: "float32" if key == "dtype" else _replace_dtype_policies(value)
        for key, value in config.items()
    }


def _is_float32(model: keras.Model) -> bool:
    return all(layer.compute_dtype == "float32" for layer in list_layers(model))
