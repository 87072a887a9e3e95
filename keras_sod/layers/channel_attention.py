from typing import Any

from keras.layers import Conv2D

from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    compute_spatial_mean,
    make_feature_shape,
    serializable,
)


@serializable
class ChannelAttention(BaseLayer):
    """PFAU-Net §3.3: scales each channel by a weight computed from the means of all channels.

    Args:
        reduction: Ratio of the input channels to the hidden channels.
        activation: Name of the activation of the hidden layer.

    Call arguments:
        inputs: A tensor of shape (batch, height, width, channels).

    Returns:
        A tensor with the shape of `inputs`.

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.ChannelAttention()(feature)
        >>> tuple(outputs.shape)
        (2, 16, 16, 32)
    """

    def __init__(self, reduction: int = 4, activation: str = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction
        self.activation = activation

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        hidden_channels = max(channels // self.reduction, 1)
        self.squeeze = self.build_sublayer(
            Conv2D, input_shape, hidden_channels, 1, activation=self.activation
        )
        self.excite = self.build_sublayer(
            Conv2D, make_feature_shape(hidden_channels), channels, 1, activation="sigmoid"
        )

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.excite(self.squeeze(compute_spatial_mean(inputs)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
