"""The base classes of the losses, and their separable filters."""

from typing import Any

import keras
from keras import ops

from keras_sod.layers.base import Tensor

PIXEL_AXES = (1, 2, 3)
EPSILON = 1e-8


class MapLoss(keras.losses.Loss):
    """A loss with one value for each image, so that it does not depend on how a batch is split.

    It computes in float32: the sum of a 320×320 mask overflows float16.
    """

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.from_logits = from_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        target, prediction = (
            ops.expand_dims(x, -1) if x.ndim == 3 else x for x in (y_true, y_pred)
        )
        return self.compute_per_image(target, prediction)

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        raise NotImplementedError

    def to_probabilities(self, prediction: Tensor) -> Tensor:
        return ops.sigmoid(prediction) if self.from_logits else prediction

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"from_logits": self.from_logits}


class EdgeWeightedLoss(MapLoss):
    """A loss that can count pixels near the mask's edge more, as F3Net (Wei et al. 2020) does.

    A pixel's weight is 1 + `edge_weight` × |target − local mean of the target|.
    """

    def __init__(self, from_logits: bool = False, edge_weight: float = 0.0, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.edge_weight = edge_weight

    def compute_weighted_mean(self, values: Tensor, target: Tensor) -> Tensor:
        if not self.edge_weight:
            return ops.mean(values, axis=PIXEL_AXES)
        weights = 1 + self.edge_weight * ops.abs(target - _compute_local_mean(target))
        return ops.sum(weights * values, axis=PIXEL_AXES) / ops.sum(weights, axis=PIXEL_AXES)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"edge_weight": self.edge_weight}


def compute_distances(side: Any) -> Tensor:
    """The (side, side) matrix of distances between positions along one axis."""
    positions = ops.cast(ops.arange(side), "float32")
    return ops.abs(positions[:, None] - positions[None, :])


def filter_maps(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A separable filter as two matrix products, far faster than one-channel convolutions."""
    return ops.expand_dims(rows @ ops.squeeze(maps, -1) @ ops.transpose(columns), -1)


def _compute_local_mean(maps: Tensor) -> Tensor:
    """The mean over a box whose radius is a twentieth of the map's side."""

    def make_box_filter(side: Any) -> Tensor:
        is_near = ops.cast(20 * compute_distances(side) <= ops.cast(side, "float32"), "float32")
        return is_near / ops.sum(is_near, axis=1, keepdims=True)

    return filter_maps(maps, *map(make_box_filter, ops.shape(maps)[1:3]))
