"""The options of an architecture with a user's own encoder."""

from typing import Any

import keras

from keras_sod.backbones.custom import get_fixed_size
from keras_sod.backbones.inspection import inspect_encoder
from keras_sod.models.config import ModelOptions
from keras_sod.models.saliency_model import get_size_divisor, use_dtype_policy


def override_with_encoder(
    options: ModelOptions,
    backbone: keras.Model,
    backbone_preprocessing: str | None = None,
    **overrides: Any,
) -> ModelOptions:
    """Apply `overrides`. The default size becomes the encoder's, or the nearest valid one."""
    with use_dtype_policy("float32"):
        custom_backbone = inspect_encoder(backbone, backbone_preprocessing)
    options = options.override(backbone=custom_backbone, **overrides)
    if "size" in overrides:
        return options
    divisor = get_size_divisor(options)
    height, width = (
        max(round(side / divisor), 1) * divisor
        for side in get_fixed_size(backbone) or options.shape
    )
    return options.override(size=height if height == width else (height, width))
