from collections.abc import Sequence

from keras_sod.layers.base import BaseLayer, Shape, Tensor, scale_features, serializable
from keras_sod.layers.conv_norm import ConvNorm
from keras_sod.layers.fusion import resize_like


@serializable
class CFM(BaseLayer):
    """F3Net's cross feature module (PRNet §III-B2): refines two features by their product.

    Call arguments:
        features: `[fine, coarse]`, two feature maps with the same channel count.
        weights: Optional multipliers of the two inputs, (batch, 1, 1, 2).
        training: Whether batch normalization uses the statistics of the batch.

    Returns:
        A list of the two refined features, both with the shape of `fine`.

    Example:
        >>> fine = keras.random.normal((2, 16, 16, 32))
        >>> coarse = keras.random.normal((2, 8, 8, 32))
        >>> fine, coarse = keras_sod.layers.CFM()([fine, coarse])
        >>> tuple(coarse.shape)
        (2, 16, 16, 32)
    """

    def build(self, features_shape: Sequence[Shape]) -> None:
        shape = features_shape[0]
        self.fine, self.coarse = (
            [self.build_sublayer(ConvNorm, shape, shape[-1]) for _ in range(4)] for _ in range(2)
        )

    def call(
        self, features: Sequence[Tensor], weights: Tensor | None = None, training: bool = False
    ) -> list[Tensor]:
        fine, coarse = scale_features(features, weights)
        fine = self.fine[0](fine, training=training)
        coarse = self.coarse[0](resize_like(coarse, fine), training=training)
        product = self.fine[1](fine, training=training) * self.coarse[1](coarse, training=training)
        return [
            branch[3](branch[2](product, training=training) + residual, training=training)
            for branch, residual in ((self.fine, fine), (self.coarse, coarse))
        ]

    def compute_output_shape(self, features_shape: Sequence[Shape]) -> list[Shape]:
        return [features_shape[0]] * 2
