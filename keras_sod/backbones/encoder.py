"""The registry of encoders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from keras_sod.backbones import dinov2
from keras_sod.backbones.adapter import build_pyramid_adapter
from keras_sod.backbones.custom import CUSTOM_PREFIX, CustomBackbone, create_custom_encoder
from keras_sod.backbones.efficientnet import build_efficientnet_b0
from keras_sod.backbones.mobilenet import build_mobilenetv4_small
from keras_sod.backbones.preprocessing import apply_preprocessing
from keras_sod.backbones.resnet import build_resnet
from keras_sod.backbones.vgg import build_vgg16
from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.errors import InputError, require_choice
from keras_sod.layers.base import Tensor
from keras_sod.utils.files import PathLike

Pyramid = dict[int, Tensor]  # stride to feature, finest first


@dataclass(frozen=True, kw_only=True)
class BackboneProperties:
    deepest_stride: int = 32
    is_fully_pretrained: bool = True
    has_depthwise: bool = False
    # Default (learning rate, encoder multiplier), for a new model and for a trained one.
    training_rates: tuple[float, float] = (2e-3, 0.1)
    fine_tuning_rates: tuple[float, float] = (5e-4, 0.1)


@dataclass(frozen=True)
class Backbone(BackboneProperties):
    build: Callable[[Tensor, TorchWeightMapper], Pyramid]
    repository: str  # on Hugging Face, and a key of `REVISIONS`


_TRANSFORMER_RATES: dict[str, Any] = {
    "training_rates": (2e-3, 0.02),
    "fine_tuning_rates": (5e-4, 0.02),
}
BACKBONES = {
    "resnet18": Backbone(partial(build_resnet, depths=(2, 2, 2, 2)), "timm/resnet18.a1_in1k"),
    "resnet34": Backbone(partial(build_resnet, depths=(3, 4, 6, 3)), "timm/resnet34.a1_in1k"),
    "resnet34-basnet": Backbone(
        partial(build_resnet, depths=(3, 4, 6, 3), has_strided_stem=False),
        "timm/resnet34.a1_in1k",
        deepest_stride=8,
        is_fully_pretrained=False,
    ),
    "resnet50": Backbone(
        partial(build_resnet, depths=(3, 4, 6, 3), has_bottlenecks=True), "timm/resnet50.a1_in1k"
    ),
    "vgg16": Backbone(build_vgg16, "timm/vgg16.tv_in1k", deepest_stride=16),
    "mobilenetv4-small": Backbone(
        build_mobilenetv4_small, "timm/mobilenetv4_conv_small.e2400_r224_in1k", has_depthwise=True
    ),
    "efficientnet-b0": Backbone(
        build_efficientnet_b0,
        "timm/efficientnet_b0.ra_in1k",
        has_depthwise=True,
        fine_tuning_rates=(1e-3, 0.4),
    ),
    **{
        name: Backbone(
            partial(dinov2.build_dinov2, width=width),
            f"facebook/{name}",
            deepest_stride=dinov2.STRIDE,
            **_TRANSFORMER_RATES,
        )
        for name, width in (("dinov2-small", 384), ("dinov2-base", 768))
    },
}


def get_backbone(name: str) -> BackboneProperties:
    """Return the properties of the built-in or custom encoder in `ModelOptions.backbone`."""
    if isinstance(name, CustomBackbone):
        spec = name.spec
        has_tokens = any(count is not None for count in spec.prefix_token_counts)
        return BackboneProperties(
            deepest_stride=max(spec.strides),
            has_depthwise=spec.has_depthwise,
            **(_TRANSFORMER_RATES if has_tokens else {}),
        )
    if str(name).startswith(CUSTOM_PREFIX):
        raise InputError(
            f"{name} is the digest of a custom encoder. "
            "In Python, pass that keras.Model as `backbone`."
        )
    require_choice("backbone", name, BACKBONES)
    return BACKBONES[name]


def create_encoder(name: str, weights: PathLike | None = "imagenet") -> keras.Model:
    """Create a built-in encoder for normalized images of any size, with outputs keyed by stride.

    `weights` is "imagenet" for the pretrained weights, a safetensors file of them, or None.
    """
    require_choice("backbone", name, BACKBONES)
    backbone = BACKBONES[name]
    images = keras.Input((None, None, 3))
    mapper = TorchWeightMapper()
    pyramid = backbone.build(images, mapper)
    if weights is not None:
        mapper.load_weights(weights, backbone.repository)
    return keras.Model(images, {str(stride): x for stride, x in pyramid.items()}, name="encoder")


def extract_pyramid(images: Tensor, name: str, weights: PathLike | None) -> Pyramid:
    """Apply a new encoder to RGB in 0–255, followed by the adapter if it has a single stride."""
    normalized = apply_preprocessing(images, "imagenet", "normalize")
    if not isinstance(name, CustomBackbone):
        features = create_encoder(name, weights)(normalized)
    elif weights in (None, "imagenet"):
        features = create_custom_encoder(name)(images)
    else:
        raise InputError(
            f"`backbone_weights={weights}` applies to built-in backbones only. Load the weights "
            "into your encoder before passing it as `backbone`."
        )
    pyramid = dict(sorted((int(stride), x) for stride, x in features.items()))
    if len(pyramid) > 1:
        return pyramid
    [(stride, feature)] = pyramid.items()
    return build_pyramid_adapter(feature, stride, normalized)
