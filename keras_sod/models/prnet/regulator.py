"""Computes the weights of one PR block and splits them among the regulated layers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from keras import layers, ops

from keras_sod.backbones import Pyramid
from keras_sod.errors import InputError
from keras_sod.layers import ConvNorm, GLFormer, PRBlock, ResizeLike
from keras_sod.layers.base import BaseLayer, Shape, Tensor, serializable
from keras_sod.models.config import PRNetOptions

# Maps the name of each regulated layer to the names of its weighted features.
RegulatedLayers = dict[str, tuple[str, ...]]


def build_regulation_weights(
    regulated_layers: RegulatedLayers, pyramid: Pyramid, top: Tensor, options: PRNetOptions
) -> dict[str, Tensor]:
    """Return weights of shape (batch, 1, 1, feature count) for each regulated layer."""
    weight_count = sum(map(len, regulated_layers.values()))
    if options.fixed_weights and len(options.fixed_weights) != weight_count:
        raise InputError(
            f"This model regulates {weight_count} features, "
            f"but `fixed_weights` has {len(options.fixed_weights)} values."
        )
    if not regulated_layers:
        return {}
    if options.fixed_weights:
        weights = _FixedWeights(options.fixed_weights, name="fixed_weights")(top)
    else:
        context = top if options.context == "top" else _build_ssd_context(pyramid, options)
        weights = PRBlock(weight_count, options.perception, name="pr_block")(context)
    starts = accumulate(map(len, regulated_layers.values()), initial=0)
    return {
        layer_name: _ChannelSlice(start, len(features))(weights)
        for (layer_name, features), start in zip(regulated_layers.items(), starts, strict=False)
    }


def _build_ssd_context(pyramid: Pyramid, options: PRNetOptions) -> Tensor:
    """§III-B1: features 4, 7 and 8 of an SSD encoder, at the size of feature 7."""
    *_, feature4, feature5 = pyramid.values()
    # SSD's 1024 channels at the paper's width of 64, scaled by the square of `width`.
    ssd_width = options.width**2 // 4
    feature7 = ConvNorm(ssd_width, 1, name="ssd7")(
        ConvNorm(ssd_width, dilation=6, name="ssd6")(feature5)
    )
    feature8 = ConvNorm(ssd_width // 4, 1, name="ssd8_squeeze")(feature7)
    feature8 = ConvNorm(ssd_width // 2, strides=2, name="ssd8")(feature8)
    levels = [
        ConvNorm(options.width, name=f"context{number}")(feature)
        for number, feature in ((4, feature4), (7, feature7), (8, feature8))
    ]
    if options.context == "glformer":
        for index in range(2):
            levels = GLFormer(name=f"gl_former{index}")(levels)
    return layers.Concatenate()([ResizeLike()([level, feature7]) for level in levels])


@serializable
class _FixedWeights(BaseLayer):
    """The same weights for every image, as a (1, 1, 1, n) constant (Table I, row 5)."""

    def __init__(self, values: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.values = tuple(values)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.convert_to_tensor(np.reshape(self.values, (1, 1, 1, -1)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, 1, len(self.values))


@serializable
class _ChannelSlice(BaseLayer):
    """Slices channels. XNNPACK supports slices, but only even splits into at most four parts."""

    def __init__(self, start: int, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.start = start
        self.count = count

    def call(self, inputs: Tensor) -> Tensor:
        return ops.slice(inputs, (0, 0, 0, self.start), (ops.shape(inputs)[0], 1, 1, self.count))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], self.count)
