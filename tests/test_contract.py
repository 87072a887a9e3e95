"""The contract of every public layer and every registered model."""

import hashlib
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras_support import compute_gradients, make_random_array, randomize_weights, to_numpy
from support import ROOT

import keras_sod
from keras_sod import layers
from keras_sod.models.registry import ARCHITECTURES
from keras_sod.models.saliency_model import use_dtype_policy

LAYER_NAMES = [name for name in layers.__all__ if not name.startswith("Random")]
STORED_LAYOUTS = json.loads((ROOT / "tests/references/stored_layouts.json").read_text())
# Constructor arguments, and call arguments as a function of two features and a weight factory.
LAYERS = {
    "CBAM": ({"reduction": 2}, lambda a, b, weights: (a, weights(2))),
    "CFE": ({"filters": 3, "dilations": (1, 2)}, lambda a, b, weights: (a, weights(2))),
    "CFM": ({}, lambda a, b, weights: ([a, b], weights(2))),
    "CPFE": ({"filters": 3}, lambda a, b, weights: ([a, b],)),
    "ChannelAttention": ({"reduction": 2}, lambda a, b, weights: (a,)),
    "ConvNorm": ({"filters": None, "strides": 2}, lambda a, b, weights: (a,)),
    "GLFormer": ({"num_heads": 2}, lambda a, b, weights: ([a, b],)),
    "IEO": ({"foveal_dilation": 2}, lambda a, b, weights: (a, weights(3))),
    "PRBlock": ({"num_weights": 3, "perception": "fc"}, lambda a, b, weights: (a,)),
    "PVM": ({}, lambda a, b, weights: (a,)),
    "PixelShuffle": ({}, lambda a, b, weights: (a,)),
    "ResizeLike": ({}, lambda a, b, weights: ([b, keras.ops.repeat(b, 2, axis=1)],)),
    "WeightedFusion": ({}, lambda a, b, weights: ([a, b], weights(2))),
}


def build_model(name):
    if name in ARCHITECTURES:
        # At smaller sizes, a quadrant of IEO's deepest level would contain only padding.
        size = {"prnet-lite": (64, 96), "prnet-dinov2": (48, 72)}.get(name, (32, 64))
        overrides = {"width": 16} if ARCHITECTURES[name].million_parameters > 50 else {}
        return keras_sod.create_model(name, backbone_weights=None, size=size, **overrides)
    options, make_call_arguments = LAYERS[name]
    images = keras.Input((10, 7, 3))
    a, b = (keras.layers.Conv2D(8, 1, strides)(images) for strides in (1, 2))
    call = make_call_arguments(a, b, lambda count: layers.PRBlock(count, "channel")(b))
    return keras.Model(images, getattr(layers, name)(**options)(*call))


def compute_outputs(model, x):
    return [to_numpy(output) for output in keras.tree.flatten(model(x))]


def compute_layout_digest(model, path):
    """Files and checkpoints store weights by order, so a changed digest requires a migration."""
    entries = [(layer.name, len(layer.weights)) for layer in (*model.layers, *model.encoder.layers)]
    with (
        zipfile.ZipFile(path) as archive,
        h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file,
    ):
        file.visititems(lambda name, x: entries.append((name, getattr(x, "shape", None))))
    return hashlib.sha256(repr([x for x in entries if x[1]]).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_registry_parameter_count_matches_model(name):
    with keras.StatelessScope(initialize_variables=False):
        count = keras_sod.create_model(name, backbone_weights=None).count_params()
    assert count / 1e6 == pytest.approx(ARCHITECTURES[name].million_parameters, abs=0.05)


@pytest.mark.parametrize("name", [*LAYER_NAMES, *ARCHITECTURES])
def test_contract(name, tmp_path):
    keras.utils.set_random_seed(0)
    model = build_model(name)
    x = make_random_array(3, *model.input_shape[1:])
    if is_model := name in ARCHITECTURES:
        x = 128 + 60 * x
    else:
        randomize_weights(model)
    for weight, gradient in zip(model.trainable_weights, compute_gradients(model, x), strict=True):
        assert gradient is not None, weight.path
        assert 0 < abs(to_numpy(gradient)).max() < np.inf, weight.path

    expected = compute_outputs(model, x)
    assert [y.shape[1:] for y in expected] == [y.shape[1:] for y in model.outputs]
    scales = [abs(y).max() for y in expected]
    for single, batched, scale in zip(
        compute_outputs(model, x[1:2]), expected, scales, strict=True
    ):
        np.testing.assert_allclose(single, batched[1:2], atol=1e-4 * scale)

    model.save(path := tmp_path / "model.keras")
    reloaded = (keras_sod.load_model if is_model else keras.saving.load_model)(path)
    np.testing.assert_equal(compute_outputs(reloaded, x), expected)
    if is_model:
        assert compute_layout_digest(model, path) == STORED_LAYOUTS[name]
    path.unlink()

    # Processors without float16 emulate it too slowly for the full-size models.
    is_small = not is_model or name.endswith("lite")
    for policy in ["mixed_bfloat16", "mixed_float16"][: 1 + is_small]:
        with use_dtype_policy(policy):
            mixed = build_model(name)
        mixed.set_weights(model.get_weights())
        for actual, reference, scale in zip(
            compute_outputs(mixed, x), expected, scales, strict=True
        ):
            assert abs(actual - reference).mean() < 0.05 * scale
        if is_small:
            assert all(
                np.isfinite(to_numpy(y)).all() for y in keras.tree.flatten(mixed(x, training=True))
            )
