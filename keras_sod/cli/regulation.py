"""keras-sod regulation --model=FILE (IMAGE | --data=DIR)"""

from typing import Any

import keras_sod
from keras_sod.cli.flags import Flags
from keras_sod.errors import InputError

TAKES_INPUTS = True


def define_flags(flags: Flags) -> None:
    flags.add_flag("model", "A run directory or .keras file with a PR block.", required=True)
    flags.add_flag("data", "Images and masks, or 'duts', to plot against object size.")
    flags.add_mask_flags()
    flags.add_flag("output", "A .png, .svg or .pdf file. Default: regulation.png.")


def run_command(flags: dict[str, Any], inputs: list[str]) -> None:
    if len(inputs) > 1:
        raise InputError("Pass one image, or a dataset as --data.")
    output = flags.pop("output", "regulation.png")
    regulation = keras_sod.measure_regulation(flags.pop("model"), *inputs, **flags)
    keras_sod.plot_regulation(regulation, output)
    for layer_name, features in regulation.weights.items():
        print(
            f"{layer_name:<10}", ", ".join(f"{name} {x.mean():.2f}" for name, x in features.items())
        )
    print(f"Wrote {output}")
