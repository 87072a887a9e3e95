"""The CPU kernels give the same results as the portable operations."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_support import compute_gradients, make_random_array, randomize_weights, to_numpy

from keras_sod.backbones.transformer import TransformerBlock
from keras_sod.layers import PVM, ConvNorm
from keras_sod.layers.traversal import list_layers

# Each case's layer, its input shape, and an operation that only its CPU kernel has.
CASES = {
    "batch norm": (lambda: ConvNorm(5), (3, 9, 10, 4), "FusedBatchNormV3"),
    "depthwise": (lambda: ConvNorm(None, 5), (3, 9, 10, 4), "IdentityN"),
    "strided depthwise": (lambda: ConvNorm(None, 5, strides=2), (3, 9, 10, 4), "IdentityN"),
    "large map": (lambda: ConvNorm(5, relu=False), (2, 32, 35, 32), "IdentityN"),
    "small map": (lambda: ConvNorm(5, strides=2), (3, 5, 6, 4), "BatchMatMulV2"),
    "small dilated map": (lambda: ConvNorm(5, dilation=5), (3, 9, 9, 4), "BatchMatMulV2"),
    "small quadrants": (PVM, (3, 3, 4, 4), "BatchMatMulV2"),
    "transformer": (lambda: TransformerBlock(heads=2), (3, 5, 8), "PartitionedCall"),
}


@pytest.fixture(autouse=True)
def avx2(monkeypatch):
    monkeypatch.setattr("keras_sod.utils.cpu_kernels.lacks_avx512", lambda: True)


def build_model(case, use_cpu_kernels=None):
    create_layer, shape, _ = CASES[case]
    model = keras.Sequential(
        [keras.Input(shape[1:]), keras.layers.Dense(shape[-1]), create_layer()]
    )
    for layer in list_layers(model):
        if hasattr(layer, "use_cpu_kernels"):
            layer.use_cpu_kernels = use_cpu_kernels
    return randomize_weights(model)


def list_operations(model, training=True):
    function = tf.function(lambda x: model(x, training=training), autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec(model.input_shape)).graph
    return {operation.type for operation in graph.get_operations()}


@pytest.mark.parametrize("case", CASES)
def test_outputs_gradients_and_statistics_match(case):
    results, x = [], make_random_array(*CASES[case][1])
    for use_cpu_kernels in (False, True):
        model = build_model(case, use_cpu_kernels)
        results.append([model(x, training=True), *compute_gradients(model, x), *model.weights])
    for expected, actual in zip(*results, strict=True):
        tolerance = 1e-4 * max(abs(to_numpy(expected)).max(), 1)
        np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), atol=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_kernels_are_selected_only_for_training_on_a_cpu(case, monkeypatch):
    operation = CASES[case][2]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert operation in list_operations(build_model(case))
    assert operation not in list_operations(build_model(case), training=False)
    assert operation not in list_operations(build_model(case, use_cpu_kernels=False))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert operation not in list_operations(build_model(case))
