"""Resizing and weighted summation of features."""

from collections.abc import Sequence

from keras import ops

from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    get_spatial_size,
    scale_features,
    serializable,
)


def resize_like(feature: Tensor, reference: Tensor) -> Tensor:
    if None not in feature.shape[1:3] and feature.shape[1:3] == reference.shape[1:3]:
        return feature
    resized = ops.image.resize(feature, get_spatial_size(reference), data_format="channels_last")
    return ops.cast(resized, feature.dtype)


@serializable
class ResizeLike(BaseLayer):
    """Resizes a feature bilinearly to the height and width of a reference.

    Call arguments:
        inputs: `[feature, reference]`, two tensors of shape (batch, height, width, channels).

    Returns:
        A tensor with the height and width of `reference` and the channels of `feature`.

    Example:
        >>> fine = keras.random.normal((2, 16, 16, 32))
        >>> coarse = keras.random.normal((2, 8, 8, 32))
        >>> outputs = keras_sod.layers.ResizeLike()([coarse, fine])
        >>> tuple(outputs.shape)
        (2, 16, 16, 32)
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return resize_like(*inputs)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        feature, reference = input_shape
        return (*reference[:3], feature[3])


@serializable
class WeightedFusion(BaseLayer):
    """The weighted sum in PRNet's Eq. 4 and 5, at the size of the first feature.

    Call arguments:
        features: A list of feature maps with the same channel count.
        weights: Optional multipliers of the features, (batch, 1, 1, len(features)).

    Returns:
        A tensor with the shape of `features[0]`.

    Example:
        >>> fine = keras.random.normal((2, 16, 16, 32))
        >>> coarse = keras.random.normal((2, 8, 8, 32))
        >>> weights = keras_sod.layers.PRBlock(num_weights=2)(coarse)
        >>> outputs = keras_sod.layers.WeightedFusion()([fine, coarse], weights)
        >>> tuple(outputs.shape)
        (2, 16, 16, 32)
    """

    def call(self, features: Sequence[Tensor], weights: Tensor | None = None) -> Tensor:
        total, *others = scale_features(features, weights)
        for feature in others:
            total = total + resize_like(feature, total)
        return total

    def compute_output_shape(self, features_shape: Sequence[Shape]) -> Shape:
        return features_shape[0]
