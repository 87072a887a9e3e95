from collections.abc import Sequence

from keras import ops

from keras_sod.layers.base import (
    BaseLayer,
    Shape,
    Tensor,
    crop_feature,
    get_spatial_size,
    make_feature_shape,
    make_pytorch_initializers,
    serializable,
)
from keras_sod.layers.patch_convolution import SmallMapConv2D


@serializable
class PVM(BaseLayer):
    """PRNet's peripheral vision module, Eq. 7–9: spatial attention computed across the quadrants.

    Call arguments:
        inputs: A tensor of shape (batch, height, width, channels).

    Returns:
        A tensor with the shape of `inputs`.

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.PVM()(feature)
        >>> tuple(outputs.shape)
        (2, 16, 16, 32)
    """

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.compare = self.build_sublayer(
            SmallMapConv2D,
            make_feature_shape(4 * channels),
            4 * channels,
            activation="relu",
            **make_pytorch_initializers(4 * channels, 3),
        )
        self.attend = self.build_conv(channels, 1, 3, "sigmoid")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        stacked = ops.concatenate(split_quadrants(inputs), axis=-1)  # Eq. 7
        compared = self.compare(stacked, training=training)
        compared = join_quadrants(ops.split(compared, 4, axis=-1), reference=inputs)
        return inputs + inputs * self.attend(compared)  # Eq. 8, 9

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def split_quadrants(feature: Tensor) -> list[Tensor]:
    """Par_s: split into four quadrants, in row-major order. Odd sides are zero-padded."""
    height, width = get_spatial_size(feature)
    if not _is_even(height, width):
        feature = ops.pad(feature, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    return [part for half in ops.split(feature, 2, axis=1) for part in ops.split(half, 2, axis=2)]


def join_quadrants(quadrants: Sequence[Tensor], reference: Tensor) -> Tensor:
    """Cat_s: invert `split_quadrants(reference)`."""
    halves = [ops.concatenate(quadrants[:2], axis=2), ops.concatenate(quadrants[2:], axis=2)]
    joined = ops.concatenate(halves, axis=1)
    height, width = get_spatial_size(reference)
    return joined if _is_even(height, width) else crop_feature(joined, (0, 0), (height, width))


def _is_even(*sides: object) -> bool:
    """Return whether all `sides` are static and even."""
    return all(isinstance(side, int) and side % 2 == 0 for side in sides)
