"""EfficientNet-B0 (Tan and Le 2019)."""

from keras import layers

from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.layers import ChannelAttention
from keras_sod.layers.base import Tensor

# Each stage's filters, block count, kernel size and stride.
_STAGES = (
    (16, 1, 3, 1),
    (24, 2, 3, 2),
    (40, 2, 5, 2),
    (80, 3, 3, 2),
    (112, 3, 5, 1),
    (192, 4, 5, 2),
    (320, 1, 3, 1),
)
_EXPANSION, _REDUCTION = 6, 4


def build_efficientnet_b0(x: Tensor, mapper: TorchWeightMapper) -> dict[int, Tensor]:
    """Return strides 2 to 32, without the 1280-channel expansion that feeds the classifier."""
    x = _apply_silu(mapper.apply_conv_norm(x, ("conv_stem", "bn1"), 32, strides=2, relu=False))
    pyramid, stride = {}, 2
    for stage, (filters, block_count, kernel_size, strides) in enumerate(_STAGES):
        for index in range(block_count):
            key, has_expansion = f"blocks.{stage}.{index}", stage > 0
            x = _apply_mbconv_block(
                x, mapper, key, filters, kernel_size, 1 if index else strides, has_expansion
            )
        stride *= strides
        pyramid[stride] = x
    return pyramid


def _apply_mbconv_block(
    x: Tensor,
    mapper: TorchWeightMapper,
    key: str,
    filters: int,
    kernel_size: int,
    strides: int,
    has_expansion: bool,
) -> Tensor:
    conv_names = ("conv_pw", "conv_dw", "conv_pwl") if has_expansion else ("conv_dw", "conv_pw")
    keys = [
        (f"{key}.{conv_name}", f"{key}.bn{n}") for n, conv_name in enumerate(conv_names, start=1)
    ]
    y, expansion = x, _EXPANSION if has_expansion else 1
    if has_expansion:
        y = _apply_silu(mapper.apply_conv_norm(y, keys[0], x.shape[-1] * expansion, 1, relu=False))
    y = _apply_silu(mapper.apply_conv_norm(y, keys[-2], None, kernel_size, strides, relu=False))
    name = f"{key}.se".replace(".", "_")
    attention = ChannelAttention(expansion * _REDUCTION, activation="silu", name=name)
    y = mapper.apply_conv_norm(attention(y), keys[-1], filters, 1, relu=False)
    mapper.map_layer(f"{key}.se.conv_reduce", *attention.squeeze.weights)
    mapper.map_layer(f"{key}.se.conv_expand", *attention.excite.weights)
    return layers.Add()([x, y]) if strides == 1 and x.shape[-1] == filters else y


def _apply_silu(x: Tensor) -> Tensor:
    return layers.Activation("silu")(x)
