"""`create_model` with a user's own Keras encoder."""

import dataclasses
import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers
from keras_support import compute_gradients, make_random_array, randomize_weights, to_numpy

import keras_sod
from keras_sod import InputError
from keras_sod.backbones import get_backbone, weight_loading
from keras_sod.backbones.preprocessing import detect_preprocessing
from keras_sod.layers.traversal import list_layers
from keras_sod.models.registry import get_model_options
from keras_sod.models.saliency_model import SaliencyModel, use_dtype_policy

IMAGENET_MEAN, IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
EXPECTED_INPUTS = {
    "none": lambda x: x,
    "unit": lambda x: x / 255,
    "symmetric": lambda x: x / 127.5 - 1,
    "imagenet": lambda x: (x / 255 - IMAGENET_MEAN) / IMAGENET_STD,
    "caffe": lambda x: x[..., ::-1] - [103.939, 116.779, 123.68],
}


@pytest.fixture(autouse=True)
def forbid_downloads(monkeypatch):
    monkeypatch.setattr(weight_loading, "hf_hub_download", lambda *_, **__: pytest.fail("download"))


def make_images(height=64, width=64):
    return np.clip(128 + 60 * make_random_array(2, height, width, 3), 0, 255)


def create_encoder(select_outputs=list, size=None, stem=lambda x: x, stage_count=4):
    x = images = keras.Input((size, size, 3))
    x, features = stem(x), []
    for _ in range(stage_count):
        x = layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", activation="relu")(x))
        features.append(x)
    return randomize_weights(keras.Model(images, select_outputs(features)))


def create_small_model(encoder, name="fpn-pr", **options):
    return keras_sod.create_model(name, backbone=encoder, width=4, **{"size": 64} | options)


def compute_features(model, images):
    return {int(stride): to_numpy(x) for stride, x in model.encoder(images).items()}


def assert_close(actual, expected):
    expected = to_numpy(expected)
    np.testing.assert_allclose(to_numpy(actual), expected, atol=1e-4 * abs(expected).max())


def assert_reloads_and_resizes(model, path, other_size):
    images = make_images(*model.options.shape)
    model.save(path)
    reloaded = keras_sod.load_model(path)
    assert reloaded.options == model.options
    expected = keras.tree.flatten(model(images))[0]
    assert np.array_equal(keras.tree.flatten(reloaded(images))[0], expected)
    resized = reloaded.copy_in_float32(reloaded.options.override(size=other_size))
    assert resized.probability_model()(make_images(*other_size)).shape == (2, *other_size, 1)
    for stride, feature in compute_features(model, images).items():
        assert_close(compute_features(resized, images)[stride], feature)


