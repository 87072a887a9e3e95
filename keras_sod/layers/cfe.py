from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_sod.layers.base import BaseLayer, Shape, Tensor, scale_features, serializable
from keras_sod.layers.conv_norm import ConvNorm


@serializable
class CFE(BaseLayer):
    """Context-aware feature extraction: parallel dilated convolutions, concatenated.

    Args:
        filters: Output channels of each branch.
        dilations: The dilation rate of each branch.
        undilated_kernel_size: Kernel size at dilation 1: 1 in PFAU-Net (§3.2), and 3 in PRNet
            (§III-B2). The other branches are 3×3.

    Call arguments:
        feature: A tensor of shape (batch, height, width, channels).
        weights: Optional multipliers of the branches, (batch, 1, 1, len(dilations)).
        training: Whether batch normalization uses the statistics of the batch.

    Returns:
        A tensor of shape (batch, height, width, filters * len(dilations)).

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.CFE(filters=16)(feature)
        >>> tuple(outputs.shape)
        (2, 16, 16, 64)
    """

    def __init__(
        self,
        filters: int = 32,
        dilations: Sequence[int] = (1, 3, 5, 7),
        undilated_kernel_size: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.dilations = tuple(dilations)
        self.undilated_kernel_size = undilated_kernel_size

    def build(self, feature_shape: Shape) -> None:
        self.branches = [
            self.build_sublayer(
                ConvNorm,
                feature_shape,
                self.filters,
                self.undilated_kernel_size if dilation == 1 else 3,
                dilation=dilation,
            )
            for dilation in self.dilations
        ]

    def call(
        self, feature: Tensor, weights: Tensor | None = None, training: bool = False
    ) -> Tensor:
        contexts = [branch(feature, training=training) for branch in self.branches]
        return ops.concatenate(scale_features(contexts, weights), axis=-1)

    def compute_output_shape(self, feature_shape: Shape) -> Shape:
        return (*feature_shape[:3], self.filters * len(self.dilations))
