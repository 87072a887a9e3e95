"""The parts of a saliency model that `compile`, `fit` and `evaluate` use."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops, tree

from keras_sod.errors import InputError, require_choice
from keras_sod.layers.base import Tensor
from keras_sod.losses import BCELoss, DeepSupervisionLoss, HybridLoss
from keras_sod.models.batch_padding import BatchPaddingModel


class TrainableModel(BatchPaddingModel):
    """Supervises every output with one mask, and measures the primary output as probabilities.

    The steps are Keras's own, so they run on any backend, and `keras_sod.train` calls them too.
    """

    output_names: list[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: 3})  # any size is valid for training
        self._get_training_view: Callable[[], keras.Model] | None = None

    def compile(
        self,
        optimizer: Any = "adamw",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        full_size_sides: bool = True,
        **kwargs: Any,
    ) -> None:
        """Configure the model for `fit` and `evaluate`, on pairs of RGB in 0–255 and masks in 0–1.

        Args:
            optimizer: A Keras optimizer, or its name.
            loss: "auto" for the loss of the model's paper, or another loss for every output, or a
                list or dict with a loss for each output. See `losses.DeepSupervisionLoss`.
            loss_weights: A list or dict with a weight for each output.
            metrics: Metrics of the primary output, which they receive as probabilities.
            weighted_metrics: The same, weighted by `sample_weight`.
            full_size_sides: If False, training supervises each side output at its own resolution,
                which is faster.
            **kwargs: The other arguments of `keras.Model.compile`.

        Example:
            >>> model.compile(keras.optimizers.AdamW(), metrics=[keras_sod.metrics.IoU()])
        """
        for metric in tree.flatten([metrics, weighted_metrics]):
            if getattr(metric, "from_logits", False):
                raise InputError(
                    f"Metrics receive probabilities; {metric.name} has from_logits=True."
                )
        deep_supervision = self._create_loss(loss, loss_weights)
        output_names, self.output_names = self.output_names, self.output_names[:1]
        try:  # Keras expects metrics for each name in `output_names`
            super().compile(optimizer, None, None, metrics, weighted_metrics, **kwargs)
        finally:
            self.output_names = output_names
        self.loss = deep_supervision
        self._get_training_view = None
        if not full_size_sides:
            primary, *others = self.outputs
            sides = self.network().saliency[1:]
            view = self.create_view([primary, *sides, *others[len(sides) :]])
            self._get_training_view = lambda: view  # as an attribute, Keras would save it

    def _create_loss(self, loss: Any, loss_weights: Any) -> DeepSupervisionLoss:
        if isinstance(loss, DeepSupervisionLoss):
            return loss
        has_edge_output = self.network().edge is not None
        if loss == "auto":
            loss = HybridLoss(self.options.paper_losses, from_logits=True)
        if not tree.is_nested(loss):
            loss = [loss] * (len(self.outputs) - has_edge_output)
            loss += [BCELoss(from_logits=True)] * has_edge_output
        weights = loss_weights and self._order_by_output(loss_weights, default=1.0)
        return DeepSupervisionLoss(self._order_by_output(loss), weights, has_edge_output)

    def _order_by_output(self, values: Any, default: Any = None) -> list[Any]:
        if isinstance(values, Mapping):
            for name in values:
                require_choice("output", name, self.output_names)
            return [values.get(name, default) for name in self.output_names]
        if len(tree.flatten(values)) != len(self.outputs):
            raise InputError(f"Expected one value for each of {self.output_names}; got {values}.")
        return tree.flatten(values)

    def compute_outputs(self, inputs: Tensor, training: bool | None) -> Tensor:
        if training and self._get_training_view:
            outputs = self._get_training_view()(inputs, training=True)
            return outputs if len(self.outputs) > 1 else tree.flatten(outputs)[0]
        return super().compute_outputs(inputs, training)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if isinstance(y, Mapping):
            y = self._order_by_output(y)
        loss = self.loss(y, y_pred, sample_weight)
        return loss + super().compute_loss(x) if self.losses else loss  # regularizers

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        masks = y[self.output_names[0]] if isinstance(y, Mapping) else tree.flatten(y)[0]
        probabilities = ops.sigmoid(tree.flatten(y_pred)[0])
        return super().compute_metrics(x, masks, probabilities, sample_weight)

    def get_compile_config(self) -> dict[str, Any]:
        if not (self.compiled and getattr(self.optimizer, "is_serializable", True)):
            return {}
        return super().get_compile_config() | {
            "loss": keras.losses.serialize(self.loss),
            "full_size_sides": self._get_training_view is None,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer:
            self.optimizer.build(self.trainable_variables)

    def create_view(self, outputs: Tensor) -> keras.Model:
        """Return a model that shares these weights and computes `outputs` at any valid size."""
        model = keras.Model(self.input, outputs)
        model.input_spec = self.input_spec
        return model
