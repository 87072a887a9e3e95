from keras import ops

from keras_sod.layers.base import BaseLayer, Shape, Tensor, get_spatial_size, serializable


@serializable
class PixelShuffle(BaseLayer):
    """Depth-to-space with a block size of 2: four channel groups become 2×2 pixels, row by row.

    Call arguments:
        inputs: A tensor of shape (batch, height, width, channels), with channels divisible by 4.

    Returns:
        A tensor of shape (batch, 2 * height, 2 * width, channels // 4).

    Example:
        >>> feature = keras.random.normal((2, 16, 16, 32))
        >>> outputs = keras_sod.layers.PixelShuffle()(feature)
        >>> tuple(outputs.shape)
        (2, 32, 32, 8)
    """

    def call(self, inputs: Tensor) -> Tensor:
        (height, width), channels = get_spatial_size(inputs), inputs.shape[-1] // 4
        # The usual transpose exceeds rank 4, the maximum of the TFLite GPU delegate.
        rows = [ops.reshape(x, (-1, height, 2 * width, channels)) for x in ops.split(inputs, 2, -1)]
        return ops.reshape(ops.concatenate(rows, axis=2), (-1, 2 * height, 2 * width, channels))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return (batch, *(side and 2 * side for side in sides), channels // 4)
