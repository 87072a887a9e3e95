"""A functional model that keeps batches of one out of oneDNN's reference kernel."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_sod.layers.base import Tensor, serializable
from keras_sod.utils.backend import get_replica_count
from keras_sod.utils.onednn import get_minimum_batch_size

_is_in_step = ContextVar("is_in_step", default=False)


@serializable
class BatchPaddingModel(keras.Model):
    """Pads a batch to `get_minimum_batch_size`, which changes no result.

    Only eager calls and Keras's steps are padded. Any other traced graph may be an export.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        [images], minimum = tree.flatten(inputs), get_minimum_batch_size()
        is_eager = hasattr(images, "numpy") or isinstance(images, np.ndarray)
        is_needed = minimum > 1 or get_replica_count() > 1
        if not (is_needed and images.shape[0] in (None, 1) and (is_eager or _is_in_step.get())):
            return self.compute_outputs(inputs, training)
        count = ops.shape(images)[0]
        if training:  # copies leave batch statistics unchanged
            images = ops.take(images, ops.arange(ops.maximum(count, minimum)) % count, axis=0)
        else:  # a replica's part of the last batch may be empty, which oneDNN mishandles too
            images = ops.pad(images, [(0, ops.maximum(minimum - count, 0)), *[(0, 0)] * 3])
        outputs = self.compute_outputs(images, training)
        return tree.map_structure(lambda output: output[:count], outputs)

    def compute_outputs(self, inputs: Tensor, training: bool | None) -> Tensor:
        return super().call(inputs, training=training)

    def train_step(self, *args: Any) -> Any:
        return _run_step(super().train_step, *args)

    def test_step(self, *args: Any) -> Any:
        return _run_step(super().test_step, *args)

    def predict_step(self, *args: Any) -> Any:
        return _run_step(super().predict_step, *args)


def _run_step(step: Callable[..., Any], *args: Any) -> Any:
    token = _is_in_step.set(True)
    try:
        return step(*args)
    finally:
        _is_in_step.reset(token)
