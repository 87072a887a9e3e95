import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import read_pairs

import keras_sod
from keras_sod import InputError
from keras_sod.data.augmentation import AugmentationConfig
from keras_sod.data.negatives import generate_negative_sample
from keras_sod.data.pipeline import create_padded_dataset, create_training_dataset
from keras_sod.data.samples import SampleCache, cache_splits
from keras_sod.data.sharding import ONE_DEVICE, Sharding
from keras_sod.data.splits import load_splits

FULL = AugmentationConfig(rotation=30, crop=(0.5, 1), jitter=0.2, negatives=0.2)
DISABLED = {"flip": False, "rotation": 0, "crop": (1,), "jitter": 0, "negatives": 0}


def create_cache(directory, cache_bytes=2**30):
    return SampleCache(read_pairs(directory), (32, 32), cache_bytes)


def collect_samples(dataset):
    """Return all samples as RGB and mask in 0–255."""
    return np.concatenate([np.concatenate([x[0], 255 * x[1]], -1) for x in dataset])


def read_batches(samples, count, start=0, batch_size=6, seed=0, sharding=ONE_DEVICE, config=FULL):
    indices = tf.data.Dataset.range(*(x * len(sharding.local_replicas) for x in (start, count)))
    dataset = create_training_dataset(samples, config, batch_size, seed, indices, (), sharding)
    return collect_samples(dataset).reshape(count - start, -1, 32, 32, 4)


def hash_samples(samples):
    return [np.round(x).astype(np.uint8).tobytes() for x in samples]


@given(st.integers(0, 10**6))
def test_negative_sample_contains_no_object_pixel(seed):
    sample = np.zeros((40, 48, 4), np.uint8)
    sample[10:25, 10:30] = 255, 0, 255, 255
    negative = generate_negative_sample(sample, np.random.default_rng(seed))
    assert not negative[..., 3].any()
    assert abs(np.diff(negative.astype(int), axis=1)).max() < 100


def test_negatives_have_their_fraction(shapes):
    batches = read_batches(create_cache(shapes), 10, batch_size=40)
    assert np.mean(batches[..., 3].max(axis=(2, 3)) == 0) == pytest.approx(0.2, abs=0.06)


def test_batch_depends_only_on_the_seed_and_its_index(shapes):
    samples = create_cache(shapes)
    expected = read_batches(samples, 9)
    np.testing.assert_array_equal(read_batches(create_cache(shapes, cache_bytes=0), 9), expected)
    np.testing.assert_array_equal(read_batches(samples, 9, start=5), expected[5:])
    for sharding, part in [(Sharding(4, range(4)), slice(6)), (Sharding(2, [1]), slice(3, 6))]:
        actual = read_batches(samples, 9, sharding=sharding)
        np.testing.assert_allclose(actual, expected[:, part], atol=0.01)
    assert abs(read_batches(samples, 9, seed=1) - expected).mean() > 10


def test_all_shards_of_a_batch_have_one_of_the_sizes(shapes):
    indices, sizes = tf.data.Dataset.range(40), [(16, 24), (32, 32)]
    dataset = create_training_dataset(
        create_cache(shapes), FULL, 3, 0, indices, sizes, Sharding(2, [0, 1])
    )
    actual = [tuple(images.shape[1:3]) for images, _ in dataset]
    assert actual[::2] == actual[1::2]
    assert set(actual) == set(sizes)


def test_padded_dataset_weights_each_image_once(shapes):
    samples = create_cache(shapes)
    dataset = create_padded_dataset(samples, 12, Sharding(4, range(4)))
    weights = np.concatenate([x[2] for x in dataset])
    assert len(weights) == 48
    assert hash_samples(collect_samples(dataset)[weights > 0]) == hash_samples(samples)


def test_cached_samples_are_decoded_once_and_the_rest_stream(shapes, tmp_path):
    directory = shutil.copytree(shapes, tmp_path / "set")
    whole, splits = create_cache(directory), load_splits(directory)
    expected = read_batches(whole, 1, batch_size=40)
    with pytest.raises(InputError, match=r"Cannot read .*\.png"):  # noqa: SIM117
        with cache_splits(splits, (32, 32), 66_000 / 2**30) as (partial, validation):
            read_batches(partial, 1, batch_size=40)
            assert 60_000 < partial.cache_bytes + validation.cache_bytes <= 66_000
            shutil.rmtree(directory)
            read_batches(partial, 1, batch_size=40)
    np.testing.assert_array_equal(read_batches(whole, 1, batch_size=40), expected)


def test_load_dataset_reshuffles_each_epoch_and_excludes_the_validation_split(shapes):
    dataset = keras_sod.data.load_dataset(shapes, size=32, batch_size=6, training=True, **DISABLED)
    assert isinstance(dataset, tf.data.Dataset)
    assert [x.shape for x in dataset.element_spec] == [(6, 32, 32, 3), (6, 32, 32, 1)]
    assert len(dataset) == 6
    first, second = (hash_samples(collect_samples(dataset)) for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second)
    validation = collect_samples(keras_sod.data.load_dataset(shapes, size=32, split="validation"))
    assert sorted(first + hash_samples(validation)) == sorted(hash_samples(create_cache(shapes)))


def test_load_dataset_for_evaluation_has_each_image_once_in_order(shapes):
    dataset = keras_sod.data.load_dataset(shapes, size=(32, 32), batch_size=16)
    assert [len(images) for images, _ in dataset] == [16, 16, 8]
    assert hash_samples(collect_samples(dataset)) == hash_samples(create_cache(shapes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "`size`"),
        ({"size": (8, 8, 3)}, "`size`"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"rotation": 5}, "`training=True`"),
        ({"training": True, "rotate": 5}, "Did you mean 'rotation'"),
        ({"split": "test"}, "split"),
    ],
)
def test_load_dataset_rejects_invalid_arguments(shapes, arguments, message):
    with pytest.raises(InputError, match=message):
        keras_sod.data.load_dataset(shapes, **arguments)


@pytest.mark.parametrize("training", [False, True])
def test_load_dataset_names_a_damaged_file_before_iteration(shapes, tmp_path, training):
    directory = shutil.copytree(shapes, tmp_path / "set")
    (directory / "images/007.png").write_text("not an image")
    with pytest.raises(InputError, match=r"007\.png"):
        keras_sod.data.load_dataset(directory, training=training)
