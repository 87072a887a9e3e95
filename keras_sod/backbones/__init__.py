"""Encoders that compute a feature pyramid from RGB images."""

from keras_sod.backbones.encoder import (
    BACKBONES,
    Pyramid,
    create_encoder,
    extract_pyramid,
    get_backbone,
)

__all__ = ["BACKBONES", "Pyramid", "create_encoder", "extract_pyramid", "get_backbone"]
