"""TensorFlow kernels that train faster on a CPU. Layers select them with `get_cpu_kernels`."""

from collections.abc import Callable
from functools import cache, partial

import tensorflow as tf

from keras_sod.utils.onednn import lacks_avx512

_MAX_STRIP_WIDTH = 3  # oneDNN's gradient of a wider depthwise kernel is up to 20 times slower


def normalize_batch(
    inputs: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the normalized inputs, their mean and their biased variance, from one fused kernel."""
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, gamma, beta, epsilon=epsilon)
    count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
    return outputs, mean, variance * (count - 1) / count


def convolve_depthwise(
    inputs: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str
) -> tf.Tensor:
    """A depthwise convolution whose kernel gradient is computed in narrow strips."""
    side, strides, padding = kernel.shape[0], (1, stride, stride, 1), padding.upper()
    margin = (side // 2 if padding == "SAME" else 0,) * 2

    @tf.custom_gradient
    def convolve(x: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            padded, strips = tf.pad(x, ((0, 0), margin, margin, (0, 0))), []
            for left in range(0, side, _MAX_STRIP_WIDTH):
                width = min(_MAX_STRIP_WIDTH, side - left)
                window = padded[:, :, left : (left + width - side) or None]
                shape = (side, width, *kernel.shape[2:])
                strips.append(
                    tf.nn.depthwise_conv2d_backprop_filter(
                        window, shape, upstream, strides, "VALID"
                    )
                )
            input_gradient = tf.nn.depthwise_conv2d_backprop_input(
                tf.shape(x), weights, upstream, strides, padding
            )
            return input_gradient, tf.concat(strips, axis=1)

        return tf.nn.depthwise_conv2d(x, weights, strides, padding), compute_gradients

    if side <= _MAX_STRIP_WIDTH:
        return tf.nn.depthwise_conv2d(inputs, kernel, strides, padding)
    return convolve(inputs, kernel)


def is_large_map(inputs: tf.Tensor) -> bool:
    """Whether `convolve_large_map` is faster than oneDNN's kernel gradient, which it is on AVX2."""
    is_large = all(size is not None and size >= 32 for size in inputs.shape[1:])
    return is_large and inputs.dtype == tf.float32 and lacks_avx512()


@tf.custom_gradient
def convolve_large_map(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """A 3×3 convolution with "same" padding, whose kernel gradient is nine matrix products."""

    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # With padded maps as matrices of pixels, each tap is a range of rows, which needs no copy.
        x, y = (
            tf.reshape(tf.pad(z, ((0, 0), (1, 1), (1, 1), (0, 0))), (-1, z.shape[-1]))
            for z in (inputs, upstream)
        )
        width = inputs.shape[2] + 2
        size = (tf.shape(x)[0] - 2 * (width + 1), -1)
        y = tf.slice(y, (width + 1, 0), size)
        starts = (row * width + column for row in range(3) for column in range(3))
        taps = [tf.matmul(tf.slice(x, (start, 0), size), y, transpose_a=True) for start in starts]
        input_gradient = tf.compat.v1.nn.conv2d_backprop_input(
            tf.shape(inputs), kernel, upstream, (1, 1, 1, 1), "SAME"
        )
        return input_gradient, tf.reshape(tf.stack(taps), kernel.shape)

    return tf.nn.conv2d(inputs, kernel, 1, "SAME"), compute_gradients


@cache
def compile_elementwise(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Return `function` as one XLA kernel for each direction, keeping only its inputs between them.

    XLA on a whole step would lose oneDNN's convolutions.
    """

    def compute_gradients(inputs: tuple[tf.Tensor, ...], upstream: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tape.gradient(result, inputs, upstream)

    forward, backward = (
        tf.function(f, jit_compile=True, autograph=False) for f in (function, compute_gradients)
    )
    compiled = tf.custom_gradient(
        lambda *inputs: (forward(*map(tf.stop_gradient, inputs)), partial(backward, inputs))
    )
    return lambda *inputs: compiled(*map(tf.convert_to_tensor, inputs))
