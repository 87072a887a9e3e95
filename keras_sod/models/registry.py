"""The registry of named architectures."""

import importlib
from dataclasses import dataclass
from typing import Any

from keras_sod import pretrained
from keras_sod.errors import InputError, require_choice
from keras_sod.models.config import ModelOptions, PFAUNetOptions, PRNetOptions


@dataclass(frozen=True)
class Architecture:
    options: ModelOptions
    million_parameters: float  # stored so that listing builds no model; checked by a test
    summary: str


_PFAUNET = PFAUNetOptions(backbone="resnet34-basnet", size=256)
_PRNET = PRNetOptions(backbone="vgg16", size=320)
_FPN = _PRNET.override(decoder="fpn", module="none", context="top", regulate_decoder=False)
_LITE: dict[str, Any] = {"backbone": "resnet18", "size": 224, "finest_stride": 4}
_REFINE_BASE = PRNetOptions(
    width=16, decoder="refine", module="none", perception="channel", context="top"
)


def _make_pr_variants(
    name: str, million_parameters: tuple[float, float], summary: str, **overrides: Any
) -> dict[str, Architecture]:
    """Return `name` and `name-pr`. PR regulates the modules if any, else the decoder (Table I)."""
    option_name = "regulate_modules" if "module" in overrides else "regulate_decoder"
    unregulated, regulated = (
        _FPN.override(**overrides, **{option_name: is_enabled}) for is_enabled in (False, True)
    )
    return {
        name: Architecture(unregulated, million_parameters[0], summary),
        f"{name}-pr": Architecture(regulated, million_parameters[1], f"{summary}, with a PR block"),
    }


ARCHITECTURES = {
    "pfaunet": Architecture(_PFAUNET, 84.2, "PFAU-Net, as in its paper"),
    "pfaunet-lite": Architecture(
        _PFAUNET.override(**_LITE, width=16, depth=1), 13.0, "PFAU-Net sized for a CPU"
    ),
    "pfaunet-baseline": Architecture(
        _PFAUNET.override(cpfe=False, attention=False, pyramid_path=False),
        86.6,
        "PFAU-Net without its three additions",
    ),
    "prnet": Architecture(_PRNET, 35.1, "PRNet, as in its paper"),
    "prnet-lite": Architecture(_PRNET.override(**_LITE, width=32), 15.7, "PRNet sized for a CPU"),
    "prnet-dinov2": Architecture(
        _REFINE_BASE.override(backbone="dinov2-small", size=432), 23.2, "The network of `accurate`"
    ),
    "prnet-mobile": Architecture(
        _REFINE_BASE.override(backbone="efficientnet-b0", size=288), 4.2, "The network of `fast`"
    ),
    "prnet-glformer": Architecture(
        _PRNET.override(context="glformer"), 35.2, "PRNet with the global-local transformer"
    ),
    **_make_pr_variants("fpn", (15.7, 15.8), "Feature pyramid network"),
    "fpn-ssd-pr": Architecture(
        _FPN.override(regulate_decoder=True, context="ssd"),
        24.8,
        "FPN with a PR block on SSD's features",
    ),
    **_make_pr_variants("ggs", (15.7, 15.8), "FPN with global guidance", decoder="ggs"),
    **_make_pr_variants(
        "fpn-cbam", (15.7, 15.8), "FPN with CBAM", module="cbam", levels=(1, 2, 3, 4, 5)
    ),
    **_make_pr_variants("fpn-cfe", (16.2, 16.3), "FPN with CFE", module="cfe"),
    **_make_pr_variants("cfd", (17.3, 17.4), "F3Net's cascaded feedback decoder", decoder="cfd"),
    **_make_pr_variants("egnet", (106.7, 109.1), "EGNet's edge-guided decoder", decoder="egnet"),
}


def get_model_options(name: str, **overrides: Any) -> ModelOptions:
    if name in pretrained.MODELS:
        raise InputError(
            f"{name} is a trained model, not an architecture. Pass `init={name}` to fine-tune it, "
            f"or call load_model({name!r}) in Python."
        )
    require_choice("model", name, ARCHITECTURES)
    options = ARCHITECTURES[name].options
    if not isinstance(overrides.get("backbone", options.backbone), str):
        # Imported on use, because it needs Keras and the command line imports this module.
        custom_options = importlib.import_module("keras_sod.models.custom_options")
        return custom_options.override_with_encoder(options, **overrides)
    if "backbone_preprocessing" in overrides:
        raise InputError("`backbone_preprocessing` applies only if `backbone` is a keras.Model.")
    return options.override(**overrides)
