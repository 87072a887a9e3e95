import equations as eq
import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras_support import compute_gradients, make_random_array, to_numpy

from keras_sod import layers, losses

REFERENCES = {
    losses.BCELoss: eq.compute_bce_loss,
    losses.SSIMLoss: eq.compute_ssim_loss,
    losses.IoULoss: eq.compute_iou_loss,
    losses.CELLoss: eq.compute_cel_loss,
    losses.HybridLoss: lambda g, p: (
        eq.compute_bce_loss(g, p) + eq.compute_ssim_loss(g, p) + eq.compute_iou_loss(g, p)
    ),
}
every_loss = pytest.mark.parametrize("loss", REFERENCES)


@every_loss
@settings(max_examples=6)
@given(seed=st.integers(0, 999), size=st.sampled_from([(4, 3), (24, 17)]), is_soft=st.booleans())
def test_losses_follow_their_equations(loss, seed, size, is_soft):
    logits, target = (
        2 * make_random_array(3, *size, 1, seed=seed),
        eq.apply_sigmoid(make_random_array(3, *size, 1, seed=seed + 1)),
    )
    target = target if is_soft else target.round()
    expected = [
        REFERENCES[loss](g, eq.apply_sigmoid(x)) for g, x in zip(target, logits, strict=True)
    ]
    from_logits = loss(from_logits=True, reduction=None)(target, logits)
    np.testing.assert_allclose(to_numpy(from_logits), expected, rtol=2e-4)
    from_probabilities = loss()(target[..., 0], eq.apply_sigmoid(logits))
    assert to_numpy(from_probabilities) == pytest.approx(np.mean(expected), rel=2e-4)


def test_edge_weights_follow_their_definition():
    target, logits = np.zeros((1, 40, 20, 1), "float32"), make_random_array(1, 40, 20, 1)
    target[:, 10:30, :12] = 1
    g, p = target[0, ..., 0], eq.apply_sigmoid(logits[0, ..., 0])
    local_mean = [
        g[max(y - 2, 0) : y + 3, max(x - 1, 0) : x + 2].mean() for y, x in np.ndindex(g.shape)
    ]
    w = 1 + 5 * abs(g - np.reshape(local_mean, g.shape))
    expected = np.average(-g * np.log(p) - (1 - g) * np.log(1 - p), weights=w)
    expected += 1 - (w * g * p).sum() / (w * (g + p - g * p)).sum()
    loss = losses.HybridLoss(("bce", "iou"), from_logits=True, edge_weight=5)
    assert to_numpy(loss(target, logits)) == pytest.approx(expected, rel=1e-4)


@every_loss
@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("prediction", [0, 1])
@pytest.mark.parametrize("from_logits", [False, True])
def test_constant_maps_give_finite_losses_and_gradients(loss, target, prediction, from_logits):
    class ConstantPrediction(keras.Layer):
        def build(self, shape):
            value = 400 * prediction - 200 if from_logits else prediction
            self.level = self.add_weight(shape=(), initializer=keras.initializers.Constant(value))

        def call(self, masks):
            # Half precision, at a size whose sum it cannot hold.
            maps = keras.ops.cast(keras.ops.ones_like(masks) * self.level, "float16")
            return keras.ops.reshape(loss(from_logits=from_logits)(masks, maps), (1,))

    layer, masks = ConstantPrediction(), np.full((1, 320, 320, 1), target, "float32")
    [value] = to_numpy(layer(masks))
    assert value == pytest.approx(0, abs=1e-3) if target == prediction else 0.9 < value < 300
    assert np.isfinite(to_numpy(compute_gradients(layer, masks)[0]))


@every_loss
def test_custom_model_fits_saves_and_reloads(loss, tmp_path):
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 3))
    features = [layers.ConvNorm(4)(images), layers.ConvNorm(4, strides=2)(images)]
    fused = layers.WeightedFusion()(features, layers.PRBlock(2)(features[1]))
    model = keras.Model(images, keras.layers.Conv2D(1, 1)(fused))
    model.compile(keras.optimizers.Adam(0.05), loss(from_logits=True))
    x = make_random_array(8, 8, 8, 3)
    y = (x[..., :1] > 0).astype("float32")
    history = model.fit(x, y, epochs=25, verbose=0).history["loss"]
    assert history[-1] < 0.7 * history[0]
    model.save(tmp_path / "own.keras")
    reloaded = keras.saving.load_model(tmp_path / "own.keras")
    assert reloaded.loss.get_config() == model.loss.get_config()
    assert to_numpy(reloaded.loss(y, reloaded(x))) == pytest.approx(
        to_numpy(model.loss(y, model(x)))
    )
