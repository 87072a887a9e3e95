"""PFAU-Net: BASNet's U-shaped predictor with CPFE, channel attention and a pyramid path."""

from keras import layers

from keras_sod.backbones import Pyramid
from keras_sod.backbones.resnet import apply_basic_block
from keras_sod.backbones.weight_loading import TorchWeightMapper
from keras_sod.errors import InputError
from keras_sod.layers import CPFE, ChannelAttention, ConvNorm, ResizeLike, WeightedFusion
from keras_sod.models.config import PFAUNetOptions
from keras_sod.models.outputs import DecoderOutputs

DEEPEST_STRIDE = 32
_CONTEXT_STRIDES = (4, 8, 16)  # the paper's stages 3, 4 and 5
_MIN_PATH_WIDTH = 32


def build_pfaunet(pyramid: Pyramid, options: PFAUNetOptions) -> DecoderOutputs:
    strides = list(pyramid)
    if strides[0] > 4 or strides != [strides[0] << index for index in range(len(strides))]:
        raise InputError(
            "PFAU-Net requires every stride from 4 or less up to the deepest, each twice the "
            f"previous one, but `backbone` gives {strides}. Add the missing outputs, or use PRNet."
        )
    stages = _build_decoder(_refine_skips(_extend_encoder(pyramid), options), options)
    if options.pyramid_path:
        stages = _build_pyramid_path(stages, max(options.width, _MIN_PATH_WIDTH))
    return DecoderOutputs(
        [
            layers.Conv2D(1, 3, padding="same", name=f"stride{stride}_logits")(stages[stride])
            for stride in sorted(stages)
        ]
    )


def _extend_encoder(pyramid: Pyramid) -> Pyramid:
    """§3.1: append stages of pooling and three residual blocks, until the stride is 32."""
    pyramid = dict(pyramid)
    while (stride := max(pyramid)) < DEEPEST_STRIDE:
        x = layers.MaxPooling2D(2)(pyramid[stride])
        for block in range(3):
            x = apply_basic_block(
                x, TorchWeightMapper(), f"encoder{2 * stride}.{block}", x.shape[-1]
            )
        pyramid[2 * stride] = x
    return pyramid


def _refine_skips(pyramid: Pyramid, options: PFAUNetOptions) -> Pyramid:
    """§3.2 and §3.3."""
    skips = [pyramid[stride] for stride in _CONTEXT_STRIDES]
    if options.cpfe:
        skips = CPFE(options.width // 2, name="cpfe")(skips)
    if options.attention:
        skips = [ChannelAttention(name=f"attention{i}")(x) for i, x in enumerate(skips, start=3)]
    return pyramid | dict(zip(_CONTEXT_STRIDES, skips, strict=True))


def _build_decoder(skips: Pyramid, options: PFAUNetOptions) -> Pyramid:
    """§3.1: the dilated bridge, then a stage for each skip, deepest first."""
    x = skips[max(skips)]
    for index in range(options.depth):
        x = ConvNorm(8 * options.width, dilation=2, name=f"bridge_{index}")(x)
    stages = {}
    for stride, skip in reversed(skips.items()):
        inner_filters, output_filters = x.shape[-1], options.width * min(max(stride // 2, 1), 8)
        x = layers.Concatenate()([ResizeLike()([x, skip]), skip])
        for index, filters in enumerate([inner_filters] * (options.depth - 1) + [output_filters]):
            x = ConvNorm(filters, name=f"decoder{stride}_{index}")(x)
        stages[stride] = x
    return stages


def _build_pyramid_path(stages: Pyramid, width: int) -> Pyramid:
    """§3.4: each stage is projected, added to the next coarser level, and convolved."""
    path: Pyramid = {}
    for stride, stage in stages.items():
        x = ConvNorm(width, 1, name=f"path{stride}_projection")(stage)
        if path:
            x = ConvNorm(width, name=f"path{stride}")(WeightedFusion()([x, path[2 * stride]]))
        path[stride] = x
    return path
