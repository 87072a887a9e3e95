import equations as eq
import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras_support import make_random_array, randomize_weights, to_numpy

from keras_sod import layers

PERCEPTIONS = ["fc", "spatial", "channel"]
SIZES = [(8, 12), (7, 5), (1, 1)]


def call_with_random_weights(layer, *inputs, seed=0):
    layer(*inputs)
    return keras.tree.map_structure(to_numpy, randomize_weights(layer, seed)(*inputs))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("perception", PERCEPTIONS)
def test_pr_block_follows_eq_1_to_3(perception, size):
    block, x = layers.PRBlock(3, perception), make_random_array(2, *size, 8)
    actual = call_with_random_weights(block, x)[:, 0, 0]
    kernel, bias = block.hidden.get_weights()
    for image, weights in zip(x, actual, strict=True):
        if perception == "fc":
            assert_close(
                weights, eq.compute_fc_perception(image, kernel, bias, *block.readout.get_weights())
            )
            continue
        for unit in range(3):
            channels = slice(2 * unit, 2 * unit + 2)
            if perception == "channel":
                expected = eq.compute_channel_memory_unit(
                    image, kernel[..., channels], bias[channels]
                )
            else:
                output_weights = (
                    to_numpy(block.unit_kernels)[:, :, channels],
                    to_numpy(block.unit_biases)[unit],
                )
                expected = eq.compute_spatial_memory_unit(
                    image, kernel[..., channels], bias[channels], *output_weights
                )
            assert_close(weights[unit], expected)


@settings(max_examples=12)
@given(st.sampled_from(PERCEPTIONS), st.integers(0, 999), st.floats(0.1, 3))
def test_pr_weights_are_between_0_and_2_and_independent_across_batch(perception, seed, scale):
    block, x = layers.PRBlock(5, perception), scale * make_random_array(3, 4, 6, 8, seed=seed)
    weights = call_with_random_weights(block, x, seed=seed)
    assert ((weights > 0) & (weights < 2)).all()
    assert not np.array_equal(weights[0], weights[1])
    assert_close(to_numpy(block(x[1:2])), weights[1:2])


@given(st.lists(st.floats(0, 2), min_size=3, max_size=3))
def test_ieo_weights_sum_to_3(weights):
    assert to_numpy(
        layers.IEO.balance_weights(np.array(weights, "float32"))
    ).sum() == pytest.approx(3)


@pytest.mark.parametrize("size", SIZES)
def test_ieo_follows_eq_6_to_14(size):
    ieo, x, weights = (
        layers.IEO(),
        make_random_array(2, *size, 4),
        abs(make_random_array(2, 1, 1, 3)),
    )
    actual = call_with_random_weights(ieo, x, weights)
    parts = [[pvm.get_weights() for pvm in ieo.regional]]
    parts += [x.get_weights() for x in (ieo.integrate, ieo.peripheral, ieo.foveal, ieo.project)]
    assert_close(actual, [eq.apply_ieo(x[i], weights[i, 0, 0], *parts) for i in range(2)])
    assert_close(to_numpy(ieo(x))[0], eq.apply_ieo(x[0], np.ones(3), *parts))


def test_weighted_fusion_follows_eq_5():
    features, weights = (
        [make_random_array(2, 2 * n, 3 * n, 4, seed=n) for n in (4, 2, 1)],
        make_random_array(2, 1, 1, 3),
    )
    for image, actual in enumerate(to_numpy(layers.WeightedFusion()(features, weights))):
        terms = zip(weights[image, 0, 0], features, strict=True)
        assert_close(
            actual, sum(eq.upsample_bilinear(w * f[image], reference=actual) for w, f in terms)
        )


@pytest.mark.parametrize("side", [5, 8, 19])  # small feature maps use the matmul path
@pytest.mark.parametrize(
    ("size", "strides", "dilation"), [(3, 1, 1), (3, 2, 1), (3, 1, 6), (7, 2, 1)]
)
def test_conv_norm_matches_reference_in_inference_training_and_frozen_modes(
    side, size, strides, dilation
):
    layer, x = layers.ConvNorm(4, size, strides, dilation), make_random_array(3, side, side - 1, 2)
    actual = call_with_random_weights(layer, x)
    kernel, gamma, beta, _, _ = weights = layer.get_weights()
    expected = np.array([eq.apply_conv_norm(image, weights, dilation) for image in x])
    assert_close(actual, expected[:, ::strides, ::strides])
    convolved = np.array([eq.apply_conv(image, kernel, 0, dilation) for image in x])[
        :, ::strides, ::strides
    ]
    normalized = (convolved - convolved.mean((0, 1, 2))) / np.sqrt(convolved.var((0, 1, 2)) + 1e-5)
    assert_close(to_numpy(layer(x, training=True)), eq.apply_relu(normalized * gamma + beta))
    layer.set_weights(weights)
    layer.norm.trainable = False
    assert_close(to_numpy(layer(x, training=True)), actual)


