"""The layers of a vision transformer."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from keras import ops, tree
from keras.layers import Dense

from keras_sod.layers.base import BaseLayer, Shape, Tensor, serializable
from keras_sod.utils.backend import get_cpu_kernels


@serializable
class PatchEmbedding(BaseLayer):
    """One token for each `stride` pixels, and a class token first, in float32.

    The image is resized so that a pretrained kernel of `patch` pixels spans a stride.
    """

    def __init__(self, width: int, stride: int, patch: int, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.width = width
        self.stride = stride
        self.patch = patch
        self.grid = grid

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(self.patch, self.patch, 3, self.width))
        self.bias = self.add_weight(name="bias", shape=(self.width,), initializer="zeros")
        self.class_token = self.add_weight(name="class_token", shape=(1, 1, self.width))
        self.positions = self.add_weight(name="positions", shape=(1, 1 + self.grid**2, self.width))

    def call(self, images: Tensor) -> Tensor:
        rows, columns = (side // self.stride for side in images.shape[1:3])
        size = rows * self.patch, columns * self.patch
        images = ops.image.resize(images, size, data_format="channels_last")
        patches = ops.conv(images, self.kernel, self.patch, data_format="channels_last")
        tokens = ops.reshape(ops.add(patches, self.bias), (-1, rows * columns, self.width))
        first, grid = ops.split(ops.convert_to_tensor(self.positions), [1], axis=1)
        grid = ops.matmul(
            np.kron(self._make_bicubic_matrix(rows), self._make_bicubic_matrix(columns)), grid[0]
        )
        # Padding, unlike tiling the class token, needs no batch size.
        offsets = ops.concatenate([first + self.class_token, grid[None]], axis=1)
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + offsets

    def _make_bicubic_matrix(self, side: int) -> np.ndarray:
        """The matrix of PyTorch's bicubic resize, which OpenCV shares and TensorFlow does not."""
        identity = np.eye(self.grid, dtype=np.float32)
        return cv2.resize(identity, (self.grid, side), interpolation=cv2.INTER_CUBIC)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None, self.width)


class ElementwiseLayer(BaseLayer):
    """A chain of element-wise operations on inputs and weights.

    Args:
        use_cpu_kernels: Whether to train with the chain as one XLA kernel. Default: on a CPU.
    """

    apply_formula: Callable[..., Tensor]

    def __init__(self, use_cpu_kernels: bool | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.use_cpu_kernels = use_cpu_kernels

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        kernels = training and get_cpu_kernels(self.use_cpu_kernels)
        function = (
            kernels.compile_elementwise(self.apply_formula) if kernels else self.apply_formula
        )
        return function(*tree.flatten(inputs), *(weight.value for weight in self.weights))

    def add_vector(self, name: str, like: Shape, initializer: str) -> None:
        self.add_weight(name=name, shape=like[-1:], initializer=initializer, autocast=False)


class GELU(ElementwiseLayer):
    @staticmethod
    def apply_formula(inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, "float32")
        # The one form of the exact GELU that both TFLite and ONNX convert.
        return ops.cast(0.5 * x * (1 + ops.erf(x * math.sqrt(0.5))), inputs.dtype)


@serializable
class LayerNorm(ElementwiseLayer):
    def build(self, input_shape: Shape) -> None:
        self.add_vector("gamma", input_shape, "ones")
        self.add_vector("beta", input_shape, "zeros")

    @staticmethod
    def apply_formula(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        x = x - ops.mean(x, axis=-1, keepdims=True)
        return x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gamma + beta

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class ScaledResidual(ElementwiseLayer):
    def build(self, input_shape: Shape) -> None:
        self.add_vector("scale", input_shape, "ones")

    @staticmethod
    def apply_formula(x: Tensor, branch: Tensor, scale: Tensor) -> Tensor:
        return x + ops.cast(branch, "float32") * scale


@serializable
class TransformerBlock(BaseLayer):
    """Self-attention and an MLP, each pre-normalized and scaled. Tokens stay in float32."""

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.heads = heads

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        rows, wide_rows = (None, width), (None, 4 * width)
        self.attention_norm = self.build_sublayer(LayerNorm, rows)
        self.query, self.key, self.value, self.merge = (
            self.build_sublayer(Dense, rows, width) for _ in range(4)
        )
        self.add_attended = self.build_sublayer(ScaledResidual, rows)
        self.mlp_norm = self.build_sublayer(LayerNorm, rows)
        self.expand = self.build_sublayer(Dense, rows, 4 * width)
        self.gelu = self.build_sublayer(GELU, wide_rows)
        self.contract = self.build_sublayer(Dense, wide_rows, width)
        self.add_mixed = self.build_sublayer(ScaledResidual, rows)

    def call(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        x = ops.reshape(tokens, (-1, width))  # one large matrix product is faster than a batch
        x = self.add_attended([x, self.merge(self._apply_attention(self.attention_norm(x), count))])
        x = self.add_mixed([x, self.contract(self.gelu(self.expand(self.mlp_norm(x))))])
        return ops.reshape(x, (-1, count, width))

    def _apply_attention(self, x: Tensor, count: int) -> Tensor:
        width = x.shape[-1]
        depth = width // self.heads
        x = ops.cast(x, self.compute_dtype)
        query, key, value = (
            ops.reshape(y, (-1, count, self.heads, depth))
            for y in (self.query(x) * depth**-0.5, self.key(x), self.value(x))
        )
        scores = ops.transpose(query, (0, 2, 1, 3)) @ ops.transpose(key, (0, 2, 3, 1))
        attended = ops.softmax(scores) @ ops.transpose(value, (0, 2, 1, 3))
        return ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), (-1, width))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@serializable
class TokenGrid(BaseLayer):
    """Lays tokens out as a feature map of `[tokens, images]`, without the class token."""

    def __init__(self, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride

    def call(self, inputs: list[Tensor]) -> Tensor:
        tokens, images = inputs
        rows, columns = (side // self.stride for side in images.shape[1:3])
        batch, _, width = ops.shape(tokens)
        patches = ops.slice(tokens, (0, 1, 0), (batch, rows * columns, width))
        return ops.reshape(patches, (-1, rows, columns, width))

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        tokens, images = input_shape
        return (images[0], *(side and side // self.stride for side in images[1:3]), tokens[-1])
