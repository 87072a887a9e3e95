"""The tensors that a model family's builder returns to `SaliencyModel`."""

from dataclasses import dataclass, field

from keras_sod.layers.base import Tensor


@dataclass
class DecoderOutputs:
    """Logits at their native resolutions. `saliency[0]` is the primary output."""

    saliency: list[Tensor]
    edge: Tensor | None = None
    # By the name of each regulated layer: its PR weights, and the names of the features they scale.
    regulation: dict[str, Tensor] = field(default_factory=dict)
    regulated: dict[str, tuple[str, ...]] = field(default_factory=dict)
