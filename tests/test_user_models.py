"""`Predictor`, `evaluate` and `export` on Keras models in memory."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from keras_support import randomize_weights
from PIL import Image
from scipy import special
from support import ROOT, run_python, save_image

import keras_sod
from keras_sod import InputError
from keras_sod.exporters.formats import FORMATS
from keras_sod.inference.runtimes import open_runtime
from keras_sod.models.saliency_model import use_dtype_policy

SIZE = (16, 24)
IMAGES = np.random.default_rng(1).integers(0, 256, (2, *SIZE, 3), np.uint8)
LOGITS_LOSS = keras.losses.BinaryCrossentropy(from_logits=True)


def compute_sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def compute_logits(images):
    """The output of `build_model`, in NumPy: red minus blue, from -5.1 to 5.1."""
    return (images[..., 0].astype(np.float32) - images[..., 2]) / 50


def create_head(activation=None, scale=1.0, bias=0.0):
    kernel = keras.initializers.Constant(scale * np.reshape([0.02, 0, -0.02], (1, 1, 3, 1)))
    bias = keras.initializers.Constant(bias)
    return layers.Conv2D(
        1, 1, activation=activation, kernel_initializer=kernel, bias_initializer=bias
    )


def build_model(transform=lambda x: x, shape=(*SIZE, 3), loss=None, **head_options):
    images = keras.Input(shape)
    model = keras.Model(images, transform(create_head(**head_options)(images)), name="custom")
    if loss is not None:
        model.compile("sgd", loss)
    return model


class SubclassedModel(keras.Model):
    def __init__(self, use_sigmoid=False, **kwargs):
        super().__init__(**kwargs)
        self.head, self.use_sigmoid = create_head(), use_sigmoid

    def call(self, images):
        return ops.sigmoid(self.head(images)) if self.use_sigmoid else self.head(images)


def build_subclassed_model(model_class=SubclassedModel, **options):
    model = model_class(**options)
    model(np.float32(IMAGES))
    return model


def build_dict_model():
    images = keras.Input((*SIZE, 3))
    return keras.Model({"images": images}, {"mask": create_head()(images)})


def build_network():
    """Stock and package layers, a nested model, a Lambda, and logits at half the input size."""
    images = keras.Input((*SIZE, 3))
    encoder = keras.Sequential(
        [
            layers.Conv2D(8, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Dropout(0.5),
        ]
    )
    features = encoder(layers.Lambda(lambda x: ops.divide(x, 64) - 2)(images))
    model = keras.Model(images, layers.Conv2D(1, 1)(keras_sod.layers.CBAM()(features)))
    model.compile("adam", LOGITS_LOSS)
    return randomize_weights(model)


def assert_probabilities(model, expected, tolerance=1e-5, **options):
    runtime = open_runtime(model, **options)
    np.testing.assert_allclose([runtime(image) for image in IMAGES], expected, atol=tolerance)


def export_model(model, format, directory, **options):
    output = directory / f"model{''.join(FORMATS[format].suffixes[:1])}"
    return keras_sod.export(model, format, output, **options).path


def snapshot_model(model):
    policies = [layer.dtype_policy.name for layer in model.layers]
    weights = [weight.tobytes() for weight in model.get_weights()]
    return policies, weights, model.optimizer, model.output, model.trainable


EQUIVALENT_MODELS = {
    "logits": (build_model, {}),
    "sigmoid_activation": (lambda: build_model(activation="sigmoid"), {}),
    "sigmoid_op": (lambda: build_model(ops.sigmoid), {}),
    "sigmoid_with_logits_loss": (lambda: build_model(ops.sigmoid, loss=LOGITS_LOSS), {}),
    "rank_3_logits": (lambda: build_model(lambda x: x[..., 0]), {}),
    "rank_3_probabilities": (lambda: build_model(lambda x: ops.sigmoid(x)[..., 0]), {}),
    "dict_input_and_output": (build_dict_model, {}),
    "dynamic_size": (lambda: build_model(shape=(None, None, 3)), {"size": SIZE}),
    "sequential": (lambda: keras.Sequential([keras.Input((*SIZE, 3)), create_head()]), {}),
    "subclassed_logits": (build_subclassed_model, {"size": SIZE}),
    "subclassed_probabilities": (lambda: build_subclassed_model(use_sigmoid=True), {"size": SIZE}),
}


@pytest.mark.parametrize("name", EQUIVALENT_MODELS)
def test_runtime_applies_sigmoid_exactly_once(name):
    build, options = EQUIVALENT_MODELS[name]
    assert_probabilities(build(), compute_sigmoid(compute_logits(IMAGES)), **options)


@pytest.mark.parametrize(
    ("loss", "from_logits", "is_logits"),
    [
        (LOGITS_LOSS, None, True),
        (keras_sod.losses.IoULoss(from_logits=True), None, True),
        (keras_sod.losses.IoULoss(), None, False),
        ("mse", None, False),
        (None, True, True),
        (None, False, False),
        ("mse", True, True),
    ],
)
def test_loss_or_argument_disambiguates_linear_output(loss, from_logits, is_logits):
    outputs = 0.15 * compute_logits(IMAGES) + 0.5
    expected = compute_sigmoid(outputs) if is_logits else outputs.clip(0, 1)
    model = build_model(scale=0.15, bias=0.5, loss=loss)
    assert_probabilities(model, expected, from_logits=from_logits)


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_model(scale=0.01, bias=0.5),
        lambda: build_model(lambda x: x + 0.5, scale=0.01),
        lambda: build_model(lambda x: layers.Dense(1, kernel_initializer="ones")(ops.sigmoid(x))),
        lambda: build_model(lambda x: x * 0),
        lambda: build_model(activation="tanh"),
        lambda: build_model(lambda x: 255 * ops.sigmoid(x)),
        lambda: build_model(loss="binary_crossentropy"),
        lambda: build_model(lambda x: ops.sigmoid(x)[..., 0], loss=LOGITS_LOSS),
    ],
    ids="linear offset bounded_linear constant tanh 0_to_255 unbounded_bce bounded_logits".split(),
)
def test_ambiguous_output_requires_from_logits(build):
    with pytest.raises(InputError, match=r"'custom' outputs values .* Pass `from_logits=True` or"):
        keras_sod.Predictor(build())


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: build_model(shape=(None, None, 3)), {}, "no fixed input size. Pass `size`"),
        (build_subclassed_model, {}, "no fixed input size. Pass `size`"),
        (build_subclassed_model, {"size": (8, 8, 3)}, "`size` must be an integer"),
        (build_model, {"size": 32}, "fixed input size (16, 24), but `size` is 32"),
        (build_model, {"from_logits": False}, "which are not probabilities"),
        (build_model, {"from_logits": "no"}, "must be True, False or None"),
        (lambda: build_model(lambda x: [x, -x]), {}, "has 2 outputs"),
        (lambda: build_model(lambda x: ops.concatenate([x, x], -1)), {}, "got (4, 16, 24, 2)"),
        (lambda: build_model(layers.GlobalMaxPool2D()), {}, "one map per image"),
        (lambda: build_model(layers.Reshape((-1, 1))), {}, "one map per image"),
        (lambda: build_model(ops.log), {}, "is not finite"),
        (lambda: build_model(lambda x: ops.reshape(x, (1, *SIZE))), {}, "failed on RGB images"),
        (lambda: keras.Sequential([keras.Input((8, 8, 1)), layers.ReLU()]), {}, "(None, 8, 8, 1)"),
        (SubclassedModel, {"size": 8}, "is not built"),
        (lambda: "fast", {"size": 64}, "apply only to Keras models"),
    ],
)
def test_unsupported_model_raises_descriptive_error(build, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        keras_sod.Predictor(build(), **options)


def test_small_map_is_upsampled_before_sigmoid():
    logits = compute_logits(IMAGES).reshape(2, 8, 2, 12, 2).mean((2, 4))
    resized = [Image.fromarray(x).resize(SIZE[::-1], Image.Resampling.BILINEAR) for x in logits]
    assert_probabilities(
        build_model(layers.AveragePooling2D(2)), compute_sigmoid(np.array(resized))
    )


def test_predictor_uses_current_weights():
    model = build_model()
    predictor = keras_sod.Predictor(model, refine=False)
    model.set_weights([-weight for weight in model.get_weights()])
    expected = 255 * compute_sigmoid(-compute_logits(IMAGES[0]))
    np.testing.assert_allclose(predictor.mask(IMAGES[0]), expected, atol=0.51)


def test_predictor_runs_operations_that_xla_lacks():
    def round_trip(x):
        return tf.strings.to_number(tf.strings.as_string(x))

    model = build_model(layers.Lambda(round_trip, output_shape=lambda shape: shape))
    assert_probabilities(model, compute_sigmoid(compute_logits(IMAGES)))


def test_evaluate_scores_model_in_memory(tmp_path):
    mask = np.zeros(SIZE, np.uint8)
    mask[4:12, 3:15] = 255
    save_image(tmp_path / "set/images/a.png", np.dstack([mask, mask // 2, 255 - mask]))
    save_image(tmp_path / "set/masks/a.png", mask)
    model = build_model(shape=(None, None, 3))
    scores = keras_sod.evaluate(tmp_path / "set", model, size=SIZE, report=tmp_path / "report")
    assert scores["mae"] < 0.01
    assert "custom" in (tmp_path / "report/index.html").read_text()
    with pytest.raises(InputError, match="not probabilities"):
        keras_sod.evaluate(tmp_path / "set", model, size=SIZE, from_logits=False)


def test_predict_rejects_model_in_memory(tmp_path):
    path = save_image(tmp_path / "a.png", IMAGES[0])
    with pytest.raises(InputError, match="use Predictor"):
        keras_sod.predict(path, build_model(), output=tmp_path / "predictions")


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("format", ["saved_model", "tflite", "onnx"])
def test_export_matches_float32_network_and_leaves_it_unchanged(format, policy, tmp_path):
    logits = build_network()(np.float32(IMAGES))
    expected = compute_sigmoid(tf.image.resize(logits, SIZE).numpy()[..., 0])
    assert expected.std() > 0.02
    with use_dtype_policy(policy):
        model = build_network()
        snapshot = snapshot_model(model)
        path = export_model(model, format, tmp_path)
    assert_probabilities(path, expected)
    assert snapshot_model(model) == snapshot


@pytest.mark.parametrize("format", ["saved_model", "tflite", "onnx"])
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_export_supports_subclassed_model(format, policy, tmp_path):
    with use_dtype_policy(policy):
        model = build_subclassed_model(use_sigmoid=True)
    weights = build_model().get_weights()
    model.set_weights([2 * weight for weight in weights])
    path = export_model(model, format, tmp_path, size=SIZE)
    assert_probabilities(path, compute_sigmoid(2 * compute_logits(IMAGES)))


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_export_clips_regression_output(format, tmp_path):
    model = build_model(lambda x: x[..., 0], scale=0.15, bias=0.5)
    path = export_model(model, format, tmp_path, from_logits=False)
    assert_probabilities(path, (0.15 * compute_logits(IMAGES) + 0.5).clip(0, 1))


def test_export_builds_tensorrt_engine_of_user_model(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    assert export_model(build_network(), "tensorrt", tmp_path).stat().st_size > 1000


def test_saved_network_predicts_and_exports_with_adapted_normalization(tmp_path):
    with use_dtype_policy("mixed_float16"):
        normalization = layers.Normalization()
        normalization.adapt(np.float32(IMAGES))
        head = create_head("sigmoid", scale=50)
        model = keras.Sequential([keras.Input((*SIZE, 3)), normalization, head])
    model.save(path := tmp_path / "model.keras")
    normalized = (IMAGES - IMAGES.mean((0, 1, 2))) / IMAGES.std((0, 1, 2))
    expected = compute_sigmoid(50 * compute_logits(normalized))
    assert_probabilities(path, expected, tolerance=5e-3)
    assert_probabilities(export_model(path, "onnx", tmp_path), expected, tolerance=1e-4)


def test_exact_gelu_exports_to_onnx(tmp_path):
    model = keras.Sequential(
        [keras.Input((*SIZE, 3)), create_head(None, scale=3), layers.Activation("gelu")]
    )
    logits = 3 * compute_logits(IMAGES)
    expected = compute_sigmoid(logits * special.ndtr(logits))
    assert_probabilities(export_model(model, "onnx", tmp_path, from_logits=True), expected)


def test_export_rejects_float32_copy_with_different_outputs(tmp_path):
    class IncompleteConfigModel(SubclassedModel):
        def get_config(self):
            return {}

    with use_dtype_policy("mixed_float16"):
        model = build_subclassed_model(IncompleteConfigModel, use_sigmoid=True)
    with pytest.raises(InputError, match=r"Cannot copy .* different outputs"):
        export_model(model, "onnx", tmp_path, size=SIZE)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_export_names_unsupported_operation(format, tmp_path):
    model = build_model(layers.Lambda(tf.math.bessel_i1, output_shape=lambda shape: shape))
    with pytest.raises(InputError, match=rf"Cannot convert the model to {format}: .*BesselI1"):
        export_model(model, format, tmp_path, from_logits=True)
    assert not list(tmp_path.iterdir())


SCRIPT_HEADER = f"""
import sys, keras, keras_sod, numpy as np
sys.path.append({str(ROOT / "tests")!r})
from keras_support import randomize_weights
images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)

