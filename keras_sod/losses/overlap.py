"""Losses on the overlap of whole maps."""

from keras_sod.layers.base import Tensor, serializable
from keras_sod.losses.base import EPSILON, EdgeWeightedLoss


@serializable
class IoULoss(EdgeWeightedLoss):
    """One minus the soft intersection over union (PFAU-Net §3.5). Two empty maps give 0.

    Args:
        from_logits: Whether `y_pred` holds logits rather than probabilities.
        edge_weight: The extra weight of pixels near the mask's edge.

    Example:
        >>> model.compile("adamw", loss=IoULoss(from_logits=True))
    """

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        saliency = self.to_probabilities(prediction)
        intersection = self.compute_weighted_mean(saliency * target, target)
        union = self.compute_weighted_mean(saliency + target, target) - intersection
        return (union - intersection) / (union + EPSILON)


@serializable
class CELLoss(EdgeWeightedLoss):
    """The consistency-enhanced loss (PRNet Eq. 17). Two empty maps give 0.

    Args:
        from_logits: Whether `y_pred` holds logits rather than probabilities.
        edge_weight: The extra weight of pixels near the mask's edge.

    Example:
        >>> model.compile("adamw", loss=CELLoss(from_logits=True))
    """

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        saliency = self.to_probabilities(prediction)
        total = self.compute_weighted_mean(saliency + target, target)
        return (total - 2 * self.compute_weighted_mean(saliency * target, target)) / (
            total + EPSILON
        )
