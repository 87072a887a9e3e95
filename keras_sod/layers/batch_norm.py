"""Batch normalization that suits the devices that it runs on."""

from typing import Any

import keras
from keras import ops

from keras_sod.layers.base import Tensor
from keras_sod.utils.backend import all_reduce_sum, get_cpu_kernels, get_replica_count


class BatchNorm(keras.layers.BatchNormalization):
    """Keras's layer with PyTorch's constants, synchronized if it is created for several replicas.

    Args:
        use_cpu_kernels: Whether to train with TensorFlow's fused kernel. Default: on a CPU.
    """

    def __init__(self, use_cpu_kernels: bool | None = None, **kwargs: Any) -> None:
        super().__init__(momentum=0.9, epsilon=1e-5, synchronized=get_replica_count() > 1, **kwargs)
        self.use_cpu_kernels = use_cpu_kernels

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        kernels = get_cpu_kernels(self.use_cpu_kernels)
        if not (training and self.trainable and (kernels or self.synchronized)):
            return super().call(inputs, training, mask)
        normalize = (
            kernels.normalize_batch
            if kernels and not self.synchronized
            else _normalize_global_batch
        )
        outputs, *moments = normalize(inputs, self.gamma.value, self.beta.value, self.epsilon)
        for average, value in zip((self.moving_mean, self.moving_variance), moments, strict=True):
            average.assign(self.momentum * average + (1 - self.momentum) * value)
        return outputs


def _normalize_global_batch(
    inputs: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs, mean and variance, with one all-reduce where Keras's layer has three."""
    x = ops.cast(inputs, "float32")
    sums = [ops.sum(y, axis=(0, 1, 2)) for y in (x, ops.square(x))]
    count = ops.cast(ops.size(x) // x.shape[-1], "float32")
    total, squares, count = ops.unstack(
        all_reduce_sum(ops.stack([*sums, count * ops.ones_like(gamma)]))
    )
    mean = total / count
    variance = ops.maximum(squares / count - ops.square(mean), 0)
    outputs = ops.batch_normalization(x, mean, variance, -1, beta, gamma, epsilon)
    return ops.cast(outputs, inputs.dtype), mean, variance
