"""The settings of augmentation, which recipes and `load_dataset` share."""

from dataclasses import dataclass

from keras_sod.errors import InputError
from keras_sod.utils.settings import Settings, define_field


@dataclass(frozen=True)
class AugmentationConfig(Settings):
    flip: bool = define_field(True, "Mirror half of the images.")
    rotation: float = define_field(10.0, "Maximum rotation, in degrees.", minimum=0)
    crop: tuple[float, ...] = define_field(
        (0.8, 1.0), "Range of the fraction of each side kept; over 1 zooms out.", (), 0.1, 2
    )
    jitter: float = define_field(0.1, "Maximum change of color.", minimum=0, maximum=1)
    negatives: float = define_field(
        0.0, "Fraction of images replaced by scenes with no object.", minimum=0, maximum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if value == ():
                raise InputError(f"`{name}` needs at least one value.")


DEFAULT_NEGATIVES = 0.02  # the field's own default is that of runs stored without it
