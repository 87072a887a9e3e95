"""The papers' building blocks as serializable Keras layers. Features are channels-last."""

from keras_sod.layers.augmentation import RandomColorJitter, RandomWarp
from keras_sod.layers.cbam import CBAM
from keras_sod.layers.cfe import CFE
from keras_sod.layers.cfm import CFM
from keras_sod.layers.channel_attention import ChannelAttention
from keras_sod.layers.conv_norm import ConvNorm
from keras_sod.layers.cpfe import CPFE
from keras_sod.layers.fusion import ResizeLike, WeightedFusion
from keras_sod.layers.gl_former import GLFormer
from keras_sod.layers.ieo import IEO
from keras_sod.layers.pixel_shuffle import PixelShuffle
from keras_sod.layers.pr_block import PRBlock
from keras_sod.layers.pvm import PVM

__all__ = [
    "CBAM",
    "CFE",
    "CFM",
    "CPFE",
    "IEO",
    "PVM",
    "ChannelAttention",
    "ConvNorm",
    "GLFormer",
    "PRBlock",
    "PixelShuffle",
    "RandomColorJitter",
    "RandomWarp",
    "ResizeLike",
    "WeightedFusion",
]
