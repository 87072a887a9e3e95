from typing import Any

from keras import ops

from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    make_feature_shape,
    scale_features,
    serializable,
)
from keras_sod.layers.conv_norm import ConvNorm
from keras_sod.layers.pvm import PVM, join_quadrants, split_quadrants


@serializable
class IEO(BaseLayer):
    """PRNet's imitating eye observation module, §IV, Eq. 6–14. It keeps the feature's shape.

    Args:
        foveal_dilation: The dilation rate of the foveal branch.

    Call arguments:
        feature: A tensor of shape (batch, height, width, channels).
        weights: (batch, 1, 1, 3), from a `PRBlock`, to balance the peripheral, foveal and original
            features. Default: 1 for each.

    Returns:
        A tensor with the shape of `feature`.

    Example:
        >>> tuple(IEO()(keras.random.normal((2, 16, 16, 32))).shape)
        (2, 16, 16, 32)
    """

    def __init__(self, foveal_dilation: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.foveal_dilation = foveal_dilation

    def build(self, feature_shape: Shape) -> None:
        channels = feature_shape[-1]
        shape = make_feature_shape(channels)
        self.regional = [self.build_sublayer(PVM, shape) for _ in range(4)]
        self.integrate = self.build_sublayer(ConvNorm, make_feature_shape(2 * channels), channels)
        self.peripheral = self.build_sublayer(PVM, shape)
        self.foveal = self.build_sublayer(ConvNorm, shape, channels, dilation=self.foveal_dilation)
        self.project = self.build_sublayer(ConvNorm, make_feature_shape(3 * channels), channels)

    def call(
        self, feature: Tensor, weights: Tensor | None = None, training: bool = False
    ) -> Tensor:
        regions = zip(self.regional, split_quadrants(feature), strict=True)  # Eq. 6
        searched = [pvm(region, training=training) for pvm, region in regions]  # Eq. 7–9
        searched = join_quadrants(searched, feature)  # Eq. 10
        combined = ops.concatenate([feature, searched], axis=-1)
        peripheral = self.integrate(combined, training=training)  # Eq. 11
        peripheral = self.peripheral(peripheral, training=training)  # Eq. 12
        views = [peripheral, self.foveal(feature, training=training), feature]
        views = scale_features(views, None if weights is None else self.balance_weights(weights))
        return self.project(ops.concatenate(views, axis=-1), training=training)  # Eq. 14

    @staticmethod
    def balance_weights(weights: Tensor) -> Tensor:
        """Eq. 13: three weights that sum to 3."""
        return 3 * ops.softmax(weights, axis=-1)

    def compute_output_shape(self, feature_shape: Shape) -> Shape:
        return feature_shape
