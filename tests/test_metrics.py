"""The Keras metrics, on any backend."""

import doctest
import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

import keras_sod
from keras_sod import metrics
from keras_sod.evaluation.aggregation import DatasetScores
from keras_sod.evaluation.metrics import score_image

METRIC_CLASSES = {
    "mae": metrics.MeanAbsoluteError,
    "iou": metrics.IoU,
    "max_f_measure": metrics.MaxFMeasure,
    "s_measure": metrics.SMeasure,
    "e_measure": metrics.EMeasure,
}
SHAPE = (18, 23)  # shared by most tests, because JAX compiles for each shape
THRESHOLDS = np.arange(256)
each_metric = pytest.mark.parametrize("name", METRIC_CLASSES)


def compute_iou(mask, prediction):
    union = np.sum((mask > 0.5) | (prediction > 0.5))
    return np.sum((mask > 0.5) & (prediction > 0.5)) / union if union else 1


def compute_f_measure(labels, predicted):
    if not (true_positives := np.sum(labels & predicted)):
        return 0
    precision, recall = true_positives / predicted.sum(), true_positives / labels.sum()
    return 1.3 * precision * recall / (0.3 * precision + recall)


def compute_e_measure(labels, predicted):
    if labels.all() or not labels.any():
        return np.sum(labels == predicted) / (labels.size - 1)
    x, y = predicted - predicted.mean(), labels - labels.mean()
    return np.sum((2 * x * y / (x**2 + y**2) + 1) ** 2 / 4) / (labels.size - 1)


def compute_ssim(x, y):
    if np.ptp(x) == np.ptp(y) == 0:
        return 1
    (x_variance, covariance), (_, y_variance) = np.cov(x.ravel(), y.ravel())
    denominator = (x.mean() ** 2 + y.mean() ** 2) * (x_variance + y_variance)
    return 4 * x.mean() * y.mean() * covariance / denominator


def compute_s_measure(labels, prediction):
    if labels.all() or not labels.any():
        return 1 - abs(labels - prediction).mean()
    total = 0
    for x in (prediction[labels], 1 - prediction[~labels]):
        total += x.size * 2 * x.mean() / (x.mean() ** 2 + 1 + (x.std(ddof=1) if x.size > 1 else 0))
    row, column = np.argwhere(labels).mean(axis=0).round().astype(int) + 1
    for rows in np.s_[:row, row:]:
        for columns in np.s_[:column, column:]:
            if (x := prediction[rows, columns]).size:
                total += x.size * compute_ssim(x, labels[rows, columns].astype(float))
    return max(total / labels.size / 2, 0)


def compute_expected(name, masks, predictions, weights=None):
    """The metric's definition, per pixel and in float64."""
    scores = []
    for mask, prediction in zip(masks, predictions, strict=True):
        labels, levels = np.round(mask * 255) > 128, np.round(prediction * 255).astype(float)
        if name == "mae":
            scores.append(abs(mask - prediction).mean())
        elif name == "iou":
            scores.append(compute_iou(mask, prediction))
        elif name == "max_f_measure":
            scores.append([compute_f_measure(labels, levels >= x) for x in THRESHOLDS])
        elif name == "e_measure":
            scores.append(np.mean([compute_e_measure(labels, levels >= x) for x in THRESHOLDS]))
        else:
            scores.append(compute_s_measure(labels, levels / 255))
    return pytest.approx(np.average(scores, axis=0, weights=weights).max(), abs=1e-5)


def compute_metric(name, *arguments, **options):
    return float(METRIC_CLASSES[name](**options)(*arguments))


def make_random_batch(seed=0, smoothness=2, shape=SHAPE):
    """Five soft masks, and predictions that correlate with them."""
    noise = np.random.default_rng(seed).normal(size=(2, 5, *shape))
    signal, error = ndimage.gaussian_filter(noise, smoothness, axes=(2, 3))
    logits = np.stack([8 * signal, 3 * signal + 2 * error]) / signal.std()
    return special.expit(logits - 2).astype("float32")


def make_degenerate_masks():
    """Empty, full, one pixel, one pixel in the last corner, and a centroid between two pixels."""
    masks = np.zeros((5, *SHAPE), "float32")
    masks[1] = masks[2, 4, 7] = masks[3, -1, -1] = masks[4, 2:8, 3:9] = 1
    return masks


def assert_matches_evaluate(masks, predictions):
    masks, predictions = (np.round(x * 255).astype(np.uint8) for x in (masks, predictions))
    summary = DatasetScores([], list(map(score_image, predictions, masks))).compute_summary()
    keys = {"s_measure": "s_measure", "max_f_measure": "max_f", "e_measure": "mean_e", "mae": "mae"}
    for name, key in keys.items():
        targets = masks > 128 if name == "mae" else masks / 255
        actual = compute_metric(name, targets, predictions / 255)
        assert actual == pytest.approx(summary[key], abs=1e-5), name


