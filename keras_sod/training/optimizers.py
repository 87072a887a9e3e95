"""Keras's optimizers, with what they lack under `tf.distribute`.

Keras clips each replica's gradients before it sums them, checks only the first replica for
overflow, and cannot accumulate. So each replica has ordinary optimizers for its own copy of the
weights, which receive the summed gradients. They see a few long vectors, which XLA compiles in a
second and updates in one pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_sod.training.recipes import Recipe
from keras_sod.utils.backend import all_reduce_sum


class CoupledSGD(keras.optimizers.SGD):
    """PRNet's SGD, for one variable. Keras's decouples the decay, and sums steps, not gradients."""

    def __init__(self, coupled_decay: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coupled_decay = coupled_decay

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        [velocity] = self.momentums
        self.assign(velocity, self.momentum * velocity + gradient + self.coupled_decay * variable)
        self.assign_sub(variable, learning_rate * velocity)


class WeightGroup:
    """Weights that share a learning rate and a decay, by index, and their copy as one vector."""

    def __init__(self, weights: dict[int, tf.Variable], multiplier: float, recipe: Recipe) -> None:
        self.weights, self.lr_multiplier = weights, multiplier
        self.vector = tf.Variable(self.read_weights())
        decay, use_ema = recipe.weight_decay, recipe.ema > 0
        if not multiplier:  # batch norm statistics, which take part in the moving average alone
            self.optimizer = keras.optimizers.SGD(use_ema=use_ema)
        elif recipe.optimizer == "sgd":
            self.optimizer = CoupledSGD(decay, momentum=0.9, use_ema=use_ema)
        else:
            decay *= weights[min(weights)].shape.rank > 1
            self.optimizer = keras.optimizers.AdamW(0.0, decay, epsilon=1e-8, use_ema=use_ema)

    def read_weights(self) -> tf.Tensor:
        return _concatenate(list(self.weights.values()))

    def write_weights(self, vector: tf.Tensor) -> None:
        parts = tf.split(vector, [math.prod(x.shape) for x in self.weights.values()])
        for weight, part in zip(self.weights.values(), parts, strict=True):
            weight.assign(tf.reshape(part, weight.shape), read_value=False)

    def get_slot(self, name: str) -> keras.Variable | None:
        return next((x for x in self.optimizer.variables if x.name.endswith(f"_{name}")), None)


class ReplicaUpdater:
    """Updates one replica's `weights`. Batch norm statistics have the `lr_multipliers` of 0."""

    def __init__(
        self,
        weights: Sequence[tf.Variable],
        lr_multipliers: list[float],
        recipe: Recipe,
        dtype: str,
    ) -> None:
        self._recipe = recipe
        members: dict[tuple[float, bool], dict[int, tf.Variable]] = {}
        for index, (weight, multiplier) in enumerate(zip(weights, lr_multipliers, strict=True)):
            members.setdefault((multiplier, weight.shape.rank > 1), {})[index] = weight
        self.groups = [WeightGroup(group, key[0], recipe) for key, group in members.items()]
        self._vectors = [group.vector for group in self.groups]
        optimizers = {id(group.vector): group.optimizer for group in self.groups}
        self._inner = keras.optimizers.MultiOptimizer(lambda vector: optimizers[id(vector)])
        self.optimizer = self._inner
        if dtype == "float16":
            self.optimizer = keras.optimizers.LossScaleOptimizer(self._inner)
        self.optimizer.build(self._vectors)
        for group in self.groups if recipe.ema else []:
            group.get_slot("average").assign(group.vector)  # type: ignore[union-attr]
        self.loss = tf.Variable(0.0)  # of the last update, or NaN if that was skipped
        self.pending_loss: tf.Tensor = None
        size = sum(group.vector.shape[0] for group in self.groups if group.lr_multiplier)
        self.accumulators = [
            tf.Variable(tf.zeros(x)) for x in ([], [size]) if recipe.accumulate > 1
        ]
        # Traced here, outside the strategy's scope, so that Keras adds no all-reduce of its own.
        scalar, vectors = tf.TensorSpec(()), [tf.TensorSpec(x.shape) for x in self._vectors]
        update = tf.function(self._update_vectors, jit_compile=True, autograph=False)
        self._update = update.get_concrete_function(scalar, scalar, tf.TensorSpec([size]), vectors)

    def update_weights(self, rate: tf.Tensor, loss: tf.Tensor, gradient: tf.Tensor) -> None:
        """`gradient` holds those of all groups, in order."""
        self._update(rate, loss, gradient, [group.read_weights() for group in self.groups])
        for group in self.groups:
            group.write_weights(group.vector)

    def _update_vectors(self, rate: Any, loss: Any, gradient: Any, vectors: list) -> None:
        norm, limit = tf.norm(gradient) / self.optimizer.scale_loss(1.0), self._recipe.clip_norm
        statistics = [
            x for x, group in zip(vectors, self.groups, strict=True) if not group.lr_multiplier
        ]
        is_finite = tf.math.is_finite(loss + norm + sum(map(tf.reduce_sum, statistics)))
        # With a factor of NaN, `LossScaleOptimizer` lowers its scale.
        factor = tf.where(is_finite, tf.minimum(limit / norm, 1) if limit else 1.0, math.nan)
        gradients, fallbacks, start = [], [], 0
        for group, vector in zip(self.groups, vectors, strict=True):
            if group.lr_multiplier:
                gradients.append(factor * gradient[start : start + vector.shape[0]])
                fallbacks.append(vector)
                start += vector.shape[0]
            else:  # the forward pass has changed the statistics already, but not yet their vector
                gradients.append(0 * vector)
                fallbacks.append(tf.identity(group.vector))
            group.vector.assign(vector)
            group.optimizer.learning_rate = rate * group.lr_multiplier
            # EMA warm-up: t / (t + 9) reduces the bias toward the initial weights.
            count = tf.cast(group.optimizer.iterations + 1, tf.float32)
            group.optimizer.ema_momentum = tf.minimum(self._recipe.ema, count / (count + 9))
        fallbacks += map(tf.identity, self._inner.variables)
        self.optimizer.apply(gradients, self._vectors)
        # A select skips the step; a branch would make the host wait for the device.
        for variable, fallback in zip(
            self._vectors + self._inner.variables, fallbacks, strict=True
        ):
            variable.assign(tf.where(is_finite, variable, fallback))
        self.loss.assign(tf.where(is_finite, loss, math.nan))


