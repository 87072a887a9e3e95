"""VGG-16 (Simonyan and Zisserman 2015)."""

from keras import layers

from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.layers.base import Tensor

# Each block's filters, and the indices of its convolutions in PyTorch's `features` module.
_BLOCKS = (
    (64, (0, 2)),
    (128, (5, 7)),
    (256, (10, 12, 14)),
    (512, (17, 19, 21)),
    (512, (24, 26, 28)),
)


def build_vgg16(x: Tensor, mapper: TorchWeightMapper) -> dict[int, Tensor]:
    """Return strides 1 to 16."""
    pyramid = {}
    for block, (filters, indices) in enumerate(_BLOCKS):
        if block:
            x = layers.MaxPooling2D(2)(x)
        for index in indices:
            x = mapper.apply_conv(x, f"features.{index}", filters)
        pyramid[1 << block] = x
    return pyramid
