"""Helpers for tests that run on any Keras backend."""

import keras
import numpy as np


def to_numpy(tensor):
    return np.asarray(keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32")))


def make_random_array(*shape, seed=0):
    return np.random.RandomState(seed).randn(*shape).astype("float32")


def randomize_weights(layer, seed=0):
    """Assign random values that keep features near unit scale, to moving statistics too."""
    rng = np.random.RandomState(seed)
    for weight in layer.weights:
        values = rng.random_sample(weight.shape).astype("float32") - 0.5
        if weight.name in ("gamma", "moving_variance"):
            values = 1 + values / 2
        elif len(weight.shape) > 1:
            values *= 3.5 / np.sqrt(np.prod(weight.shape[:-1]))
        weight.assign(values)
    return layer


def compute_gradients(model, inputs):
    """Return each trainable weight's gradient of a random projection of the outputs."""

    def project_outputs(outputs):
        return sum(
            keras.ops.sum(keras.ops.cast(x, "float32") * make_random_array(*x.shape))
            for x in keras.tree.flatten(outputs)
        )

    if keras.backend.backend() == "jax":
        import jax

        def compute_objective(weights):
            state = [x.value for x in model.non_trainable_variables]
            return project_outputs(model.stateless_call(weights, state, inputs, training=True)[0])

        return jax.jit(jax.grad(compute_objective))([x.value for x in model.trainable_variables])
    import tensorflow as tf

    with tf.GradientTape() as tape:
        value = project_outputs(model(inputs, training=True))
    return tape.gradient(value, model.trainable_weights)
