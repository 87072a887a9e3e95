"""The sum of a loss over all outputs of a model."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_sod.layers.base import Tensor, serializable


@serializable
class DeepSupervisionLoss(keras.losses.Loss):
    """Compares a list of logit maps with one mask, and sums the losses of each image.

    The mask is average-pooled for a map that is smaller than it. A Keras or `keras_sod` loss
    without `from_logits=True` receives probabilities; any other callable receives the logits.

    Args:
        losses: A loss, or a loss's name, for each output. None leaves an output unsupervised.
        weights: A weight for each output. Default: 1.
        has_edge_output: Whether the last output's target is the mask's edge, as in EGNet.

    Example:
        >>> loss = DeepSupervisionLoss([HybridLoss(from_logits=True)] * 2, weights=[1.0, 0.5])
        >>> loss(masks, [logits, side_logits])
    """

    def __init__(
        self,
        losses: Sequence[Any],
        weights: Sequence[float] | None = None,
        has_edge_output: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.losses = [loss and keras.losses.get(loss) for loss in losses]
        self.weights = list(weights or [1.0] * len(losses))
        self.has_edge_output = has_edge_output
        if len(self.weights) != len(self.losses):
            raise ValueError(f"Expected {len(losses)} weights, one for each output; got {weights}.")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        outputs = tree.flatten(y_pred)
        targets = [ops.expand_dims(x, -1) if x.ndim == 3 else x for x in tree.flatten(y_true)]
        if len(targets) == 1:
            targets *= len(outputs)
            if self.has_edge_output:
                targets[-1] = compute_edge_map(targets[-1])
        terms = zip(self.losses, self.weights, targets, outputs, strict=True)
        return sum(
            weight * _compute_per_image(loss, _downsample_masks(target, logits), logits)
            for loss, weight, target, logits in terms
            if loss
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "losses": [loss and keras.losses.serialize(loss) for loss in self.losses],
            "weights": self.weights,
            "has_edge_output": self.has_edge_output,
        }


def compute_edge_map(masks: Tensor) -> Tensor:
    """Return the range of `masks` in each 3×3 window: a line two pixels wide along the edge."""
    return sum(ops.max_pool(x, 3, 1, "same", "channels_last") for x in (masks, -masks))


def _downsample_masks(masks: Tensor, logits: Tensor) -> Tensor:
    stride = masks.shape[1] // logits.shape[1] if masks.shape[1] and logits.shape[1] else 1
    return (
        ops.average_pool(masks, stride, stride, "valid", "channels_last") if stride > 1 else masks
    )


def _compute_per_image(loss: Any, target: Tensor, logits: Tensor) -> Tensor:
    is_builtin = loss.__module__.startswith("keras.")
    prediction = logits if getattr(loss, "from_logits", not is_builtin) else ops.sigmoid(logits)
    values = getattr(loss, "call", loss)(target, prediction)
    return ops.mean(values, axis=tuple(range(1, values.ndim))) if values.ndim > 1 else values
