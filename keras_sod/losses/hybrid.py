from collections.abc import Sequence
from typing import Any

from keras_sod.errors import require_choice
from keras_sod.layers.base import Tensor, serializable
from keras_sod.losses.base import EdgeWeightedLoss, MapLoss
from keras_sod.losses.overlap import CELLoss, IoULoss
from keras_sod.losses.pixelwise import BCELoss
from keras_sod.losses.ssim import SSIMLoss


@serializable
class HybridLoss(EdgeWeightedLoss):
    """A sum of losses: PFAU-Net's by default, and PRNet's (Eq. 15) with `("bce", "cel")`.

    Args:
        terms: Any of "bce", "ssim", "iou" and "cel".
        from_logits: Whether `y_pred` holds logits rather than probabilities.
        edge_weight: The extra weight of pixels near the mask's edge, in every term but SSIM.

    Example:
        >>> model.compile("adamw", loss=HybridLoss(("bce", "iou"), from_logits=True))
    """

    def __init__(
        self,
        terms: Sequence[str] = ("bce", "ssim", "iou"),
        from_logits: bool = False,
        edge_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, edge_weight, **kwargs)
        losses: dict[str, MapLoss] = {
            "bce": BCELoss(from_logits, edge_weight),
            "ssim": SSIMLoss(from_logits),
            "iou": IoULoss(from_logits, edge_weight),
            "cel": CELLoss(from_logits, edge_weight),
        }
        for term in terms or [""]:
            require_choice("loss", term, losses)
        self.terms = tuple(terms)
        self._losses = [losses[term] for term in terms]

    def compute_per_image(self, target: Tensor, prediction: Tensor) -> Tensor:
        return sum(loss.compute_per_image(target, prediction) for loss in self._losses)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"terms": self.terms}
