from typing import Any

import numpy as np
from keras import ops

from keras_sod.errors import require_choice
from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    compute_spatial_mean,
    crop_feature,
    get_spatial_size,
    serializable,
)
from keras_sod.layers.initializers import make_pytorch_initializer


@serializable
class PRBlock(BaseLayer):
    """PRNet's perception-and-regulation block, §III-A, Eq. 1–3: computes per-image fusion weights.

    Args:
        num_weights: Number of weights, which is the number of memory units.
        perception: "fc" (Eq. 1), "spatial" (Eq. 2) or "channel" (Eq. 3).
        reduction: Ratio of the input channels to the channels of a memory unit. "fc" ignores it.

    Call arguments:
        inputs: A tensor of shape (batch, height, width, channels).

    Returns:
        A tensor of shape (batch, 1, 1, num_weights), with values in (0, 2). Pass it, or a slice of
        its channels, as `weights` to `WeightedFusion`, `IEO`, `CFE`, `CBAM` or `CFM`.

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.PRBlock(num_weights=3, perception="channel")(feature)
        >>> tuple(outputs.shape)
        (2, 1, 1, 3)
    """

    def __init__(
        self, num_weights: int = 8, perception: str = "spatial", reduction: int = 4, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_choice("perception", perception, ("fc", "spatial", "channel"))
        self.num_weights = num_weights
        self.perception = perception
        self.reduction = reduction

    def build(self, input_shape: Shape) -> None:
        channels, unit_count = input_shape[-1], self.num_weights
        if self.perception == "fc":
            hidden_channels = channels * unit_count
            self.hidden = self.build_conv(4 * channels, hidden_channels, activation="relu")
            self.readout = self.build_conv(hidden_channels, unit_count, activation="sigmoid")
            return
        # One convolution computes all memory units, each in a separate range of channels.
        self.unit_width = max(channels // self.reduction, 1)
        hidden_channels = unit_count * self.unit_width
        kernel_size = 3 if self.perception == "spatial" else 1
        self.hidden = self.build_conv(channels, hidden_channels, kernel_size, "sigmoid")
        if self.perception == "spatial":
            fan_in = 3 * 3 * self.unit_width  # of one memory unit
            self.unit_kernels = self.add_weight(
                (3, 3, hidden_channels, 1), make_pytorch_initializer(fan_in), name="unit_kernels"
            )
            self.unit_biases = self.add_weight(
                (unit_count,), make_pytorch_initializer(fan_in), name="biases"
            )

    def call(self, inputs: Tensor) -> Tensor:
        if self.perception == "fc":
            return 2 * self.readout(self.hidden(_max_pool_quadrants(inputs)))
        # A block-diagonal kernel keeps the units independent; grouped convolutions do not export.
        unit_mask = np.repeat(np.eye(self.num_weights), self.unit_width, axis=0)
        unit_mask = ops.convert_to_tensor(unit_mask[None, None], self.compute_dtype)
        if self.perception == "channel":
            return ops.conv(
                self.hidden(compute_spatial_mean(inputs)), unit_mask * (2 / self.unit_width)
            )
        maps = ops.conv(self.hidden(inputs), self.unit_kernels * unit_mask, padding="same")
        return 2 * compute_spatial_mean(ops.sigmoid(ops.add(maps, self.unit_biases)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, 1, self.num_weights)


def _max_pool_quadrants(feature: Tensor) -> Tensor:
    """Max-pool to 2×2 and flatten into channels. The halves of an odd side overlap by one pixel."""
    height, width = get_spatial_size(feature)
    size = (height + 1) // 2, (width + 1) // 2
    quadrants = [
        crop_feature(feature, (y, x), size) for y in (0, height // 2) for x in (0, width // 2)
    ]
    return ops.concatenate([ops.max(x, axis=(1, 2), keepdims=True) for x in quadrants], axis=-1)
