"""ResNet (He et al. 2016), with basic or bottleneck blocks."""

from collections.abc import Sequence

from keras import layers

from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.layers import ConvNorm
from keras_sod.layers.base import Tensor


def build_resnet(
    x: Tensor,
    mapper: TorchWeightMapper,
    depths: Sequence[int],
    has_strided_stem: bool = True,
    has_bottlenecks: bool = False,
) -> dict[int, Tensor]:
    """Return strides 2 to 32, or 1 to 8 with BASNet's stem, which has no pretrained weights."""
    apply_block = _apply_bottleneck_block if has_bottlenecks else apply_basic_block
    pyramid = {}
    if has_strided_stem:
        pyramid[2] = mapper.apply_conv_norm(x, ("conv1", "bn1"), 64, 7, strides=2)
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(pyramid[2]))
    else:
        x = ConvNorm(64, name="stem")(x)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            strides = 2 if stage and not block else 1
            x = apply_block(x, mapper, f"layer{stage + 1}.{block}", 64 << stage, strides)
        pyramid[(4 if has_strided_stem else 1) << stage] = x
    return pyramid


def apply_basic_block(
    x: Tensor, mapper: TorchWeightMapper, key: str, filters: int, strides: int = 1
) -> Tensor:
    y = mapper.apply_conv_norm(x, (f"{key}.conv1", f"{key}.bn1"), filters, strides=strides)
    y = mapper.apply_conv_norm(y, (f"{key}.conv2", f"{key}.bn2"), filters, relu=False)
    return _add_shortcut(x, y, mapper, key, strides)


def _apply_bottleneck_block(
    x: Tensor, mapper: TorchWeightMapper, key: str, filters: int, strides: int
) -> Tensor:
    """The stride is on the 3×3 convolution, as in torchvision and timm ("ResNet v1.5")."""
    y = mapper.apply_conv_norm(x, (f"{key}.conv1", f"{key}.bn1"), filters, 1)
    y = mapper.apply_conv_norm(y, (f"{key}.conv2", f"{key}.bn2"), filters, strides=strides)
    y = mapper.apply_conv_norm(y, (f"{key}.conv3", f"{key}.bn3"), 4 * filters, 1, relu=False)
    return _add_shortcut(x, y, mapper, key, strides)


def _add_shortcut(
    x: Tensor, residual: Tensor, mapper: TorchWeightMapper, key: str, strides: int
) -> Tensor:
    filters = residual.shape[-1]
    if strides > 1 or x.shape[-1] != filters:
        keys = (f"{key}.downsample.0", f"{key}.downsample.1")
        x = mapper.apply_conv_norm(x, keys, filters, 1, strides, relu=False)
    return layers.Activation("relu")(layers.Add()([x, residual]))
