from typing import Any

from keras import ops

from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    compute_spatial_mean,
    scale_features,
    serializable,
)


@serializable
class CBAM(BaseLayer):
    """Channel and spatial attention (Woo et al. 2018), with a residual (PRNet §III-B2).

    Args:
        reduction: Ratio of the input channels to the hidden channels.
        kernel_size: Kernel size of the spatial attention.

    Call arguments:
        feature: A tensor of shape (batch, height, width, channels).
        weights: Optional multipliers of the input and the attended feature, (batch, 1, 1, 2).

    Returns:
        A tensor with the shape of `feature`.

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.CBAM()(feature)
        >>> tuple(outputs.shape)
        (2, 16, 16, 32)
    """

    def __init__(self, reduction: int = 4, kernel_size: int = 7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction
        self.kernel_size = kernel_size

    def build(self, feature_shape: Shape) -> None:
        channels = feature_shape[-1]
        hidden_channels = max(channels // self.reduction, 1)
        self.squeeze = self.build_conv(channels, hidden_channels, activation="relu")
        self.excite = self.build_conv(hidden_channels, channels)
        self.locate = self.build_conv(2, 1, self.kernel_size, "sigmoid")

    def call(self, feature: Tensor, weights: Tensor | None = None) -> Tensor:
        mean_logits = self.excite(self.squeeze(compute_spatial_mean(feature)))
        max_logits = self.excite(self.squeeze(ops.max(feature, axis=(1, 2), keepdims=True)))
        attended = feature * ops.sigmoid(mean_logits + max_logits)
        pooled = [pool(attended, axis=-1, keepdims=True) for pool in (ops.mean, ops.max)]
        attended = attended * self.locate(ops.concatenate(pooled, axis=-1))
        return ops.add(*scale_features([feature, attended], weights))

    def compute_output_shape(self, feature_shape: Shape) -> Shape:
        return feature_shape
