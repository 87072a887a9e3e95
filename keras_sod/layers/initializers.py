"""PyTorch's default initialization, which PRNet specifies (§VII-B)."""

from typing import Any

import keras


def make_pytorch_initializer(fan_in: int) -> keras.Initializer:
    """Return the default of `torch.nn.Conv2d` and `Linear`: uniform in ±1/sqrt(fan_in)."""
    limit = fan_in**-0.5
    return keras.initializers.RandomUniform(-limit, limit)


def make_pytorch_initializers(input_channels: int, kernel_size: int = 1) -> dict[str, Any]:
    """Return the initializer arguments of a `Conv2D` or `Dense` layer."""
    fan_in = input_channels * kernel_size**2
    # Two instances, because one instance repeats its random sequence on each call.
    return {
        "kernel_initializer": make_pytorch_initializer(fan_in),
        "bias_initializer": make_pytorch_initializer(fan_in),
    }
