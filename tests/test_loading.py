"""`load_model` builds a user's own network, but only from allowlisted classes."""

import json
import sys
import zipfile

import keras
import numpy as np
import pytest
from keras_support import make_random_array

import keras_sod
from keras_sod import InputError, layers
from keras_sod.models.loading import load_saliency_model

IMAGES = make_random_array(2, 16, 16, 3)


@keras.saving.register_keras_serializable(package="test_loading")
class RegisteredLayer(keras.layers.Layer):
    def __init__(self, **kwargs):
        pytest.fail("A class outside the allowlist was instantiated.")


def describe_object(module, class_name, config=None, registered_name=None):
    names = {"module": module, "class_name": class_name, "registered_name": registered_name}
    return names | {"config": config or {}}


def create_sequential_network():
    convolution = keras.layers.Conv2D(4, 2, 2, activation="gelu", name="target")
    return keras.Sequential([keras.Input((16, 16, 3)), convolution, keras.layers.Conv2D(1, 1)])


def create_functional_network():
    images = keras.Input((16, 16, 3))
    shared = keras.layers.Conv2D(8, 1, kernel_regularizer="l2", kernel_constraint="non_neg")
    fine = layers.ConvNorm(8)(shared(images[..., ::-1] / 255) + shared(images))
    coarse = keras.layers.MaxPooling2D()(fine)
    fused = layers.WeightedFusion()([fine, coarse], layers.PRBlock(2)(coarse))
    return keras.Model(images, keras.ops.sigmoid(keras.layers.Conv2D(1, 1)(fused)))


@pytest.fixture(scope="module", params=["network", "encoder"])
def saved_path(request, tmp_path_factory):
    """A file with a layer named "target", in a plain network or in a custom encoder."""
    model = create_sequential_network()
    if request.param == "encoder":
        model = keras_sod.create_model("fpn", backbone=model, width=4)
    model.save(path := tmp_path_factory.mktemp("saved") / "model.keras")
    return path


def edit_target_layer(source, destination, edit_layer):
    def visit_node(node):
        if isinstance(node.get("config"), dict) and node["config"].get("name") == "target":
            edit_layer(node)
        return node

    with zipfile.ZipFile(source) as original, zipfile.ZipFile(destination, "w") as edited:
        config = json.loads(original.read("config.json"), object_hook=visit_node)
        edited.writestr("config.json", json.dumps(config))
        edited.writestr("model.weights.h5", original.read("model.weights.h5"))
    return destination


@pytest.mark.parametrize("create_network", [create_sequential_network, create_functional_network])
def test_user_network_loads_uncompiled_with_equal_outputs(create_network, tmp_path):
    network = create_network()
    network.compile("adam", keras_sod.losses.HybridLoss())
    network.optimizer.build(network.trainable_weights)
    network.save(path := tmp_path / "network.keras")
    loaded = keras_sod.load_model(path)
    assert np.array_equal(loaded(IMAGES), network(IMAGES))
    assert len(loaded.weights) == len(network.weights)
    assert not loaded.compiled
    with pytest.raises(InputError, match=r"network\.keras is a plain Keras network"):
        load_saliency_model(path)


def test_saved_probability_model_loads(tmp_path):
    model = keras_sod.create_model("fpn-pr", backbone=create_sequential_network(), width=4)
    model.probability_model().save(path := tmp_path / "network.keras")
    assert np.array_equal(keras_sod.load_model(path)(IMAGES), model.probability_model()(IMAGES))


@pytest.mark.parametrize(
    "replacement",
    [
        describe_object("keras.layers", "Lambda"),
        describe_object("keras.layers", "TFSMLayer", {"filepath": "missing"}),
        describe_object("keras.layers", "TorchModuleWrapper"),
        describe_object("keras.layers", "StringLookup", {"vocabulary": "missing.txt"}),
        describe_object("keras.src.layers.core.lambda_layer", "Lambda"),
        describe_object("keras.src.ops.core", "Map"),
        describe_object("keras.utils", "get_file"),
        describe_object("keras_sod.models.loading", "Path"),
        describe_object("keras_hub.src.tokenizers.word_piece_tokenizer", "WordPieceTokenizer"),
        describe_object("keras_hub.src.models.vit.vit_image_classifier", "ViTImageClassifier"),
        describe_object("test_loading", "RegisteredLayer", {}, "test_loading>RegisteredLayer"),
        describe_object("keras.layers", "Conv2D", {}, "test_loading>RegisteredLayer"),
        describe_object(None, "Conv2D"),
    ],
    ids=lambda replacement: replacement["class_name"],
)
def test_layer_outside_allowlist_is_rejected(replacement, saved_path, tmp_path):
    path = edit_target_layer(saved_path, tmp_path / "a.keras", lambda x: x.update(replacement))
    with pytest.raises(InputError, match=rf"a\.keras: it contains \S*{replacement['class_name']}"):
        keras_sod.load_model(path)


@pytest.mark.parametrize(
    ("argument", "value", "name"),
    [
        ("activation", describe_object("keras.utils", "function", "get_file"), "get_file"),
        ("activation", describe_object("builtins", "function", "print"), "print"),
        ("activation", describe_object("keras.activations", "function", "get"), "get"),
        ("activation", {"class_name": "__lambda__", "config": {"value": ""}}, "__lambda__"),
        ("activation", "test_loading>RegisteredLayer", "RegisteredLayer"),
        ("kernel_initializer", describe_object("this", "Zeros"), "this.Zeros"),
        ("kernel_regularizer", describe_object("keras.regularizers", "get"), "get"),
        ("dtype", describe_object("keras.layers", "TFSMLayer"), "TFSMLayer"),
    ],
)
def test_argument_outside_allowlist_is_rejected(argument, value, name, saved_path, tmp_path):
    path = tmp_path / "a.keras"
    edit_target_layer(saved_path, path, lambda x: x["config"].update({argument: value}))
    with pytest.raises(InputError, match=rf"a\.keras: it contains \S*{name}"):
        keras_sod.load_model(path)
    assert "this" not in sys.modules


def test_nested_compile_config_is_not_deserialized(saved_path, tmp_path):
    optimizer = describe_object("a", "RegisteredLayer", {}, "test_loading>RegisteredLayer")
    path = tmp_path / "a.keras"
    edit_target_layer(saved_path, path, lambda x: x.update(compile_config={"optimizer": optimizer}))
    assert keras_sod.load_model(path).input_shape == (None, 16, 16, 3)


def test_missing_keras_hub_is_named(saved_path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    replacement = describe_object("keras_hub.src.models.vit.vit_backbone", "ViTBackbone")
    path = edit_target_layer(saved_path, tmp_path / "a.keras", lambda x: x.update(replacement))
    with pytest.raises(InputError, match=r"a\.keras.*ViTBackbone.*pip install keras-hub"):
        keras_sod.load_model(path)
