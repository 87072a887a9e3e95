from collections.abc import Sequence
from typing import Any

from keras_sod.layers.base import BaseLayer, Shape, Tensor, serializable
from keras_sod.layers.cfe import CFE


@serializable
class CPFE(BaseLayer):
    """Context-aware pyramid feature extraction, PFAU-Net §3.2: a separate `CFE` for each level.

    Args:
        filters: Output channels of each of the four branches of a `CFE`.

    Call arguments:
        inputs: A list of tensors of shape (batch, height, width, channels).
        training: Whether batch normalization uses the statistics of the batch.

    Returns:
        A list with a tensor of shape (batch, height, width, 4 * filters) for each input.

    Example:
        >>> fine = keras.random.normal((2, 16, 16, 32))
        >>> coarse = keras.random.normal((2, 8, 8, 32))
        >>> fine, coarse = keras_sod.layers.CPFE(filters=16)([fine, coarse])
        >>> tuple(coarse.shape)
        (2, 8, 8, 64)
    """

    def __init__(self, filters: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def build(self, input_shape: Sequence[Shape]) -> None:
        if not isinstance(input_shape[0], Sequence):
            raise ValueError(
                f"CPFE expects a list of features; got one tensor of shape {input_shape}. "
                "Use CFE for a single feature."
            )
        self.extractors = [self.build_sublayer(CFE, shape, self.filters) for shape in input_shape]

    def call(self, inputs: Sequence[Tensor], training: bool = False) -> list[Tensor]:
        levels = zip(self.extractors, inputs, strict=True)
        return [extractor(feature, training=training) for extractor, feature in levels]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> list[Shape]:
        return [(*shape[:3], 4 * self.filters) for shape in input_shape]
