"""The options that determine a model's graph. A saved model stores these fields."""

from dataclasses import dataclass
from typing import ClassVar

from keras_sod.utils.settings import Settings, define_field


@dataclass(frozen=True)
class ModelOptions(Settings):
    family: ClassVar[str]
    paper_losses: ClassVar[tuple[str, ...]]

    backbone: str = define_field("resnet18", "The encoder.")
    size: int | tuple[int, int] = define_field(
        224, "Input size: one side length, or height,width.", minimum=1
    )
    width: int = define_field(64, "Channels of the decoder's narrowest level.", minimum=4)
    finest_stride: int = define_field(
        1, "Omit encoder levels with a smaller stride.", minimum=1, maximum=4
    )

    @property
    def shape(self) -> tuple[int, int]:
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)


@dataclass(frozen=True)
class PFAUNetOptions(ModelOptions):
    family: ClassVar[str] = "pfaunet"
    paper_losses: ClassVar[tuple[str, ...]] = ("bce", "ssim", "iou")

    cpfe: bool = define_field(True, "PFAU-Net: apply CPFE to three skip connections.")
    attention: bool = define_field(
        True, "PFAU-Net: apply channel attention to those skip connections."
    )
    pyramid_path: bool = define_field(True, "PFAU-Net: add the feature pyramid path.")
    depth: int = define_field(
        3, "PFAU-Net: convolutions in the bridge and in each stage.", minimum=1
    )


@dataclass(frozen=True)
class PRNetOptions(ModelOptions):
    family: ClassVar[str] = "prnet"
    paper_losses: ClassVar[tuple[str, ...]] = ("bce", "cel")

    decoder: str = define_field(
        "ggs", "PRNet: the decoder.", ("fpn", "ggs", "cfd", "egnet", "refine")
    )
    module: str = define_field(
        "ieo", "PRNet: the module on skip connections.", ("none", "ieo", "cfe", "cbam")
    )
    levels: tuple[int, ...] = define_field(
        (3, 4, 5),
        "PRNet: the levels to apply the module to; 5 is the deepest.",
        minimum=1,
        maximum=5,
    )
    regulate_decoder: bool = define_field(True, "PRNet: apply PR weights to the decoder's fusions.")
    regulate_modules: bool = define_field(True, "PRNet: apply PR weights to the modules' branches.")
    perception: str = define_field(
        "spatial", "PRNet: the PR block's perception strategy.", ("fc", "spatial", "channel")
    )
    context: str = define_field(
        "ssd", "PRNet: the input of the PR block.", ("top", "ssd", "glformer")
    )
    fixed_weights: tuple[float, ...] = define_field(
        (), "PRNet: constants that replace the PR block's weights.", minimum=0, maximum=2
    )
