"""MobileNetV4-Conv-Small (Qin et al. 2024)."""

from typing import NamedTuple

from keras import layers

from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.layers.base import Tensor


class _Bottleneck(NamedTuple):
    """A universal inverted bottleneck. A kernel size of 0 omits that depthwise convolution."""

    start_kernel_size: int
    middle_kernel_size: int
    expansion: int


_FUSED_STAGES = ((32, 32), (96, 64))
_BOTTLENECK_STAGES = {
    96: ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4)),
    128: ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)),
}


def build_mobilenetv4_small(x: Tensor, mapper: TorchWeightMapper) -> dict[int, Tensor]:
    """Return strides 2 to 32, without the 960-channel expansion that feeds the classifier."""
    x = mapper.apply_conv_norm(x, ("conv_stem", "bn1"), 32, strides=2)
    pyramid = {2: x}
    for stage, (hidden_filters, filters) in enumerate(_FUSED_STAGES):
        strided_keys, pointwise_keys = (
            (f"blocks.{stage}.{i}.conv", f"blocks.{stage}.{i}.bn1") for i in (0, 1)
        )
        x = mapper.apply_conv_norm(x, strided_keys, hidden_filters, strides=2)
        x = pyramid[4 << stage] = mapper.apply_conv_norm(x, pointwise_keys, filters, 1)
    for stage, (filters, blocks) in enumerate(_BOTTLENECK_STAGES.items(), start=2):
        for index, block in enumerate(blocks):
            key, strides = f"blocks.{stage}.{index}", 1 if index else 2
            x = _apply_bottleneck(x, mapper, key, _Bottleneck(*block), filters, strides)
        pyramid[4 << stage] = x
    return pyramid


def _apply_bottleneck(
    x: Tensor,
    mapper: TorchWeightMapper,
    key: str,
    block: _Bottleneck,
    filters: int,
    strides: int,
) -> Tensor:
    def get_keys(sublayer_name: str) -> tuple[str, str]:
        return f"{key}.{sublayer_name}.conv", f"{key}.{sublayer_name}.bn"

    y = x
    if block.start_kernel_size:
        y = mapper.apply_conv_norm(
            y, get_keys("dw_start"), None, block.start_kernel_size, relu=False
        )
    y = mapper.apply_conv_norm(y, get_keys("pw_exp"), x.shape[-1] * block.expansion, 1)
    if block.middle_kernel_size:
        y = mapper.apply_conv_norm(y, get_keys("dw_mid"), None, block.middle_kernel_size, strides)
    y = mapper.apply_conv_norm(y, get_keys("pw_proj"), filters, 1, relu=False)
    return layers.Add()([x, y]) if strides == 1 else y
