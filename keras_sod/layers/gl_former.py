from collections.abc import Sequence
from typing import Any

from keras import ops
from keras.layers import LayerNormalization

from keras_sod.layers.base import BaseLayer, Shape, Tensor, get_spatial_size, serializable


@serializable
class GLFormer(BaseLayer):
    """PRNet §V: a global-local transformer module. Each level attends to the other levels' tokens.

    Args:
        num_heads: Number of attention heads. It must divide the channel count.
        mlp_ratio: Ratio of the MLP's hidden width to the channel count.

    Call arguments:
        inputs: A list of two or more feature maps with the same channel count.

    Returns:
        A list of tensors with the shapes of `inputs`.

    Example:
        >>> fine = keras.random.normal((2, 16, 16, 32))
        >>> coarse = keras.random.normal((2, 8, 8, 32))
        >>> fine, coarse = keras_sod.layers.GLFormer(num_heads=4)([fine, coarse])
        >>> tuple(coarse.shape)
        (2, 8, 8, 32)
    """

    def __init__(self, num_heads: int = 4, mlp_ratio: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.mlp_ratio = mlp_ratio

    def build(self, input_shape: Sequence[Shape]) -> None:
        width = input_shape[0][-1]
        if len(input_shape) < 2 or width % self.num_heads:
            raise ValueError(
                f"GLFormer expects two or more features whose channel count is divisible by "
                f"`num_heads={self.num_heads}`; got shapes {input_shape}."
            )
        token_shape, hidden_width = (None, None, width), self.mlp_ratio * width
        self.attention_norm = self.build_sublayer(LayerNormalization, token_shape, epsilon=1e-5)
        self.query_key_value = self.build_dense(width, 3 * width, use_bias=False)
        self.merge = self.build_dense(width, width)
        self.mlp_norm = self.build_sublayer(LayerNormalization, token_shape, epsilon=1e-5)
        self.expand = self.build_dense(width, hidden_width, activation="relu")
        self.contract = self.build_dense(hidden_width, width)

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        width = inputs[0].shape[-1]
        sizes = [get_spatial_size(feature) for feature in inputs]
        levels = [
            ops.reshape(x, (-1, h * w, width)) for x, (h, w) in zip(inputs, sizes, strict=True)
        ]
        projected = [self.query_key_value(self.attention_norm(tokens)) for tokens in levels]
        queries, keys, values = zip(*(ops.split(x, 3, axis=-1) for x in projected), strict=True)
        outputs = []
        for level, tokens in enumerate(levels):
            other_levels = (
                ops.concatenate([*x[:level], *x[level + 1 :]], axis=1) for x in (keys, values)
            )
            tokens = tokens + self.merge(self._compute_attention(queries[level], *other_levels))
            tokens = tokens + self.contract(self.expand(self.mlp_norm(tokens)))
            outputs.append(ops.reshape(tokens, (-1, *sizes[level], width)))
        return outputs

    def _compute_attention(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads = (ops.split(x, self.num_heads, axis=-1) for x in (queries, keys, values))
        scale = (queries.shape[-1] // self.num_heads) ** -0.5
        attended = [
            ops.softmax(query * scale @ ops.transpose(key, (0, 2, 1))) @ value
            for query, key, value in zip(*heads, strict=True)
        ]
        return ops.concatenate(attended, axis=-1)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> list[Shape]:
        return list(input_shape)
