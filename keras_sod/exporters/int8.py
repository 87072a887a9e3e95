"""The choice between full int8, which is faster, and weight-only int8, which suits any network."""

from collections.abc import Callable
from pathlib import Path

from keras_sod.exporters.request import ExportRequest
from keras_sod.inference.runtimes import open_runtime

# Above this mean difference from Keras, weight-only int8 is tried, and the closer file is kept.
_MAX_FULL_INT8_DIFFERENCE = 0.01


def write_best_int8(
    request: ExportRequest, path: Path, write_file: Callable[[Path, bool], None]
) -> str:
    """Write the better int8 form, and return a note that names it.

    `write_file` takes a path, and whether to quantize the activations too.
    """
    write_file(path, True)
    difference = request.compute_difference(open_runtime(path))
    if not difference <= _MAX_FULL_INT8_DIFFERENCE:
        weight_only_path = path.with_stem(f"{path.stem}-weights")
        write_file(weight_only_path, False)
        if not request.compute_difference(open_runtime(weight_only_path)) >= difference:
            weight_only_path.replace(path)
            return f"Weights alone are int8, as full int8 differed by {difference:.1e}."
    return "Weights and activations are int8."