def build_models():
    model = keras_sod.create_model("fpn", None, backbone="resnet18", size=32, width=8)
    user_layers = [keras.layers.Rescaling(1 / 64), keras.layers.Conv2D(1, 3, padding="same")]
    user_model = keras.Sequential([keras.Input((32, 32, 3)), *user_layers])
    user_model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True))
    return randomize_weights(model), randomize_weights(user_model)

def assert_mask(source, model, tolerance=0.51):
    logits = keras.tree.flatten(model(np.float32(images)))[0]
    expected = 255 * np.asarray(keras.ops.sigmoid(keras.ops.cast(logits, "float32")))[0, ..., 0]
    assert expected.std() > 2, expected.std()
    mask = keras_sod.Predictor(source, refine=False).mask(images[0])
    np.testing.assert_allclose(mask, expected, atol=tolerance)
"""


def test_mirrored_models_predict_and_export_without_reference_kernel(tmp_path):
    script = f"""
import tensorflow as tf
from scipy import special
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
{SCRIPT_HEADER}
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model, user_model = build_models()
    assert_mask(keras_sod.export(user_model, "onnx", "in_scope.onnx"), user_model)

    class UncopyableModel(keras.Model):
        def __init__(self, inner):
            super().__init__()
            self.network = inner

        def call(self, images):
            return self.network(images)

    uncopyable = UncopyableModel(user_model)