class ReplicatedOptimizer(keras.optimizers.Optimizer):
    """What `train_step` calls: one all-reduce, and then this replica's `ReplicaUpdater`."""

    is_serializable = False

    def __init__(self, replicas: Sequence[int], updaters: Sequence[ReplicaUpdater]) -> None:
        super().__init__(learning_rate=0.0)
        self._replicas, self._updaters, self.built = tuple(replicas), tuple(updaters), True

    @property
    def iterations(self) -> keras.Variable:
        return self._updaters[0].groups[0].optimizer.iterations

    def get_updater(self) -> ReplicaUpdater:
        replica = int(tf.distribute.get_replica_context().replica_id_in_sync_group)
        return self._updaters[self._replicas.index(replica)]

    def scale_loss(self, loss: tf.Tensor) -> tf.Tensor:
        self.get_updater().pending_loss = loss  # it shares the gradients' all-reduce
        return self.get_updater().optimizer.scale_loss(loss)

    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Any = None) -> None:
        updater = self.get_updater()
        gradients = [
            tf.zeros_like(weight) if grads[index] is None else grads[index]  # an unused layer
            for group in updater.groups
            for index, weight in group.weights.items()
            if group.lr_multiplier
        ]
        values = [updater.pending_loss, _concatenate(gradients)]
        for accumulator, value in zip(updater.accumulators, values, strict=False):
            accumulator.assign_add(value)
        if not updater.accumulators:
            self._reduce_and_update(values)

    def apply_accumulated(self, batch_count: int) -> None:
        self._reduce_and_update([x / batch_count for x in self.get_updater().accumulators])
        for accumulator in self.get_updater().accumulators:
            accumulator.assign(tf.zeros_like(accumulator))

    def _reduce_and_update(self, values: list[tf.Tensor]) -> None:
        self.get_updater().update_weights(tf.identity(self.learning_rate), *all_reduce_sum(values))


def _concatenate(tensors: list[Any]) -> tf.Tensor:
    return tf.concat([tf.reshape(x, [-1]) for x in tensors], axis=0)
