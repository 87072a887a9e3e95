"""Convolution as matrix products, whose gradients on small feature maps are faster on a CPU.

oneDNN computes the kernel's gradient in its reference kernel when a map is smaller than the kernel.
"""

from typing import Any

import numpy as np
from keras import layers, ops

from keras_sod.layers.base import Tensor
from keras_sod.utils.backend import get_cpu_kernels


def is_small_map(inputs: Tensor, strides: int = 1, dilation: int = 1) -> bool:
    """Whether `convolve_patches` is the faster; TensorFlow dilates by splitting a map further."""
    height, width = inputs.shape[1:3]
    if not (isinstance(height, int) and isinstance(width, int)):
        return False
    limit = 100 if dilation > 1 else 64
    return -(-height // strides) * -(-width // strides) <= limit


def convolve_patches(inputs: Tensor, kernel: Tensor, strides: int = 1, dilation: int = 1) -> Tensor:
    """Convolve with symmetric zero padding: one product gathers patches, one applies `kernel`."""
    _, height, width, channels = inputs.shape
    kernel_size, filters = kernel.shape[0], kernel.shape[-1]
    taps = (np.arange(kernel_size) - kernel_size // 2) * dilation
    rows, columns = (
        np.arange(0, side, strides)[:, None, None] + taps[:, None] == np.arange(side)
        for side in (height, width)
    )
    selection = np.einsum("yih,xjw->yxijhw", rows, columns).reshape(-1, height * width)
    pixels = ops.reshape(inputs, (-1, height * width, channels))
    patches = ops.convert_to_tensor(selection.astype("float32"), inputs.dtype) @ pixels
    kernel = ops.reshape(kernel, (-1, filters))
    product = ops.reshape(patches, (-1, kernel.shape[0])) @ kernel
    return ops.reshape(product, (-1, len(rows), len(columns), filters))


class SmallMapConv2D(layers.Conv2D):
    """A 3×3 `Conv2D` with "same" padding, which trains small maps with `convolve_patches`.

    Args:
        use_cpu_kernels: Whether to do so. Default: on a CPU.
    """

    def __init__(self, filters: int, use_cpu_kernels: bool | None = None, **kwargs: Any) -> None:
        super().__init__(filters, 3, padding="same", **kwargs)
        self.use_cpu_kernels = use_cpu_kernels

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and is_small_map(inputs) and get_cpu_kernels(self.use_cpu_kernels):
            return self.activation(ops.add(convolve_patches(inputs, self.kernel), self.bias))
        return super().call(inputs)
