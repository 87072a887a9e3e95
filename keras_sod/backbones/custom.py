"""A user's Keras encoder: its stored description, and the encoder built from that."""

import hashlib
import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from keras_sod.backbones.allowlist import sanitize_config
from keras_sod.backbones.preprocessing import apply_preprocessing
from keras_sod.backbones.transformer import TokenGrid
from keras_sod.layers.base import Tensor
from keras_sod.layers.traversal import list_layers, refresh_normalization_layers

CUSTOM_PREFIX = "custom-"


@dataclass(frozen=True)
class EncoderSpec:
    """The JSON-serializable description of an encoder. A saved model stores these fields."""

    model_config: dict[str, Any]
    preprocessing: str
    output_names: list[str]  # the operations that give the features; empty for the model's outputs
    strides: list[int]  # of each feature
    prefix_token_counts: list[int | None]  # class and register tokens; None for a feature map
    frozen_layer_indices: list[int]  # in `list_layers`
    has_depthwise: bool


class CustomBackbone(str):
    """The value of `ModelOptions.backbone` for a user's encoder.

    As a string it is a digest of the encoder's architecture, so options remain hashable,
    JSON-serializable and equal across processes. Its attributes hold the encoder itself.
    """

    spec: EncoderSpec
    initial_weights: list[np.ndarray] | None

    @classmethod
    def from_spec(
        cls, spec: EncoderSpec, initial_weights: list[np.ndarray] | None = None
    ) -> "CustomBackbone":
        backbone = cls(CUSTOM_PREFIX + _compute_digest(spec))
        backbone.spec, backbone.initial_weights = spec, initial_weights
        return backbone

    def __deepcopy__(self, memo: dict[int, Any]) -> "CustomBackbone":
        return self  # immutable; `dataclasses.asdict` would otherwise copy the weights


def create_custom_encoder(backbone: CustomBackbone) -> keras.Model:
    """Create an encoder for RGB in 0–255 of any size, with one output for each stride.

    It has new variables, in the current distribution strategy and dtype policy.
    """
    spec = backbone.spec
    model = deserialize_model(spec.model_config, backbone.initial_weights)
    for index, layer in enumerate(list_layers(model)):
        if layer.trainable == (index in spec.frozen_layer_indices):
            layer.trainable = not layer.trainable
    images = keras.Input((None, None, 3))
    x = apply_preprocessing(images, spec.preprocessing, "preprocessing")
    if size := get_fixed_size(model):
        x = layers.Resizing(*size, dtype="float32", name="resizing")(x)
    features = tree.flatten(create_feature_extractor(model, spec.output_names)(x))
    levels = defaultdict(list)
    for feature, stride, prefix_token_count in zip(
        features, spec.strides, spec.prefix_token_counts, strict=True
    ):
        if prefix_token_count is not None:
            feature = _reshape_tokens(feature, x, stride, prefix_token_count)
        levels[str(stride)].append(feature)
    outputs = {key: layers.Concatenate()(y) if y[1:] else y[0] for key, y in levels.items()}
    return keras.Model(images, outputs, name="encoder")


def deserialize_model(
    config: dict[str, Any], weights: list[np.ndarray] | None = None
) -> keras.Model:
    model = keras.saving.deserialize_keras_object(sanitize_config(config), safe_mode=True)
    if weights is not None:
        model.set_weights(weights)
        refresh_normalization_layers(model)
    return model


def create_feature_extractor(model: keras.Model, output_names: list[str]) -> keras.Model:
    """Return a model that shares the layers of `model` and gives its features."""
    features = tree.flatten(getattr(model, "pyramid_outputs", None) or [])
    if output_names:
        operations = {operation.name: operation for operation in model.operations}
        features = [operations[name].output for name in output_names]
    elif not features or any(len(x.shape) != 4 for x in features):
        # A transformer's `pyramid_outputs` are its blocks' tokens, before the final normalization.
        features = model.outputs
    return keras.Model(model.inputs[0], features if features[1:] else features[0], name="features")


def get_fixed_size(model: keras.Model) -> tuple[int, int] | None:
    _, height, width, _ = model.inputs[0].shape
    return (height, width) if height and width else None


def _reshape_tokens(tokens: Tensor, images: Tensor, stride: int, prefix_token_count: int) -> Tensor:
    if prefix_token_count != 1:  # `TokenGrid` drops exactly one token
        tokens = layers.ZeroPadding1D((1, 0))(layers.Cropping1D((prefix_token_count, 0))(tokens))
    return TokenGrid(stride)([tokens, images])


def _compute_digest(spec: EncoderSpec) -> str:
    """Hash `spec` without its layer names, which depend on the layers created before them."""
    name_indices: dict[str, int] = {}

    def collect_name(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(name := node.get("name"), str):
            name_indices.setdefault(name, len(name_indices))
        return node

    fields = json.loads(json.dumps(asdict(spec)), object_hook=collect_name)
    fields = tree.map_structure(lambda x: f"#{name_indices[x]}" if x in name_indices else x, fields)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]
