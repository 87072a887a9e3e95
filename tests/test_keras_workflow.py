"""`compile`, `fit`, `evaluate` and `predict`, on any backend."""

import keras
import numpy as np
import pytest
from keras_support import to_numpy
from scipy import ndimage, special

import keras_sod
from keras_sod import InputError, losses, metrics

OPTIONS = {"backbone": "resnet18", "backbone_weights": None, "size": 32, "width": 4}
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3)).astype("float32")
MASKS = np.zeros((3, 32, 32, 1), "float32")
MASKS[:, 5:20, 9:30] = 1


@pytest.fixture(scope="module")
def pfaunet():
    keras.utils.set_random_seed(0)
    return keras_sod.create_model("pfaunet-lite", **OPTIONS)


def compute_loss(model, training=False):
    outputs = model(IMAGES, training=training)
    return float(model.compute_loss(IMAGES, MASKS, outputs)), list(
        map(to_numpy, keras.tree.flatten(outputs))
    )


@pytest.mark.parametrize(
    ("name", "terms"), [("pfaunet-lite", ("bce", "ssim", "iou")), ("egnet", ("bce", "cel"))]
)
def test_default_loss_is_the_papers_on_every_output(name, terms):
    model = keras_sod.create_model(name, **OPTIONS)
    model.compile()
    (actual, outputs), expected = compute_loss(model), 0
    if name == "egnet":
        edges = ndimage.morphological_gradient(MASKS, (1, 3, 3, 1))
        expected = losses.BCELoss(from_logits=True)(edges, outputs.pop())
    assert len(outputs) > 3
    expected += sum(losses.HybridLoss(terms, from_logits=True)(MASKS, x) for x in outputs)
    assert actual == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        "binary_crossentropy",
        keras.losses.BinaryCrossentropy(),
        keras.losses.BinaryCrossentropy(from_logits=True),
        losses.BCELoss(),
        lambda target, logits: keras.ops.softplus(logits) - logits * target,
    ],
)
def test_each_loss_receives_the_form_that_it_expects(pfaunet, loss):
    pfaunet.compile(loss=loss, loss_weights={"side1": 0.5, "side3": 0})
    actual, outputs = compute_loss(pfaunet)
    entropies = [np.mean(np.logaddexp(0, x) - x * MASKS) for x in outputs]
    assert actual == pytest.approx(np.dot(entropies, [1, 0.5, 1, 0]), rel=1e-4)


def test_side_outputs_can_be_supervised_at_their_own_size(pfaunet):
    pfaunet.compile(loss={"side1": "mae"}, full_size_sides=False)
    actual, outputs = compute_loss(pfaunet, training=True)
    assert [x.shape[1] for x in outputs] == [32, 4, 2, 1]
    pooled = MASKS.reshape(3, 4, 8, 4, 8, 1).mean(axis=(2, 4))
    assert actual == pytest.approx(abs(special.expit(outputs[1]) - pooled).mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metrics": [metrics.IoU(from_logits=True)]}, "probabilities"),
        ({"loss": ["mae", "mae"]}, "one value for each"),
        ({"loss_weights": {"side": 1}}, "Did you mean"),
    ],
)
def test_compile_rejects_invalid_arguments(pfaunet, arguments, message):
    with pytest.raises(InputError, match=message):
        pfaunet.compile(**arguments)


@pytest.mark.parametrize("name", ["pfaunet-lite", "fpn-pr"])
def test_fit_evaluate_predict_and_reload(name, shapes, tmp_path):
    keras.utils.set_random_seed(0)
    model, path = keras_sod.create_model(name, **OPTIONS), tmp_path / "model.keras"
    training = keras_sod.data.load_dataset(shapes, size=32, batch_size=12, training=True)
    validation = keras_sod.data.load_dataset(shapes, size=32, batch_size=3, split="validation")
    model.compile(keras.optimizers.Adam(5e-3), metrics=[metrics.MeanAbsoluteError(), metrics.IoU()])
    callbacks = [keras.callbacks.ModelCheckpoint(path), keras.callbacks.ReduceLROnPlateau()]
    history = model.fit(
        training, validation_data=validation, epochs=4, callbacks=callbacks, verbose=0
    ).history
    assert history["loss"][-1] < 0.9 * history["loss"][0]

    masks = np.concatenate([masks for _, masks in validation])
    probabilities = special.expit(keras.tree.flatten(model.predict(validation, verbose=0))[0])
    assert history["val_mae"][-1] == pytest.approx(abs(probabilities - masks).mean(), rel=1e-4)
    reloaded = keras.saving.load_model(path)
    assert int(reloaded.optimizer.iterations.numpy()) == 12
    scores = reloaded.evaluate(validation, verbose=0, return_dict=True)
    assert scores == pytest.approx(
        {x: history[f"val_{x}"][-1] for x in ("loss", "mae", "iou")}, rel=1e-4
    )
    np.testing.assert_equal(keras_sod.load_model(path).get_weights(), model.get_weights())
