"""Runs a model's own `train_step` on every replica, as `fit` cannot on several workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_sod import losses, metrics
from keras_sod.layers.traversal import list_layers
from keras_sod.models.saliency_model import SaliencyModel
from keras_sod.training.distribution import DistributionContext
from keras_sod.training.optimizers import ReplicatedOptimizer, ReplicaUpdater
from keras_sod.training.recipes import Recipe

_PREVIEW_COUNT = 6


class Trainer:
    """Freezes and compiles `model` as `recipe` specifies."""

    def __init__(
        self,
        model: SaliencyModel,
        recipe: Recipe,
        context: DistributionContext,
        teacher: SaliencyModel | None = None,
    ) -> None:
        self.model, self.recipe, self.context = model, recipe, context
        self._teacher = teacher.probability_model() if teacher else None
        _freeze_encoder(model.encoder, recipe)
        self.updated_weights = list(model.trainable_weights)
        rates = dict.fromkeys(map(id, model.encoder.weights), recipe.encoder_rate)
        multipliers = [rates.get(id(weight), 1.0) for weight in self.updated_weights]
        for norm in _list_batch_norms(model):
            norm.synchronized = context.sharding.replica_count > 1
            self.updated_weights += [norm.moving_mean, norm.moving_variance] * norm.trainable
        multipliers += [0.0] * (len(self.updated_weights) - len(multipliers))
        copies = (
            context.strategy.experimental_local_results(x.value) for x in self.updated_weights
        )
        self.updaters = []
        for weights in zip(*copies, strict=True):
            with tf.device(weights[0].device):
                self.updaters.append(
                    ReplicaUpdater(weights, multipliers, recipe, model.compute_dtype)
                )
        loss = losses.HybridLoss(recipe.losses, from_logits=True, edge_weight=recipe.edge_weight)
        with context.strategy.scope():
            optimizer = ReplicatedOptimizer(context.sharding.local_replicas, self.updaters)
            model.compile(
                optimizer, loss, full_size_sides=recipe.full_size_sides, auto_scale_loss=False
            )
            self._metrics = metrics.IoU(), metrics.MeanAbsoluteError(), keras.metrics.Mean("loss")
        self._train_step = model.train_step
        if model.jit_compile:  # Keras's default on one GPU
            self._train_step = tf.function(model.train_step, jit_compile=True, autograph=False)
        self.train_function = context.replicate_function(self._train_replica)
        self._apply_accumulated = context.replicate_function(optimizer.apply_accumulated)
        self._validate_batch = context.replicate_function(self._validate_replica)

    def run_step(self, batches: Iterator, learning_rate: float) -> tf.Tensor:
        """Enqueue one update. Returns its loss on the device, or NaN if it changed nothing."""
        self.model.optimizer.learning_rate = learning_rate
        for _ in range(self.recipe.accumulate):
            self.train_function(*next(batches))
        if self.recipe.accumulate > 1:
            self._apply_accumulated(self.recipe.accumulate)
        return tf.identity(self.updaters[0].loss)

    def validate_model(self, dataset: Any) -> tuple[dict[str, float], np.ndarray]:
        """Return the scores on `dataset`, and a few samples as RGB, mask and prediction."""
        preview: list[np.ndarray] = []
        for metric in self._metrics:
            metric.reset_state()
        for batch in dataset:
            samples = self.context.get_local_result(self._validate_batch(*batch))
            if len(preview) < _PREVIEW_COUNT:
                preview.extend(samples.numpy())
        scores = {f"val_{metric.name}": float(metric.result()) for metric in self._metrics}
        return scores, np.array(preview[:_PREVIEW_COUNT])

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Keras's `SwapEMAWeights` swaps by addition, whose rounding would change the run."""
        groups = [x for updater in self.updaters for x in updater.groups if self.recipe.ema]
        vectors = [group.read_weights() for group in groups]
        for group in groups:
            group.write_weights(group.get_slot("average"))
        try:
            yield
        finally:
            for group, vector in zip(groups, vectors, strict=True):
                group.write_weights(vector)

    def _train_replica(self, images: tf.Tensor, masks: tf.Tensor) -> None:
        if self._teacher is not None:
            inputs = tf.image.resize(images, self._teacher.input_shape[1:3], antialias=True)
            predictions = tf.image.resize(self._teacher(inputs), masks.shape[1:3], antialias=True)
            masks += self.recipe.teacher_share * (predictions - masks)
        # Keras averages the replicas' mean losses, so unequal shards need weights.
        sharding, count = self.context.sharding, images.shape[0]
        weight = count * sharding.replica_count / sharding.get_padded_size(self.recipe.batch_size)
        self._train_step((images, masks, tf.fill([count], weight)))

    def _validate_replica(
        self, images: tf.Tensor, masks: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        outputs = self.model(images, training=False)
        probabilities = tf.sigmoid(tf.nest.flatten(outputs)[0])
        iou, mae, loss = self._metrics
        iou.update_state(masks, probabilities, weights)
        mae.update_state(masks, probabilities, weights)
        loss.update_state(self.model.loss.call(masks, outputs), weights)
        samples = tf.concat([images, 255 * masks, 255 * probabilities], axis=-1)
        return tf.cast(tf.round(samples[weights > 0]), tf.uint8)


def _freeze_encoder(encoder: keras.Model, recipe: Recipe) -> None:
    if not recipe.encoder_rate:  # setting True would unfreeze layers of a user's encoder
        encoder.trainable = False
    frozen_layers = [layer for layer in encoder.layers if layer.weights][: recipe.frozen_layers]
    for layer in frozen_layers + _list_batch_norms(encoder) * recipe.freeze_norm:
        layer.trainable = False


def _list_batch_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    return [x for x in list_layers(model) if isinstance(x, keras.layers.BatchNormalization)]