uncopyable(np.float32(images))
result = keras_sod.export(uncopyable, "tflite", "a.tflite", size=32, from_logits=True)
assert_mask(result, user_model)
for source, reference in (model, model), (model.probability_model(), model), (user_model,) * 2:
    assert_mask(source, reference)
    assert_mask(keras_sod.export(source, "tflite", "model.tflite"), reference)
assert_mask(keras_sod.export(user_model, "saved_model", "served"), user_model)
"""
    variables = {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "TF_ENABLE_ONEDNN_OPTS": "1"}
    log = run_python("-c", script, env=variables, cwd=tmp_path).stdout
    assert "exec,cpu,convolution,ref" not in log


def test_jax_backend_predicts_and_rejects_export(shapes, tmp_path):
    script = f"""{SCRIPT_HEADER}
model, user_model = build_models()
assert_mask(model, model)
assert_mask(user_model, user_model)
assert keras_sod.evaluate({str(shapes)!r}, user_model)["images"] == 40
try:
    keras_sod.export(model, "tflite", "model.tflite")
except keras_sod.InputError as error:
    print(error)
"""
    variables = {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    message = run_python("-c", script, env=variables, cwd=tmp_path).stdout
    assert "KERAS_BACKEND=tensorflow" in message
    assert "save" in message.lower()
