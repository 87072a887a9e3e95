"""Salient object detection with PRNet and PFAU-Net.

Names load on first use, so that importing this package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_sod import data, layers, losses, metrics
    from keras_sod.errors import InputError, InputWarning
    from keras_sod.evaluation.evaluate import evaluate
    from keras_sod.evaluation.regulation import measure_regulation, plot_regulation
    from keras_sod.exporters.export import export
    from keras_sod.inference.batch import predict
    from keras_sod.inference.predictor import Predictor
    from keras_sod.models.loading import load_model
    from keras_sod.models.saliency_model import create_model
    from keras_sod.training.train import train

__version__ = "0.4.0"

_MODULE_BY_NAME = {
    "InputError": "errors",
    "InputWarning": "errors",
    "Predictor": "inference.predictor",
    "create_model": "models.saliency_model",
    "evaluate": "evaluation.evaluate",
    "export": "exporters.export",
    "load_model": "models.loading",
    "measure_regulation": "evaluation.regulation",
    "plot_regulation": "evaluation.regulation",
    "predict": "inference.batch",
    "train": "training.train",
}
_TENSORFLOW_NAMES = {"export", "measure_regulation", "plot_regulation", "train"}

__all__ = [
    "InputError",
    "InputWarning",
    "Predictor",
    "create_model",
    "data",
    "evaluate",
    "export",
    "layers",
    "load_model",
    "losses",
    "measure_regulation",
    "metrics",
    "plot_regulation",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _TENSORFLOW_NAMES:
        importlib.import_module(f"{__name__}.utils.tf_setup").import_tensorflow()
    if name in _MODULE_BY_NAME:
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
