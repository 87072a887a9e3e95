"""The adapter from a single-stride encoder, such as a vision transformer, to a feature pyramid."""

from keras_sod.layers import ConvNorm, PixelShuffle
from keras_sod.layers.base import Tensor

_DETAIL_WIDTHS = {2: 16, 4: 32, 8: 48}
_SHUFFLED_WIDTH = 64


def build_pyramid_adapter(feature: Tensor, stride: int, images: Tensor) -> dict[int, Tensor]:
    """Return `feature`, its pixel shuffle, and finer strides among 2, 4 and 8 from `images`."""
    pyramid: dict[int, Tensor] = {}
    x = images
    for detail_stride, width in _DETAIL_WIDTHS.items():
        if detail_stride >= stride // 2:
            break
        x = ConvNorm(width, strides=2, name=f"detail{detail_stride}")(x)
        if pyramid:
            x = ConvNorm(width, name=f"detail{detail_stride}_1")(x)
        pyramid[detail_stride] = x
    projected = ConvNorm(4 * _SHUFFLED_WIDTH, 1, name="token_quarters")(feature)
    return pyramid | {stride // 2: PixelShuffle()(projected), stride: feature}
