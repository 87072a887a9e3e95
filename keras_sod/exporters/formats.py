"""The table of export formats. Each is written by the module of the same name."""

from typing import NamedTuple

from keras_sod.inference.runtimes import SUFFIXES

# The maximum mean absolute difference between an export's probabilities and Keras's.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3, "int8": 0.02}


class Format(NamedTuple):
    suffixes: tuple[str, ...]  # empty for a directory
    precisions: tuple[str, ...] = tuple(TOLERANCES)


def _list_suffixes(runtime: str) -> tuple[str, ...]:
    return tuple(suffix for suffix, kind in SUFFIXES.items() if kind == runtime)


FORMATS = {
    "saved_model": Format((), ("fp32",)),
    "tflite": Format(_list_suffixes("tflite")),
    "onnx": Format(_list_suffixes("onnx")),
    "tensorrt": Format(_list_suffixes("tensorrt")),
}