def test_cfe_concatenates_weighted_dilations():
    cfe, x, weights = layers.CFE(2), make_random_array(1, 16, 16, 3), make_random_array(1, 1, 1, 4)
    actual = call_with_random_weights(cfe, x, weights)[0]
    branches = zip(weights.ravel(), cfe.branches, (1, 3, 5, 7), strict=True)
    assert_close(
        actual,
        np.dstack([w * eq.apply_conv_norm(x[0], b.get_weights(), d) for w, b, d in branches]),
    )
    assert [branch.kernel.shape[0] for branch in cfe.branches] == [1, 3, 3, 3]


def test_channel_attention_matches_squeeze_and_excitation():
    layer, x = layers.ChannelAttention(), make_random_array(1, 5, 6, 8)
    actual = call_with_random_weights(layer, x)
    w1, b1, w2, b2 = layer.get_weights()
    assert_close(
        actual,
        x * eq.apply_sigmoid(eq.apply_relu(x.mean((0, 1, 2)) @ w1[0, 0] + b1) @ w2[0, 0] + b2),
    )


def test_cbam_applies_channel_then_spatial_attention():
    layer, x = layers.CBAM(), make_random_array(9, 8, 8)
    actual = call_with_random_weights(layer, x[None], np.array([[[[0.5, 1.5]]]], "float32"))[0]
    w1, b1, w2, b2, w3, b3 = layer.get_weights()
    pooled = np.array([x.mean((0, 1)), x.max((0, 1))])
    y = x * eq.apply_sigmoid((eq.apply_relu(pooled @ w1[0, 0] + b1) @ w2[0, 0] + b2).sum(axis=0))
    y = y * eq.apply_sigmoid(eq.apply_conv(np.dstack([y.mean(-1), y.max(-1)]), w3, b3))
    assert_close(actual, 0.5 * x + 1.5 * y)


def test_cfm_adds_branch_product_to_each_branch():
    layer, fine, coarse = (
        layers.CFM(),
        make_random_array(6, 8, 4),
        make_random_array(3, 4, 4, seed=1),
    )
    actual = call_with_random_weights(layer, [fine[None], coarse[None]])
    a, b = ([conv.get_weights() for conv in branch] for branch in (layer.fine, layer.coarse))
    residual_a, residual_b = (
        eq.apply_conv_norm(fine, a[0]),
        eq.apply_conv_norm(eq.upsample_bilinear(coarse, fine), b[0]),
    )
    product = eq.apply_conv_norm(residual_a, a[1]) * eq.apply_conv_norm(residual_b, b[1])
    for output, residual, branch in zip(actual, (residual_a, residual_b), (a, b), strict=True):
        assert_close(
            output[0],
            eq.apply_conv_norm(eq.apply_conv_norm(product, branch[2]) + residual, branch[3]),
        )


def test_gl_former_attends_only_to_other_levels():
    layer, levels = (
        layers.GLFormer(num_heads=2),
        [make_random_array(1, n, n + 1, 8, seed=n) for n in (4, 2, 1)],
    )
    actual = call_with_random_weights(layer, levels)
    g1, b1, qkv, merge, b2, g3, b3, expand, b4, contract, b5 = layer.get_weights()

    def normalize_tokens(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    tokens = [level.reshape(-1, 8) for level in levels]
    projected = [((normalize_tokens(x) * g1 + b1) @ qkv).reshape(-1, 3, 2, 4) for x in tokens]
    for i, x in enumerate(tokens):
        others = np.concatenate(projected[:i] + projected[i + 1 :])
        scores = eq.apply_softmax(np.einsum("qhc,khc->hqk", projected[i][:, 0], others[:, 1]) / 2)
        x = x + np.einsum("hqk,khc->qhc", scores, others[:, 2]).reshape(-1, 8) @ merge + b2
        x = x + eq.apply_relu((normalize_tokens(x) * g3 + b3) @ expand + b4) @ contract + b5
        assert_close(actual[i].reshape(-1, 8), x)


def test_layers_accept_dynamic_spatial_shapes():
    images = keras.Input((None, None, 8))
    weights = layers.PRBlock(3, "fc")(images)
    coarse = layers.ConvNorm(8, strides=2)(layers.IEO()(images, weights))
    model = keras.Model(images, layers.WeightedFusion()(layers.GLFormer()([images, coarse])))
    for size in [(8, 8), (7, 5), (9, 6), (6, 10)]:  # enough to relax the traced shape
        x = make_random_array(2, *size, 8)
        assert_close(model.predict_on_batch(x), to_numpy(model(x)))
