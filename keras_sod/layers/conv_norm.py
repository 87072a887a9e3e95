from typing import Any

import keras
from keras import ops

from keras_sod.layers.base import BaseLayer, Shape, Tensor, make_feature_shape, serializable
from keras_sod.layers.batch_norm import BatchNorm
from keras_sod.layers.patch_convolution import convolve_patches, is_small_map
from keras_sod.utils.backend import get_cpu_kernels


@serializable
class ConvNorm(BaseLayer):
    """Convolution, batch norm and ReLU, with PyTorch's padding, initializer and norm constants.

    Whenever the norm uses its moving statistics (at inference, or with `norm.trainable` off), it
    is folded into the kernel, which saves its passes over the feature map.

    Args:
        filters: The output channel count, or None for a depthwise convolution.
        kernel_size: The kernel's side, an odd number.
        strides: The stride on both axes.
        dilation: The dilation rate on both axes.
        relu: Whether to apply the ReLU.
        use_cpu_kernels: Whether to train with kernels that are faster on a CPU and give the same
            result. Default: when TensorFlow has no GPU.

    Returns:
        A feature map of (batch, ceil(height / strides), ceil(width / strides), filters).

    Example:
        >>> tuple(ConvNorm(64, strides=2)(keras.random.normal((2, 16, 16, 3))).shape)
        (2, 8, 8, 64)
    """

    def __init__(
        self,
        filters: int | None,
        kernel_size: int = 3,
        strides: int = 1,
        dilation: int = 1,
        relu: bool = True,
        use_cpu_kernels: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.dilation = dilation
        self.relu = relu
        self.use_cpu_kernels = use_cpu_kernels

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.kernel_size, self.kernel_size, channels, self.filters or 1),
            # PyTorch's default; under a norm, smaller weights mean faster first steps.
            initializer=keras.initializers.VarianceScaling(1 / 3, distribution="uniform"),
            autocast=False,
        )
        self.norm = self.build_sublayer(
            BatchNorm,
            make_feature_shape(self.filters or channels),
            self.use_cpu_kernels,
            name="norm",
        )

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        norm = self.norm
        if training and norm.trainable:
            outputs = norm(self._convolve(inputs, self.kernel, training), training=True)
        else:
            scale = norm.gamma * ops.rsqrt(norm.moving_variance + norm.epsilon)
            shift = ops.cast(norm.beta - norm.moving_mean * scale, self.compute_dtype)
            kernel = self.kernel * (scale if self.filters else ops.expand_dims(scale, -1))
            outputs = ops.add(self._convolve(inputs, kernel, training), shift)
        return ops.relu(outputs) if self.relu else outputs

    def _convolve(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        kernel = ops.cast(kernel, self.compute_dtype)
        kernels = training and get_cpu_kernels(self.use_cpu_kernels)
        is_dense = self.filters and self.kernel_size > 1
        if kernels and is_dense and is_small_map(inputs, self.strides, self.dilation):
            return convolve_patches(inputs, kernel, self.strides, self.dilation)
        is_plain = (self.kernel_size, self.strides, self.dilation) == (3, 1, 1)
        if kernels and is_dense and is_plain and kernels.is_large_map(inputs):
            return kernels.convolve_large_map(inputs, kernel)
        padding = "same"
        if self.strides > 1 and self.kernel_size > 1:
            # At a stride, "same" pads one side only, which would shift pretrained features.
            margin = (self.dilation * (self.kernel_size // 2),) * 2
            inputs, padding = ops.pad(inputs, ((0, 0), margin, margin, (0, 0))), "valid"
        if kernels and not self.filters and self.dilation == 1:
            return kernels.convolve_depthwise(inputs, kernel, self.strides, padding)
        convolve = ops.conv if self.filters else ops.depthwise_conv
        return convolve(inputs, kernel, self.strides, padding, "channels_last", self.dilation)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        sides = [side and -(-side // self.strides) for side in sides]
        return (batch, *sides, self.filters or channels)