@pytest.mark.parametrize(
    ("name", "select_outputs", "strides"),
    [
        ("prnet", lambda x: dict(zip("dcba", x, strict=True)), [2, 4, 8, 16]),
        ("pfaunet-lite", lambda x: x[:0:-1], [4, 8, 16]),
        ("prnet-mobile", lambda x: x[-1], [16]),
    ],
    ids=["dict", "list", "single"],
)
def test_functional_encoder_keeps_weights_and_reloads(name, select_outputs, strides, tmp_path):
    encoder, images = create_encoder(select_outputs), make_images()
    model = create_small_model(encoder, name)
    features = compute_features(model, images)
    assert sorted(features) == strides
    for expected in keras.tree.flatten(encoder(EXPECTED_INPUTS["imagenet"](images))):
        assert_close(features[64 // expected.shape[1]], expected)
    assert ("token_quarters" in [layer.name for layer in model.layers]) == (len(strides) == 1)
    assert_reloads_and_resizes(model, tmp_path / "model.keras", (96, 64))


@pytest.mark.parametrize("mode", EXPECTED_INPUTS)
def test_backbone_preprocessing_sets_encoder_input(mode):
    encoder, images = create_encoder(stage_count=2), make_images()
    model = create_small_model(encoder, backbone_preprocessing=mode)
    assert_close(compute_features(model, images)[4], encoder(EXPECTED_INPUTS[mode](images))[1])


@pytest.mark.parametrize(
    ("stem", "mode"),
    [
        (lambda x: x, "imagenet"),
        (lambda x: layers.Rescaling(1 / 255)(layers.RandomFlip()(x)), "none"),
        (lambda x: keras.Sequential([layers.Rescaling(1 / 127.5, -1)])(x), "none"),
        (lambda x: x / 255, "none"),
        (keras.applications.resnet.preprocess_input, "none"),
        (lambda x: layers.Normalization(mean=120, variance=3600)(x), "none"),
        (lambda x: layers.Normalization(mean=0.45, variance=0.05)(x), "unit"),
        (lambda x: layers.Rescaling(2, -1)(x), "unit"),
        (lambda x: layers.Conv2D(3, 1)(x) * 0.5, "imagenet"),
    ],
)
def test_preprocessing_is_detected_from_first_operations(stem, mode):
    options = get_model_options("fpn", backbone=create_encoder(stem=stem, stage_count=1))
    assert options.backbone.spec.preprocessing == mode


def test_adapted_normalization_survives_copy_and_reload(tmp_path):
    normalization, images = layers.Normalization(), make_images()
    encoder = create_encoder(stem=normalization, stage_count=2)
    normalization.adapt(images)
    model = create_small_model(encoder)
    assert_close(compute_features(model, images)[4], encoder(images)[1])
    assert_reloads_and_resizes(model, tmp_path / "model.keras", (32, 48))


def test_declared_input_size_is_default_but_not_required():
    nested = keras.Sequential([keras.Input((48, 48, 3)), layers.Conv2D(8, 8, 8)])
    encoder = keras.Sequential([keras.Input((48, 48, 3)), nested])
    assert get_model_options("fpn", backbone=encoder).size == 48
    assert compute_features(create_small_model(encoder), make_images())[8].shape == (2, 8, 8, 8)


def test_tokens_without_class_token_are_reshaped_in_row_major_order():
    patches = layers.Conv2D(8, 14, 14)
    encoder = keras.Sequential([keras.Input((28, 42, 3)), patches, layers.Reshape((6, 8))])
    model, images = keras_sod.create_model("fpn", backbone=encoder, width=4), make_images(28, 42)
    assert_close(compute_features(model, images)[14], patches(EXPECTED_INPUTS["imagenet"](images)))
    assert model.get_layer("i2").output.shape[1:3] == (14, 21)
    assert model(images).shape == (2, 28, 42, 1)


def test_encoder_is_rebuilt_in_current_dtype_policy_and_keeps_frozen_layers():
    encoder = create_encoder()
    encoder.layers[1].trainable = encoder.layers[2].trainable = False
    options = get_model_options("fpn", backbone=encoder, width=4, size=32)
    with use_dtype_policy("mixed_bfloat16"):
        model = SaliencyModel(options, "imagenet", name="fpn")
    for candidate, dtype in [(model, "bfloat16"), (model.copy_in_float32(), "float32")]:
        convolutions = [x for x in list_layers(candidate.encoder) if isinstance(x, layers.Conv2D)]
        assert [x.compute_dtype for x in convolutions] == [dtype] * 4
        assert [x.trainable for x in convolutions] == [False, True, True, True]
    assert not set(map(id, model.weights)) & set(map(id, encoder.weights))
    assert all(x is not None for x in compute_gradients(model, make_images(32, 32)))


def test_options_are_serializable_and_depend_only_on_architecture():
    first, second = (get_model_options("prnet", backbone=create_encoder()) for _ in range(2))
    assert len({first, second}) == 1
    assert first != get_model_options("prnet", backbone=create_encoder(stage_count=3))
    stored = json.loads(json.dumps(dataclasses.asdict(first)))
    assert type(first)(**stored) == first
    with pytest.raises(InputError, match=r"pass that keras\.Model as `backbone`"):
        get_backbone(stored["backbone"])


def test_only_custom_encoder_raises_format_version(tmp_path):
    configs = []
    for backbone in ("mobilenetv4-small", create_encoder()):
        create_small_model(backbone, backbone_weights=None).save(tmp_path / "model.keras")
        with zipfile.ZipFile(tmp_path / "model.keras") as archive:
            configs.append(json.loads(archive.read("config.json"))["config"])
    assert [config["format_version"] for config in configs] == [1, 2]
    assert set(configs[0]) == {"format_version", "name", "family", "options"}


def test_keras_application_gives_pyramid_and_its_own_preprocessing():
    encoder = keras.applications.MobileNet((64, 64, 3), 0.25, include_top=False, weights=None)
    model, images = create_small_model(randomize_weights(encoder)), make_images()
    features = compute_features(model, images)
    assert sorted(features) == [2, 4, 8, 16, 32]
    expected = keras.Model(encoder.input, encoder.get_layer("conv_pw_3_relu").output)
    assert_close(features[4], expected(keras.applications.mobilenet.preprocess_input(images + 0)))
    assert get_backbone(model.options.backbone).has_depthwise


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    """ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionV3 MobileNetV2
    MobileNetV3Small ResNet50 ResNet50V2 VGG16 Xception""".split(),
)
def test_application_preprocessing_matches_preprocess_input(name):
    create_application = getattr(keras.applications, name)
    encoder, images = create_application(include_top=False, weights=None), make_images()
    expected = create_application.__globals__["preprocess_input"](images.copy())
    assert_close(EXPECTED_INPUTS[detect_preprocessing(encoder)](images), expected)
    assert get_model_options("prnet", backbone=encoder).backbone.spec.strides[-4:] == [4, 8, 16, 32]


def test_keras_hub_backbone_uses_pyramid_outputs(tmp_path):
    hub = pytest.importorskip("keras_hub")
    encoder = hub.models.ResNetBackbone([64], [3], [64, 8, 8], [1, 1, 1], [1, 2, 2], "basic_block")
    model, images = create_small_model(randomize_weights(encoder), "pfaunet-lite"), make_images()
    pyramid = keras.Model(encoder.input, encoder.pyramid_outputs)
    for level, expected in pyramid(EXPECTED_INPUTS["imagenet"](images)).items():
        assert_close(compute_features(model, images)[2 ** int(level[1:])], expected)
    assert not get_backbone(model.options.backbone).has_depthwise
    assert_reloads_and_resizes(model, tmp_path / "model.keras", (96, 64))


@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_keras_hub_transformer_tokens_go_through_adapter(family, tmp_path):
    hub = pytest.importorskip("keras_hub")
    if family == "vit":
        stride, mode = 16, "symmetric"
        encoder = hub.models.ViTBackbone((48, 48, 3), stride, 1, 2, 8, 16)
    else:
        stride, mode = 14, "imagenet"
        shapes = {"image_shape": (42, 42, 3), "position_embedding_shape": (70, 70, 3)}
        encoder = hub.models.DINOV2Backbone(stride, 1, 8, 2, 16, num_register_tokens=4, **shapes)
    model = keras_sod.create_model("prnet-dinov2", backbone=encoder, width=4)
    images = make_images(3 * stride, 3 * stride)
    inputs = keras.tree.pack_sequence_as(encoder.input, [EXPECTED_INPUTS[mode](images)])
    expected = to_numpy(encoder(inputs))[:, -9:].reshape(2, 3, 3, 8)
    assert_close(compute_features(model, images)[stride], expected)
    assert get_backbone(model.options.backbone).training_rates == (2e-3, 0.02)
    assert_reloads_and_resizes(model, tmp_path / "model.keras", (4 * stride, 6 * stride))


class UserLayer(layers.Layer):
    def call(self, inputs):
        return inputs


def create_encoder_with_stale_config():
    encoder = create_encoder(stem=layers.ReLU(max_value=0.5))
    config = encoder.layers[1].get_config() | {"max_value": None}
    encoder.layers[1].get_config = lambda: config
    return encoder


@pytest.mark.parametrize(
    ("create_backbone", "options", "message"),
    [
        (lambda: create_encoder(stem=layers.Lambda(abs)), {}, "`backbone`"),
        (lambda: create_encoder(stem=layers.Lambda(keras.ops.abs)), {}, "after saving.*Lambda"),
        (lambda: create_encoder(stem=UserLayer()), {}, "after saving.*UserLayer"),
        (create_encoder_with_stale_config, {}, "after saving.*different outputs"),
        (lambda: create_encoder(lambda x: layers.GlobalMaxPooling2D()(x[-1])), {}, "include_top"),
        (lambda: keras.Sequential([layers.Conv2D(8, 2, 2)]), {}, "starts with keras.Input"),
        (lambda: keras.Sequential([keras.Input((8, 8, 1)), layers.ReLU()]), {}, "width, 3"),
        (lambda: keras.Sequential([keras.Input((8, 8, 3)), layers.ReLU()]), {}, "downsample"),
        (lambda: layers.Conv2D(8, 2, 2), {}, "a name or a keras.Model; got Conv2D"),
        (lambda: create_encoder(lambda x: x[::2]), {"name": "pfaunet"}, r"gives \[2, 8\]"),
        (lambda: create_encoder(lambda x: x[1:]), {"name": "egnet"}, "four encoder levels"),
        (lambda: create_encoder(stage_count=2), {"finest_stride": 4}, "at least two"),
        (create_encoder, {"size": 40}, "multiple of 16"),
        (create_encoder, {"backbone_weights": "a.safetensors"}, "built-in backbones only"),
        (create_encoder, {"backbone_preprocessing": "cafe"}, "Did you mean 'caffe'"),
        (lambda: "resnet18", {"backbone_preprocessing": "unit"}, "only if `backbone` is"),
    ],
)
def test_unusable_encoder_is_rejected_at_creation(create_backbone, options, message):
    with pytest.raises(InputError, match=message):
        create_small_model(create_backbone(), **options)
