"""PRNet's blocks and heads have PyTorch's default initialization (§VII-B)."""

import keras
import numpy as np
import pytest
from scipy import stats

import keras_sod
from keras_sod import layers

FEATURE_SHAPE = (None, 8, 8, 16)
# The layer, and the fan-in of each kernel and bias in the order of its weights.
BLOCKS = {
    "fc": (lambda: layers.PRBlock(8, "fc"), [64, 64, 128, 128]),
    "spatial": (lambda: layers.PRBlock(8, "spatial"), [36, 36, 144, 144]),
    "channel": (lambda: layers.PRBlock(8, "channel"), [16, 16]),
    "pvm": (layers.PVM, [576, 576, 144, 144]),
    "cbam": (layers.CBAM, [16, 16, 4, 4, 98, 98]),
    "gl_former": (layers.GLFormer, [16, 16, 16, 16, 16, 64, 64]),
}


def assert_uniform(values, fan_in):
    normalized = np.ravel(values) * np.sqrt(fan_in)
    assert abs(normalized).max() <= 1 + 1e-6
    assert stats.kstest(normalized, stats.uniform(-1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("name", BLOCKS)
def test_block_weights_are_uniform_within_inverse_sqrt_fan_in(name):
    keras.utils.set_random_seed(0)
    create_layer, fan_ins = BLOCKS[name]
    samples = []
    for _ in range(40):  # some biases have one element
        layer = create_layer()
        layer.build([FEATURE_SHAPE] * 2 if name == "gl_former" else FEATURE_SHAPE)
        samples.append([x.numpy() for x in layer.weights if x.name not in ("gamma", "beta")])
    for values, fan_in in zip(zip(*samples, strict=True), fan_ins, strict=True):
        assert_uniform(values, fan_in)


@pytest.mark.parametrize("decoder", ["ggs", "cfd", "egnet", "refine"])
def test_prnet_logits_heads_are_uniform_within_inverse_sqrt_fan_in(decoder):
    keras.utils.set_random_seed(0)
    model = keras_sod.create_model("fpn", None, backbone="resnet18", width=16, decoder=decoder)
    heads = [layer for layer in model.layers if "logits" in layer.name]
    assert len(heads) == len(model.outputs)
    for head in heads:
        kernel, bias = head.get_weights()
        fan_in = np.prod(kernel.shape[:3])
        assert_uniform(kernel, fan_in)
        assert_uniform(bias, fan_in)
        assert bias.all()