@each_metric
@given(seed=st.integers(0, 10**6), smoothness=st.floats(0, 4))
def test_random_maps_match_numpy(name, seed, smoothness):
    batch = make_random_batch(seed, smoothness)
    assert compute_metric(name, *batch) == compute_expected(name, *batch)


@each_metric
def test_degenerate_masks_match_numpy(name):
    masks = make_degenerate_masks()
    for mask in masks:
        for prediction in (*masks, make_random_batch()[1, 0], np.full(SHAPE, 0.3, "float32")):
            batch = mask[None], prediction[None]
            assert compute_metric(name, *batch) == compute_expected(name, *batch)


@given(seed=st.integers(0, 10**6), smoothness=st.floats(0, 4))
def test_full_range_maps_match_evaluate(seed, smoothness):
    masks, predictions = make_random_batch(seed, smoothness)
    predictions[:, 0, :2] = 0, 1  # makes min-max normalization the identity
    assert_matches_evaluate(masks, predictions)


def test_degenerate_masks_match_evaluate():
    masks = make_degenerate_masks()
    for shift in range(len(masks)):
        assert_matches_evaluate(masks, np.roll(masks, shift, axis=0))


def test_large_masks_with_tied_centroids_match_evaluate():
    masks, predictions = make_random_batch(shape=(600, 700))
    masks[:] = 0
    for index, mask in enumerate(masks):
        mask[101 + index : 599 - index, 4 + index : 690 - index] = 1
    predictions[:, 0, :2] = 0, 1
    assert_matches_evaluate(masks, (predictions + masks * np.tri(600, 700)).clip(0, 1))


@each_metric
def test_result_is_invariant_to_batch_split(name):
    masks, predictions = make_random_batch()
    metric = METRIC_CLASSES[name]()
    for batch in np.s_[:1, 1:1, 1:]:  # the second is empty
        metric.update_state(masks[batch, ..., None], predictions[batch, ..., None])
    assert float(metric.result()) == compute_expected(name, masks, predictions)
    metric.reset_state()
    assert float(metric.result()) == 0


@each_metric
def test_sample_weight_scales_images_and_excludes_padding(name):
    masks, predictions = make_random_batch()
    weights = np.array([1, 3, 0, 0.5, 2])
    expected = compute_expected(name, masks, predictions, weights)
    predictions[2] = np.nan
    assert compute_metric(name, masks, predictions, weights) == expected
    assert compute_metric(name, masks, predictions, weights[:, None]) == expected


@each_metric
def test_logits_match_probabilities(name):
    masks, predictions = make_random_batch()
    actual = compute_metric(name, masks, special.logit(predictions), from_logits=True)
    assert actual == compute_expected(name, masks, predictions)


@each_metric
def test_float16_policy_computes_in_float32(name):
    batch = make_random_batch(shape=(300, 300)).astype("float16")[:, :1]  # sums overflow float16
    expected = compute_metric(name, *batch.astype("float32"))
    keras.config.set_dtype_policy("mixed_float16")
    try:
        result = METRIC_CLASSES[name]()(*batch)
    finally:
        keras.config.set_dtype_policy("float32")
    assert keras.backend.standardize_dtype(result.dtype) == "float32"
    assert float(result) == pytest.approx(expected)


@each_metric
def test_config_round_trip(name):
    metric = METRIC_CLASSES[name](from_logits=True, name="custom")
    restored = keras.metrics.deserialize(json.loads(json.dumps(keras.metrics.serialize(metric))))
    assert (type(restored), restored.name, restored.from_logits) == (type(metric), "custom", True)


@pytest.mark.parametrize("jit_compile", [True, False])
def test_model_evaluate_matches_numpy(jit_compile):
    def compute_zero_loss(_, y_pred):
        return 0 * y_pred[:, 0, 0, 0]

    masks, predictions = make_random_batch()
    weights = np.array([1, 2, 0, 1, 1], "float32")
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Identity()])
    instances = [metric_class() for metric_class in METRIC_CLASSES.values()]
    model.compile(loss=compute_zero_loss, weighted_metrics=instances, jit_compile=jit_compile)
    assert model.jit_compile == jit_compile
    # Batches of 3 and 2 images leave the batch size unknown in a TensorFlow graph.
    inputs = predictions[..., None], masks[..., None]
    logs = model.evaluate(*inputs, batch_size=3, sample_weight=weights, verbose=0, return_dict=True)
    for name in METRIC_CLASSES:
        assert logs[name] == compute_expected(name, masks, predictions, weights), name


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 4, 3)])
def test_invalid_shape_raises(shape):
    with pytest.raises(ValueError, match="`y_pred` must have the shape"):
        metrics.IoU()(np.zeros((2, 4, 4)), np.zeros(shape))


def test_docstring_examples_match_their_output():
    results = doctest.testmod(metrics, extraglobs={"keras_sod": keras_sod})
    assert (results.failed, results.attempted) == (0, 2 * len(METRIC_CLASSES))
