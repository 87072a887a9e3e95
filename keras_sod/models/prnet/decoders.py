"""The decoders of PRNet. Each takes the skips i1 to i5 by level, 5 being the deepest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from keras import layers

from keras_sod.errors import InputError
from keras_sod.layers import CFM, ConvNorm, PixelShuffle, WeightedFusion
from keras_sod.layers.base import Tensor
from keras_sod.layers.initializers import make_pytorch_initializers
from keras_sod.models.outputs import DecoderOutputs
from keras_sod.models.prnet.regulator import RegulatedLayers

TOP_LEVEL = 5
Skips = dict[int, Tensor]
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Decoder:
    build: Callable[[Skips, Weights], DecoderOutputs]
    list_regulated_layers: Callable[[list[int]], RegulatedLayers]  # takes the levels
    finest_level: int = 1
    get_width_multiplier: Callable[[int], int] = lambda level: 1  # skip channels / `width`
    skip_kernel_size: int = 3


def _build_top_down_decoder(skips: Skips, weights: Weights, has_guidance: bool) -> DecoderOutputs:
    """Eq. 4 (FPN) and, with the top feature as global guidance, Eq. 5 (GGS)."""
    *levels, _ = skips
    decoded = top = skips[TOP_LEVEL]
    for level in reversed(levels):
        # At the first fusion `decoded` is `top`, so guidance would duplicate it.
        guidance = [top] if has_guidance and decoded is not top else []
        name = f"fusion{level}"
        fused = WeightedFusion(name=name)([skips[level], decoded, *guidance], weights.get(name))
        decoded = ConvNorm(top.shape[-1], name=f"d{level}")(fused)
    return DecoderOutputs([_apply_logits_head(decoded, "saliency_logits")])


def _list_fpn_fusions(levels: list[int]) -> RegulatedLayers:
    return {f"fusion{j}": (f"i{j}", f"d{j + 1}") for j in levels[:-1]}


def _list_ggs_fusions(levels: list[int]) -> RegulatedLayers:
    return {f"fusion{j}": (f"i{j}", f"d{j + 1}", f"g{j}") for j in levels[:-2]}


def _build_cascaded_feedback_decoder(skips: Skips, weights: Weights) -> DecoderOutputs:
    """F3Net's CFD: two passes of CFMs, with the output of the first fed back into the second."""
    *levels, _ = skips
    skips = dict(skips)
    pass_outputs: list[Tensor] = []
    for cascade in (1, 2):
        if pass_outputs:
            skips = {
                level: WeightedFusion()([skip, pass_outputs[0]]) for level, skip in skips.items()
            }
        decoded = skips[TOP_LEVEL]
        for level in reversed(levels):
            name = f"cfm{cascade}_{level}"
            skips[level], decoded = CFM(name=name)([skips[level], decoded], weights.get(name))
        pass_outputs.append(decoded)
    return DecoderOutputs(_apply_logits_heads([*reversed(pass_outputs), *skips.values()]))


def _list_cfd_fusions(levels: list[int]) -> RegulatedLayers:
    return {f"cfm{n}_{j}": (f"i{j}", f"d{j + 1}") for n in (1, 2) for j in levels[:-1]}


_EGNET_KERNEL_SIZES = {2: 3, 3: 3, 4: 5, 5: 5, 6: 7}


def _build_edge_guided_decoder(skips: Skips, weights: Weights) -> DecoderOutputs:
    """EGNet: a top-down path, an edge feature that guides each level of it, and their fusion."""

    if len(skips) < 4:
        raise InputError(f"`decoder=egnet` requires four encoder levels; got {len(skips)}.")

    def apply_conv_stack(x: Tensor, level: int, name: str) -> Tensor:
        for index in range(3):
            x = ConvNorm(x.shape[-1], _EGNET_KERNEL_SIZES[level], name=f"{name}{level}_{index}")(x)
        return x

    def merge_features(fine: Tensor, coarse: Tensor, name: str) -> Tensor:
        projected = ConvNorm(fine.shape[-1], 1, name=f"{name}_projection")(coarse)
        return WeightedFusion()([fine, projected])

    path = {6: apply_conv_stack(layers.MaxPooling2D(3, 1, "same")(skips[TOP_LEVEL]), 6, "path")}
    for level in (5, 4, 3):
        path[level] = apply_conv_stack(
            merge_features(skips[level], path[level + 1], f"path{level}"), level, "path"
        )
    edge = apply_conv_stack(merge_features(skips[2], path[6], "edge"), 2, "edge")
    levels = sorted(path)
    guided = [
        apply_conv_stack(merge_features(edge, path[j], f"guided{j}"), j, "guided") for j in levels
    ]
    fused = WeightedFusion(name="fusion")(guided, weights.get("fusion"))
    features = [ConvNorm(edge.shape[-1], name="fused")(fused), *guided, *map(path.get, levels)]
    return DecoderOutputs(_apply_logits_heads(features), _apply_logits_head(edge, "edge_logits"))


def _build_refinement_decoder(skips: Skips, weights: Weights) -> DecoderOutputs:
    """Eq. 4 with fewer channels at finer levels, each adding a residual to the coarser logits."""
    maps: list[Tensor] = []
    decoded = None
    for level, x in reversed(skips.items()):
        width, is_finest, name = x.shape[-1], level == min(skips), f"fusion{level}"
        if decoded is not None:
            projected = ConvNorm(width, 1, relu=False, name=f"{name}_projection")(decoded)
            x = WeightedFusion(name=name)([x, projected], weights.get(name))
        for index in range(1 if is_finest else 2):
            x = ConvNorm(width, name=f"d{level}_{index}")(x)
        decoded = x
        residual = _apply_logits_head(x, f"logits{level}", 4 if is_finest else 1, kernel_size=1)
        if is_finest:
            residual = PixelShuffle()(residual)
        maps.insert(0, WeightedFusion(dtype="float32")([residual, *maps[:1]]))
    return DecoderOutputs(maps)


def _apply_logits_head(x: Tensor, name: str, filters: int = 1, kernel_size: int = 3) -> Tensor:
    initializers = make_pytorch_initializers(x.shape[-1], kernel_size)
    return layers.Conv2D(filters, kernel_size, padding="same", name=name, **initializers)(x)


def _apply_logits_heads(features: list[Tensor]) -> list[Tensor]:
    return [_apply_logits_head(x, f"map{index}_logits") for index, x in enumerate(features)]


DECODERS = {
    "fpn": Decoder(partial(_build_top_down_decoder, has_guidance=False), _list_fpn_fusions),
    "ggs": Decoder(partial(_build_top_down_decoder, has_guidance=True), _list_ggs_fusions),
    "cfd": Decoder(_build_cascaded_feedback_decoder, _list_cfd_fusions, finest_level=2),
    "egnet": Decoder(
        _build_edge_guided_decoder,
        lambda levels: {"fusion": ("s3", "s4", "s5", "s6")},
        finest_level=2,
        get_width_multiplier=lambda level: min(2 ** (level - 1), 8),
    ),
    "refine": Decoder(
        _build_refinement_decoder,
        _list_fpn_fusions,
        get_width_multiplier=lambda level: 8 if level == TOP_LEVEL else level,
        skip_kernel_size=1,
    ),
}
