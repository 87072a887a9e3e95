"""The Keras model that combines an encoder with a family's decoder."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sod.backbones import extract_pyramid, get_backbone
from keras_sod.backbones.allowlist import UnsupportedConfigError
from keras_sod.backbones.custom import CustomBackbone, EncoderSpec
from keras_sod.errors import InputError
from keras_sod.layers import ResizeLike
from keras_sod.layers.base import serializable
from keras_sod.layers.traversal import refresh_normalization_layers
from keras_sod.models import pfaunet
from keras_sod.models.batch_padding import BatchPaddingModel
from keras_sod.models.config import ModelOptions, PFAUNetOptions, PRNetOptions
from keras_sod.models.prnet.builder import build_prnet
from keras_sod.models.registry import get_model_options
from keras_sod.models.trainable_model import TrainableModel
from keras_sod.utils.files import PathLike

# Version 2 adds the "encoder" key. A file has the lowest version that can describe its model.
_BUILT_IN_FORMAT_VERSION = 1
FORMAT_VERSION = 2
_FAMILIES: dict[str, tuple[type[ModelOptions], Any]] = {
    PFAUNetOptions.family: (PFAUNetOptions, pfaunet.build_pfaunet),
    PRNetOptions.family: (PRNetOptions, build_prnet),
}


@serializable
class SaliencyModel(TrainableModel):
    """Maps RGB images in 0–255 to float32 logits of the same height and width.

    A model with side outputs returns a list, with the primary output first. A saved model stores
    its options and weights, so it loads in float32 on one device regardless of how it was trained.
    """

    def __init__(
        self, options: ModelOptions, backbone_weights: PathLike | None = None, **kwargs: Any
    ) -> None:
        validate_size(options)
        images = keras.Input((*options.shape, 3), name="images")
        pyramid = extract_pyramid(images, options.backbone, backbone_weights)
        pyramid = {stride: x for stride, x in pyramid.items() if stride >= options.finest_stride}
        if len(pyramid) < 2:
            raise InputError(
                f"`finest_stride={options.finest_stride}` leaves the strides {list(pyramid)}, "
                "but a decoder requires at least two."
            )
        network = _FAMILIES[options.family][1](pyramid, options)
        maps = {f"side{i}" if i else "saliency": x for i, x in enumerate(network.saliency)}
        if network.edge is not None:
            maps["edge"] = network.edge
        outputs = [ResizeLike(dtype="float32", name=name)([x, images]) for name, x in maps.items()]
        super().__init__(images, outputs if outputs[1:] else outputs[0], **kwargs)
        self.options = options
        # Wrapped in a function so that Keras does not track these tensors as state.
        self.network = lambda: network

    @property
    def encoder(self) -> keras.Model:
        return self.get_layer("encoder")

    def probability_model(self) -> keras.Model:
        """Return a model that shares these weights and gives the primary output's probabilities."""
        return BatchPaddingModel(self.input, ops.sigmoid(self.outputs[0]))

    def copy_in_float32(self, options: ModelOptions | None = None) -> "SaliencyModel":
        """Return a float32 copy with unreplicated variables. `options` may change the size."""
        with use_dtype_policy("float32"):
            copy = SaliencyModel(options or self.options, name=self.name)
        copy.set_weights(self.get_weights())
        return copy

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights)
        refresh_normalization_layers(self.encoder)

    def get_config(self) -> dict[str, Any]:
        backbone = self.options.backbone
        config = {
            "format_version": _BUILT_IN_FORMAT_VERSION,
            "name": self.name,
            "family": self.options.family,
            "options": dataclasses.asdict(self.options) | {"backbone": str(backbone)},
        }
        if isinstance(backbone, CustomBackbone):
            config |= {
                "format_version": FORMAT_VERSION,
                "encoder": dataclasses.asdict(backbone.spec),
            }
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "SaliencyModel":
        if config["format_version"] > FORMAT_VERSION:
            raise UnsupportedConfigError("it was saved by a newer keras_sod. Upgrade to load it")
        options = _FAMILIES[config["family"]][0](**config["options"])
        if "encoder" in config:
            backbone = CustomBackbone.from_spec(EncoderSpec(**config["encoder"]))
            options = options.override(backbone=backbone)
        return cls(options, name=config["name"])


def create_model(
    name: str, backbone_weights: PathLike | None = "imagenet", **options: Any
) -> SaliencyModel:
    """Create a model from a named architecture.

    Args:
        name: An architecture that `keras-sod models` lists, such as "pfaunet" or "prnet".
        backbone_weights: "imagenet" to download a built-in encoder's pretrained weights, a
            safetensors file of them, or None (or "none") for random initialization.
        **options: Overrides of the architecture's options, such as `size`, `width` or `backbone`.
            `backbone` is the name of a built-in encoder, or your own `keras.Model`, which is
            copied with its weights. Its input range is detected, or set by
            `backbone_preprocessing`: "none" (0–255), "unit" (0–1), "symmetric" (−1 to 1),
            "imagenet" or "caffe".

    Returns:
        A `keras.Model` from RGB in 0–255, of shape (batch, height, width, 3), to logits of shape
        (batch, height, width, 1). With side outputs it returns a list, the primary output first.

    Raises:
        InputError: If an option is invalid, the weights are unavailable, or a model with this
            `backbone` could not be loaded after saving.

    Example:
        >>> model = keras_sod.create_model("prnet-lite", backbone_weights=None, size=64)
        >>> outputs = model(keras.ops.zeros((2, 64, 64, 3)))
        >>> tuple(outputs.shape)
        (2, 64, 64, 1)
    """
    weights = None if backbone_weights == "none" else backbone_weights
    return SaliencyModel(get_model_options(name, **options), weights, name=name)


def get_size_divisor(options: ModelOptions) -> int:
    """Return the number that the input height and width must be multiples of."""
    stride = get_backbone(options.backbone).deepest_stride
    if not isinstance(options, PFAUNetOptions):
        return stride
    if stride.bit_count() > 1:
        raise InputError(
            f"PFAU-Net requires strides that are powers of 2, but {options.backbone} "
            f"has stride {stride}. Use it in a PRNet."
        )
    return max(stride, pfaunet.DEEPEST_STRIDE)


def validate_size(options: ModelOptions) -> None:
    divisor = get_size_divisor(options)
    if len(options.shape) != 2:
        raise InputError(
            f"`size` must be one side length, or a height and a width; got {options.size}."
        )
    for side in options.shape:
        if side % divisor:
            lower = side // divisor * divisor
            suggestion = f"{lower} or {lower + divisor}" if lower else divisor
            raise InputError(
                f"`size` must be a multiple of {divisor}; for {side}, use {suggestion}."
            )


@contextmanager
def use_dtype_policy(policy: str) -> Iterator[None]:
    """Set the global dtype policy temporarily; Keras has no per-model setting for all layers."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
