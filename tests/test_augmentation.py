"""The augmentation layers, on any backend."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras_support import to_numpy
from scipy import ndimage

from keras_sod.layers import RandomColorJitter, RandomWarp

SEEDS = st.integers(0, 10**6)
SAMPLES = np.random.default_rng(0).integers(0, 256, (3, 32, 40, 4), np.uint8)


def draw_values(seed, count):
    return np.random.default_rng(seed).random((len(SAMPLES), count), np.float32)


def warp_samples(seed, **options):
    return to_numpy(RandomWarp(**options)(SAMPLES, draw_values(seed, 6)))


@given(SEEDS)
def test_warp_matches_scipy_affine_transform(seed):
    actual = warp_samples(seed, rotation=40, crop=(0.5, 1.5), size=(24, 48))
    source_size, size = np.array([32, 40]), np.array([24, 48])
    for sample, values, result in zip(SAMPLES, draw_values(seed, 6), actual, strict=True):
        window = np.round(source_size * (0.5 + values[[0, 2]]))
        slack = source_size - window
        start = np.minimum(slack, 0) + np.floor(values[[1, 3]] * (abs(slack) + 1))
        angle = np.radians(80 * values[5] - 40)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        matrix = rotation * window / size * (1, -1 if values[4] < 0.5 else 1)
        offset = start + (window - 1) / 2 - matrix @ (size - 1) / 2
        for channel in range(4):
            expected = ndimage.affine_transform(
                sample[..., channel].astype(float),
                matrix,
                offset,
                (24, 48),
                order=1,
                mode="reflect",
            )
            np.testing.assert_allclose(result[..., channel], expected, atol=0.02)


@given(SEEDS)
def test_plain_crop_and_flip_copy_pixels_exactly(seed):
    crop = warp_samples(seed, rotation=0, crop=(0.875,), size=(28, 35))[0]
    windows = [SAMPLES[0, y : y + 28, x : x + 35] for y in range(5) for x in range(6)]
    assert any(np.array_equal(window, x) for window in windows for x in (crop, crop[:, ::-1]))


@given(SEEDS)
def test_crop_over_one_contains_the_whole_image(seed):
    result = warp_samples(seed, flip=False, rotation=0, crop=(1.25,), size=(40, 50))[0]
    windows = (result[y : y + 32, x : x + 40] for y in range(9) for x in range(11))
    assert any(np.array_equal(window, SAMPLES[0]) for window in windows)


@settings(max_examples=5)
@given(SEEDS)
def test_color_jitter_matches_its_three_steps_and_keeps_the_mask(seed):
    values, luma = draw_values(seed, 3), np.array([0.299, 0.587, 0.114])
    actual = to_numpy(RandomColorJitter(0.3)(SAMPLES, values))
    np.testing.assert_array_equal(actual[..., 3], SAMPLES[..., 3])
    for sample, factors, result in zip(SAMPLES, 0.7 + 0.6 * values, actual, strict=True):
        brightness, contrast, saturation = factors
        gray = sample[..., :3] @ luma[:, None]
        expected = gray + saturation * (sample[..., :3] - gray)
        mean = gray[::8, ::8].mean()
        expected = brightness * (mean + contrast * (expected - mean))
        np.testing.assert_allclose(result[..., :3], expected.clip(0, 255), atol=0.01)


@pytest.mark.parametrize("layer_type", [RandomWarp, RandomColorJitter])
def test_layer_in_a_model_is_seeded_serializable_and_inactive_at_inference(layer_type, tmp_path):
    model = keras.Sequential([keras.Input((32, 40, 4)), layer_type(seed=1)])
    model.save(tmp_path / "model.keras")
    first, second = (to_numpy(model(SAMPLES, training=True)) for _ in range(2))
    assert abs(first - second).mean() > 1
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(to_numpy(reloaded(SAMPLES, training=True)), first)
    np.testing.assert_array_equal(model.predict(SAMPLES, verbose=0), SAMPLES)
