"""Data sets: discovery, masks and splits, and the `tf.data` pipeline that `load_dataset` returns.

Only the pipeline imports TensorFlow, and it loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_sod.data.loading import load_dataset

__all__ = ["load_dataset"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("keras_sod.utils.tf_setup").import_tensorflow()
    return getattr(importlib.import_module(f"{__name__}.loading"), name)
