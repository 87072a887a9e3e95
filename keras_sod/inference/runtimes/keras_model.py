"""The runtime of Keras models, in memory or in a `.keras` file, on any backend."""

import importlib
import os
from collections.abc import Callable
from contextlib import suppress

import keras
import numpy as np

from keras_sod.inference.runtimes.keras_adapter import build_probability_model, infer_model_spec
from keras_sod.models.loading import load_model
from keras_sod.utils.files import PathLike
from keras_sod.utils.image_io import Size, UInt8Array
from keras_sod.utils.onednn import get_minimum_batch_size

MaskFunction = Callable[[UInt8Array], np.ndarray]


class KerasRuntime:
    """Runs a result of `build_probability_model`, with its weights at the time of each call."""

    def __init__(self, model: keras.Model) -> None:
        self.size: Size = model.input_shape[1:3]
        compilers = {"tensorflow": _compile_with_tensorflow, "jax": _compile_with_jax}
        self._model = model  # a concrete function does not keep its variables alive
        self._compute_mask = compilers.get(keras.backend.backend(), _wrap_eager_call)(model)

    def __call__(self, pixels: UInt8Array) -> np.ndarray:
        return self._compute_mask(pixels)


def open_model(
    model: PathLike | keras.Model, size: int | Size | None = None, from_logits: bool | None = None
) -> KerasRuntime:
    loaded = load_model(model) if isinstance(model, str | os.PathLike) else model
    spec = infer_model_spec(loaded, size, from_logits)
    return KerasRuntime(build_probability_model(loaded, spec))


def _compile_with_tensorflow(model: keras.Model) -> MaskFunction:
    import tensorflow as tf  # not at module level, which would import it on other backends too

    shape = model.input_shape[1:]

    def trace_model(batch_size: int, jit_compile: bool) -> tf.types.experimental.ConcreteFunction:
        def compute_mask(pixels: tf.Tensor) -> tf.Tensor:
            images = tf.stack([tf.cast(pixels, tf.float32)] * batch_size)
            return model(images, training=False)[0, ..., 0]

        function = tf.function(compute_mask, autograph=False, jit_compile=jit_compile)
        return function.get_concrete_function(tf.TensorSpec(shape, tf.uint8))

    batch_size = get_minimum_batch_size()
    function = trace_model(batch_size, jit_compile=False)
    # XLA has convolutions of its own, which are faster than oneDNN's on two copies of the image,
    # except for depthwise ones.
    op_types = {operation.type for operation in function.graph.get_operations()}
    if batch_size > 1 and "DepthwiseConv2dNative" not in op_types:
        with suppress(tf.errors.OpError):  # XLA lacks some operations
            xla_function = trace_model(1, jit_compile=True)
            xla_function(tf.zeros(shape, tf.uint8))
            function = xla_function
    return lambda pixels: function(tf.constant(pixels)).numpy()


def _compile_with_jax(model: keras.Model) -> MaskFunction:
    @importlib.import_module("jax").jit
    def compute_masks(trainable: list, non_trainable: list, images: np.ndarray) -> np.ndarray:
        return model.stateless_call(trainable, non_trainable, images, training=False)[0]

    def compute_mask(pixels: UInt8Array) -> np.ndarray:
        groups = model.trainable_variables, model.non_trainable_variables
        state = ([variable.value for variable in group] for group in groups)
        return np.asarray(compute_masks(*state, pixels[None].astype(np.float32)))[0, ..., 0]

    return compute_mask


def _wrap_eager_call(model: keras.Model) -> MaskFunction:
    def compute_mask(pixels: UInt8Array) -> np.ndarray:
        masks = model(pixels[None].astype(np.float32), training=False)
        return keras.ops.convert_to_numpy(masks)[0, ..., 0]

    return compute_mask
