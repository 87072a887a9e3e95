"""Builds PRNet and its variants: skip connections, optional modules on them, and a decoder."""

from keras_sod.backbones import Pyramid
from keras_sod.errors import InputError
from keras_sod.layers import CBAM, CFE, IEO, ConvNorm
from keras_sod.layers.base import Tensor
from keras_sod.models.config import PRNetOptions
from keras_sod.models.outputs import DecoderOutputs
from keras_sod.models.prnet.decoders import DECODERS, TOP_LEVEL
from keras_sod.models.prnet.regulator import RegulatedLayers, build_regulation_weights

_MODULE_BRANCHES = {
    "ieo": ("peripheral", "foveal", "original"),
    "cfe": ("dilation 1", "dilation 3", "dilation 5", "dilation 7"),
    "cbam": ("original", "attended"),
}


def build_prnet(pyramid: Pyramid, options: PRNetOptions) -> DecoderOutputs:
    decoder = DECODERS[options.decoder]
    features = dict(enumerate(pyramid.values(), start=TOP_LEVEL + 1 - len(pyramid)))
    skips = {
        level: ConvNorm(
            options.width * decoder.get_width_multiplier(level),
            decoder.skip_kernel_size,
            name=f"i{level}",
        )(feature)
        for level, feature in features.items()
        if level >= decoder.finest_level
    }
    levels = () if options.module == "none" else sorted(set(options.levels))
    if not skips.keys() >= set(levels):
        raise InputError(f"`levels` must be among this model's levels {list(skips)}; got {levels}.")

    regulated_layers: RegulatedLayers = {}
    if options.regulate_decoder:
        regulated_layers |= decoder.list_regulated_layers(list(skips))
    if options.regulate_modules:
        regulated_layers |= {
            f"{options.module}{level}": _MODULE_BRANCHES[options.module] for level in levels
        }
    weights = build_regulation_weights(regulated_layers, pyramid, skips[TOP_LEVEL], options)

    for level in levels:
        name = f"{options.module}{level}"
        skips[level] = _apply_module(options.module, skips[level], weights.get(name), name)
    outputs = decoder.build(skips, weights)
    outputs.regulation, outputs.regulated = weights, regulated_layers
    return outputs


def _apply_module(module: str, skip: Tensor, weights: Tensor | None, name: str) -> Tensor:
    if module == "cfe":
        width = skip.shape[-1]
        contexts = CFE(width // 2, undilated_kernel_size=3, name=name)(skip, weights)
        return ConvNorm(width, name=f"{name}_projection")(contexts)
    return {"ieo": IEO, "cbam": CBAM}[module](name=name)(skip, weights)
