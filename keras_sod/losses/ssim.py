from typing import Any

import numpy as np
from keras import ops

from keras_sod.layers.base import Tensor, serializable
from keras_sod.losses.base import PIXEL_AXES, MapLoss, compute_distances, filter_maps

_RADIUS, _SIGMA = 5, 1.5
_C1, _C2 = 1e-4, 9e-4


@serializable
class SSIMLoss(MapLoss):
    """One minus the structural similarity (PFAU-Net §3.5), in 11×11 Gaussian windows.

    Args:
        from_logits: Whether `y_pred` holds logits rather than probabilities.

    Example:
        >>> model.compile("adamw", loss=SSIMLoss(from_logits=True))
    """

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        x, y = self.to_probabilities(prediction), target
        window = [_make_gaussian_filter(side) for side in ops.shape(x)[1:3]]
        mean_x, mean_y, mean_squares, mean_xy = (
            filter_maps(maps, *window) for maps in (x, y, x * x + y * y, x * y)
        )
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        luminance = (2 * product + _C1) / (squares + _C1)
        structure = (2 * (mean_xy - product) + _C2) / (mean_squares - squares + _C2)
        return 1 - ops.mean(luminance * structure, axis=PIXEL_AXES)


def _make_gaussian_filter(side: Any) -> Tensor:
    total = float(np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2).sum())
    distance = compute_distances(side)
    return ops.where(distance <= _RADIUS, ops.exp(-0.5 * (distance / _SIGMA) ** 2) / total, 0.0)
