"""The base class and the tensor helpers of the layers."""

import inspect
from collections.abc import Sequence
from typing import Any, TypeVar

import keras
from keras import ops

from keras_sod.layers.initializers import make_pytorch_initializers

Tensor = Any  # a tensor of the active Keras backend
Shape = tuple[Any, ...]
LayerType = TypeVar("LayerType", bound=keras.layers.Layer)

serializable = keras.saving.register_keras_serializable(package="keras_sod")


class BaseLayer(keras.layers.Layer):
    """A layer whose config is its constructor arguments, stored as attributes of the same names."""

    def __init__(self, **kwargs: Any) -> None:
        # Declared so that `get_config` does not inspect the signature of `Layer.__init__`.
        super().__init__(**kwargs)

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters.keys() - {"self", "kwargs"}
        return super().get_config() | {name: getattr(self, name) for name in sorted(names)}

    def build_sublayer(
        self, layer_class: type[LayerType], shape: Any, *args: Any, **kwargs: Any
    ) -> LayerType:
        """Create a sub-layer with this layer's dtype policy, and build it for `shape`."""
        layer = layer_class(*args, dtype=self.dtype_policy, **kwargs)
        layer.build(shape)
        return layer

    def build_conv(
        self, channels: int, filters: int, kernel_size: int = 1, activation: str | None = None
    ) -> keras.layers.Conv2D:
        """Build a size-preserving convolution with PyTorch's default initialization."""
        return self.build_sublayer(
            keras.layers.Conv2D,
            make_feature_shape(channels),
            filters,
            kernel_size,
            padding="same",
            activation=activation,
            **make_pytorch_initializers(channels, kernel_size),
        )

    def build_dense(self, channels: int, units: int, **kwargs: Any) -> keras.layers.Dense:
        """Build a dense layer for tokens with PyTorch's default initialization."""
        kwargs |= make_pytorch_initializers(channels)
        return self.build_sublayer(keras.layers.Dense, (None, None, channels), units, **kwargs)


def make_feature_shape(channels: int) -> Shape:
    return (None, None, None, channels)


def get_spatial_size(feature: Tensor) -> tuple[Any, Any]:
    """Return height and width, as Python integers if static, so that exports have static shapes."""
    _, height, width, _ = ops.shape(feature)
    return height, width


def compute_spatial_mean(feature: Tensor) -> Tensor:
    """Apply global average pooling to (batch, 1, 1, channels), accumulating in float32."""
    mean = ops.mean(ops.cast(feature, "float32"), axis=(1, 2), keepdims=True)
    return ops.cast(mean, feature.dtype)


def crop_feature(feature: Tensor, offset: tuple[Any, Any], size: tuple[Any, Any]) -> Tensor:
    """Crop to `size` at `offset`. Unlike indexing, this exports to an op that XNNPACK supports."""
    batch, _, _, channels = ops.shape(feature)
    return ops.slice(feature, (0, *offset, 0), (batch, *size, channels))


def scale_features(features: Sequence[Tensor], weights: Tensor | None) -> list[Tensor]:
    """Multiply feature i by channel i of `weights`, of shape (batch, 1, 1, n). None means 1."""
    if weights is None:
        return list(features)
    scales = ops.split(weights, len(features), axis=-1)
    return [feature * scale for feature, scale in zip(features, scales, strict=True)]
