from keras import ops

from keras_sod.layers.base import Tensor, serializable
from keras_sod.losses.base import EdgeWeightedLoss


@serializable
class BCELoss(EdgeWeightedLoss):
    """Binary cross-entropy, averaged over pixels (PRNet Eq. 16, PFAU-Net §3.5).

    Args:
        from_logits: Whether `y_pred` holds logits rather than probabilities.
        edge_weight: The extra weight of pixels near the mask's edge.

    Example:
        >>> model.compile("adamw", loss=BCELoss(from_logits=True))
    """

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        if self.from_logits:  # a third of the memory passes of Keras's form
            entropy = ops.softplus(prediction) - prediction * target
        else:
            entropy = ops.binary_crossentropy(target, prediction)
        return self.compute_weighted_mean(entropy, target)
