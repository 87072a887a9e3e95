"""Loading an encoder's pretrained PyTorch weights."""

import os

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open

from keras_sod.errors import InputError
from keras_sod.layers import ConvNorm
from keras_sod.layers.base import Tensor
from keras_sod.utils.files import PathLike

# The commit of each repository, so that a later upload cannot change an encoder.
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
_PYTORCH_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


class TorchWeightMapper:
    """Creates an encoder's layers, and maps each variable to a key of a PyTorch state dict."""

    def __init__(self) -> None:
        self._sources: dict[str, tuple[keras.Variable, tuple[int, ...]]] = {}

    def map_variable(self, key: str, variable: keras.Variable) -> None:
        """Map a variable that has the same axis order in PyTorch."""
        self._sources[key] = variable, tuple(range(variable.ndim))

    def map_layer(self, key: str, weight: keras.Variable, bias: keras.Variable) -> None:
        """Map the two variables of a convolution, a dense layer or a layer normalization."""
        self._sources[f"{key}.weight"] = weight, _PYTORCH_AXES[weight.ndim]
        self.map_variable(f"{key}.bias", bias)

    def apply_conv(self, x: Tensor, key: str, filters: int) -> Tensor:
        """Apply a new 3×3 convolution with bias and ReLU."""
        layer = keras.layers.Conv2D(
            filters,
            3,
            padding="same",
            activation="relu",
            kernel_initializer="he_normal",
            name=key.replace(".", "_"),
        )
        x = layer(x)
        self.map_layer(key, layer.kernel, layer.bias)
        return x

    def apply_conv_norm(
        self,
        x: Tensor,
        keys: tuple[str, str],
        filters: int | None,
        kernel_size: int = 3,
        strides: int = 1,
        relu: bool = True,
    ) -> Tensor:
        """Apply a new `ConvNorm`. `keys` are those of its convolution and its normalization."""
        conv, norm = keys
        layer = ConvNorm(filters, kernel_size, strides, relu=relu, name=conv.replace(".", "_"))
        x = layer(x)
        self._sources[f"{conv}.weight"] = layer.kernel, (2, 3, 1, 0) if filters else (2, 3, 0, 1)
        names = ("weight", "bias", "running_mean", "running_var")
        for name, variable in zip(names, layer.norm.weights, strict=True):
            self.map_variable(f"{norm}.{name}", variable)
        return x

    def load_weights(self, weights: PathLike, repository: str) -> None:
        path = _download_weights(repository) if weights == "imagenet" else os.fspath(weights)
        try:
            with safe_open(path, "np") as file:
                for key, (variable, axes) in self._sources.items():
                    variable.assign(np.transpose(file.get_tensor(key), axes))
        except (OSError, SafetensorError, ValueError) as error:
            raise InputError(
                f"Cannot use {path} as `backbone_weights`: {str(error).splitlines()[0]}. "
                f"It must be a safetensors file with the tensors of huggingface.co/{repository}."
            ) from error


def _download_weights(repository: str) -> str:
    try:
        return hf_hub_download(repository, "model.safetensors", revision=REVISIONS[repository])
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise InputError(
            f"Cannot download model.safetensors from huggingface.co/{repository} "
            f"({type(error).__name__}). Pass `backbone_weights=FILE` with a local copy, "
            "or `backbone_weights=none`."
        ) from error
