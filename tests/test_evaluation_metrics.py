import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from keras_sod.evaluation.aggregation import DatasetScores
from keras_sod.evaluation.boundaries import compute_boundary_iou
from keras_sod.evaluation.metrics import score_image

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed")


def assert_matches_reference(cases):
    reference = pytest.importorskip("py_sod_metrics")
    results = {}
    for name in ("MAE", "Smeasure", "WeightedFmeasure", "Fmeasure", "Emeasure"):
        measure = getattr(reference, name)()
        for saliency, mask in cases:
            measure.step(saliency, mask)
        results |= measure.get_results()
    scores = DatasetScores([], [score_image(*case) for case in cases])
    expected = {
        "mae": results["mae"],
        "s_measure": results["sm"],
        "weighted_f": results["wfm"],
        "adaptive_f": results["fm"]["adp"],
        "max_f": results["fm"]["curve"].max(),
        "adaptive_e": results["em"]["adp"],
        "mean_e": results["em"]["curve"].mean(),
        "max_e": results["em"]["curve"].max(),
    }
    summary = scores.compute_summary()
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=1e-6, rel=0)
    for name, curve in {"precision": results["pr"]["p"], "recall": results["pr"]["r"]}.items():
        np.testing.assert_allclose(scores.compute_mean_curve(name), curve, atol=1e-6, rtol=0)


def make_random_map(rng, shape, smoothness):
    field = ndimage.gaussian_filter(rng.random(shape), smoothness)
    return ((field - field.min()) / np.ptp(field) * 255).astype(np.uint8)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(12, 70), st.integers(12, 70), st.floats(0, 4))
def test_random_maps_match_pysodmetrics(seed, height, width, smoothness):
    rng = np.random.default_rng(seed)
    saliency = make_random_map(rng, (height, width), smoothness) // rng.integers(
        1, 4
    ) + rng.integers(0, 9)
    assert_matches_reference(
        [(saliency.astype(np.uint8), make_random_map(rng, (height, width), smoothness))]
    )


def make_degenerate_maps():
    corners, dot = np.zeros((2, 37, 45), np.uint8)
    corners[:9, :9] = corners[-9:, -9:] = dot[3, 4] = 255
    levels = [np.full((37, 45), level, np.uint8) for level in (0, 1, 77, 128, 129, 200, 255)]
    return [*levels, corners, dot, 255 - dot, corners // 2 + dot // 3 + 9]


@pytest.mark.parametrize("mask", make_degenerate_maps())
def test_empty_full_and_constant_maps_match_pysodmetrics(mask):
    for saliency in make_degenerate_maps():
        assert_matches_reference([(saliency, mask)])


def test_duts_masks_match_pysodmetrics(duts_sample):
    masks = [np.array(Image.open(x).convert("L")) for x in sorted(duts_sample.glob("*TE/*Mask/*"))]
    cases = [(cv2.GaussianBlur(np.roll(mask, 9, (0, 1)), (0, 0), 4), mask) for mask in masks[::8]]
    for case in cases:
        assert_matches_reference([case])
    assert_matches_reference(cases)


def test_s_measure_ignores_empty_quadrants():
    mask = np.zeros((9, 9), np.uint8)
    mask[-1, 2:5] = 255
    assert score_image(mask, mask).s_measure == pytest.approx(1)


@given(st.integers(0, 10**6))
def test_boundary_iou_matches_scipy_erosion(seed):
    rng = np.random.default_rng(seed)
    predicted, target = (make_random_map(rng, (300, 400), 12) > 128 for _ in range(2))
    # 0.5% of the diagonal is 2.5, and pixels outside the image are background.
    a, b = (
        x & ~ndimage.binary_erosion(x, np.ones((3, 3)), iterations=2) for x in (predicted, target)
    )
    assert compute_boundary_iou(predicted, target) == pytest.approx((a & b).sum() / (a | b).sum())
    assert compute_boundary_iou(target, target) == 1


def test_size_subsets_use_equation_18_thresholds():
    masks = [
        (np.arange(100).reshape(10, 10) < n).astype(np.uint8) * 255 for n in (2, 3, 38, 39, 60)
    ]
    summary = DatasetScores([], [score_image(mask, mask) for mask in masks]).compute_summary()
    assert [x["images"] for x in (summary, summary["large"], summary["small"])] == [5, 2, 1]
