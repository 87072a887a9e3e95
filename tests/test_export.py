import ctypes.util
import importlib.util
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from export_support import build_tiny_model, compute_export_errors, run_artifact
from keras_support import randomize_weights
from onnxruntime import quantization
from support import compute_mean_difference, run_python, save_image

import keras_sod
from keras_sod import InputError
from keras_sod.exporters import export as export_module
from keras_sod.exporters.formats import FORMATS
from keras_sod.exporters.gpu_delegate import find_gpu_delegate_incompatibilities
from keras_sod.exporters.request import ExportRequest
from keras_sod.inference.runtimes import tensorrt as tensorrt_runtime
from keras_sod.models.registry import ARCHITECTURES
from keras_sod.models.saliency_model import use_dtype_policy

requires_tensorrt = pytest.mark.skipif(
    not any(map(importlib.util.find_spec, ["tensorrt", "tensorrt_rtx"])), reason="no TensorRT"
)
SMALL_OPTIONS = {"size": (64, 96), "width": 8, "backbone": "mobilenetv4-small"}


def make_output_path(directory, format):
    return directory / f"model{''.join(FORMATS[format].suffixes[:1])}"


def count_xnnpack_partitions(path):
    """Return XNNPACK's partition count, and whether the first spans from input to output."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    delegates = [x for x in interpreter._get_ops_details() if x["op_name"] == "DELEGATE"]
    io_indices = [
        x[0]["index"] for x in (interpreter.get_input_details(), interpreter.get_output_details())
    ]
    is_fully_delegated = (
        io_indices[0] in delegates[0]["inputs"] and io_indices[1] in delegates[0]["outputs"]
    )
    return len(delegates), is_fully_delegated


def assert_export_matches_keras(model, format, directory, data=None, reference=None):
    """`reference` is the float32 equivalent of a mixed-precision `model`."""
    result = keras_sod.export(model, format, make_output_path(directory, format), data=data)
    if result.latency_ms is not None:  # an engine runs only on a GPU
        assert compute_export_errors(result.path, reference or model).max() < 2e-4
    if format == "tflite" and getattr(model.options, "context", "") != "glformer":
        assert count_xnnpack_partitions(result.path) == (1, True)
        assert result.note == "Fits the GPU delegate."
    return result.path


@pytest.fixture(scope="module")
def tflite_model(trained, tmp_path_factory):
    return assert_export_matches_keras(
        keras_sod.load_model(trained), "tflite", tmp_path_factory.mktemp("lite")
    )


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pfaunet-lite", {}),
        ("prnet-lite", {}),
        ("prnet-glformer", {"perception": "channel", "module": "none"}),
        ("cfd-pr", {"module": "cbam", "levels": (4,), "perception": "fc"}),
        ("egnet-pr", {"module": "cfe", "levels": (4,), "fixed_weights": (0.5, 1, 1.5, 1) * 2}),
    ],
)
def test_export_supports_every_layer_type(name, options, format, tmp_path):
    reference = randomize_weights(keras_sod.create_model(name, None, **SMALL_OPTIONS, **options))
    with use_dtype_policy("mixed_bfloat16"):
        model = keras_sod.create_model(name, None, **SMALL_OPTIONS, **options)
    model.set_weights(reference.get_weights())
    assert_export_matches_keras(model, format, tmp_path, reference=reference)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_export_supports_every_architecture_at_full_size(name, format, scene, tmp_path):
    images = save_image(tmp_path / "images/a.png", scene[0]).parent
    assert_export_matches_keras(
        randomize_weights(keras_sod.create_model(name, None)), format, tmp_path, images
    )
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def duts_run(duts_sample, tmp_path_factory):
    output = tmp_path_factory.mktemp("duts_run")
    run = keras_sod.train("prnet-lite", duts_sample / "DUTS-TR", output=output, size=96, steps=100)
    model = keras_sod.load_model(run)
    s_measure = keras_sod.evaluate(duts_sample / "DUTS-TE", model)["s_measure"]
    assert s_measure > 0.625
    return model, s_measure


@pytest.mark.parametrize(
    ("format", "precision", "max_error", "max_megabytes"),
    [
        pytest.param("tflite", "fp32", 1e-5, 64, marks=pytest.mark.slow),
        pytest.param("onnx", "fp32", 1e-5, 64, marks=pytest.mark.slow),
        ("tflite", "fp16", 1e-3, 33),
        pytest.param("onnx", "fp16", 1e-3, 33, marks=pytest.mark.slow),
        ("tflite", "int8", 0.035, 18),
        ("onnx", "int8", 0.035, 18),
    ],
)
def test_export_preserves_s_measure_on_duts(
    duts_run, duts_sample, format, precision, max_error, max_megabytes, tmp_path
):
    model, s_measure = duts_run
    output = make_output_path(tmp_path, format)
    result = keras_sod.export(
        model, format, output, precision=precision, data=duts_sample / "DUTS-TR"
    )
    assert compute_export_errors(output, model).mean() < max_error
    assert output.stat().st_size / 1e6 == result.megabytes < max_megabytes
    assert keras_sod.evaluate(duts_sample / "DUTS-TE", output)["s_measure"] > s_measure - 0.005


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_int8_falls_back_to_weight_only_quantization(format, tmp_path):
    """Calibration on dark images clips the activations of bright ones."""
    rng = np.random.default_rng(0)
    dark, bright = (rng.integers(0, x, (2, 8, 8, 3), np.uint8) for x in (9, 256))
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(64, 3, padding="same"), layers.Dense(2048)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Dense(1, "sigmoid")])
    request = ExportRequest(
        model, "int8", dark, bright, model(np.float32(bright)).numpy()[..., 0], max_batch=1
    )
    path = make_output_path(tmp_path, format)
    result = importlib.import_module(f"keras_sod.exporters.{format}").write_export(request, path)
    assert result.note.startswith("Weights alone are int8")
    images = np.float32(bright[:, ::-1])
    assert abs(run_artifact(path, images) - model(images).numpy()).mean() < 2e-3
    assert path.stat().st_size < 1.5 * model.count_params()


def test_export_above_tolerance_preserves_existing_file(
    tmp_path_factory, tmp_path, monkeypatch, cli
):
    build_tiny_model().save(model := tmp_path_factory.mktemp("model") / "model.keras")
    output = keras_sod.export(model, "onnx", tmp_path / "a.onnx").path
    content = output.read_bytes()
    monkeypatch.setitem(export_module.TOLERANCES, "fp16", 1e-9)
    flags = f"--model={model}", "--format=onnx", "--precision=fp16", f"--output={output}"
    status, console_output = cli("export", *flags)
    assert status == 1
    assert "was not written" in console_output
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize(
    ("format", "name", "options", "message"),
    [
        ("tflite", "a.keras", {}, r"ending in \.tflite"),
        ("tflight", "a.tflite", {}, "Did you mean 'tflite'"),
        ("onnx", "a.onnx", {"precision": "int8"}, "Pass `data`"),
        ("saved_model", "a", {"precision": "fp16"}, "Choose from: fp32"),
    ],
)
def test_invalid_arguments_raise_before_model_loads(format, name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        keras_sod.export("not opened", format, tmp_path / name, **options)


def test_onnx_export_has_dynamic_batch_size(onnx_model):
    onnx.checker.check_model(onnx_model, full_check=True)
    session = onnxruntime.InferenceSession(onnx_model)
    images = np.random.default_rng(0).uniform(0, 255, (3, 64, 64, 3)).astype(np.float32)
    [batch_masks], [single_mask] = (
        session.run(["masks"], {"images": x}) for x in (images, images[2:])
    )
    np.testing.assert_allclose(batch_masks[2:], single_mask, atol=1e-5)


def test_tflite_and_onnx_run_without_tensorflow(tflite_model, onnx_model, scene, tmp_path):
    script = (
        "import atexit, sys; from keras_sod.cli.main import main; "
        "atexit.register(lambda: print({'tensorflow', 'keras'} & set(sys.modules))); main()"
    )
    image = save_image(tmp_path / "a.png", scene[0])
    for model in (tflite_model, onnx_model):
        result = run_python("-c", script, "predict", image, f"--model={model}", cwd=tmp_path)
        assert (result.stdout, result.stderr) == ("Wrote predictions/a.png\nset()\n", "")


def test_mediapipe_mask_matches_predictor(tflite_model, predictor, scene, tmp_path):
    if not (importlib.util.find_spec("mediapipe") and ctypes.util.find_library("GLESv2")):
        pytest.skip("needs mediapipe, and the system's libGLESv2 and libEGL")
    script = """
import sys, mediapipe as mp, numpy as np
options = mp.tasks.vision.ImageSegmenterOptions(mp.tasks.BaseOptions(sys.argv[1]))
with mp.tasks.vision.ImageSegmenter.create_from_options(options) as segmenter:
    [mask] = segmenter.segment(mp.Image(mp.ImageFormat.SRGB, np.load("image.npy"))).confidence_masks
    np.save("mask.npy", mask.numpy_view().squeeze())
"""
    np.save(tmp_path / "image.npy", scene[0])
    run_python("-c", script, tflite_model, cwd=tmp_path)
    mask = 255 * np.load(tmp_path / "mask.npy")
    assert mask.max() > 200
    assert (
        compute_mean_difference(mask, predictor.mask(scene[0])) < 5
    )  # its resize is not antialiased


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tf.nn.relu(tf.space_to_batch(x, [2, 2], [[0, 0]] * 2)), "SPACE_TO_BATCH_ND"),
        (lambda x: tf.transpose(tf.reshape(x, (1, 2, 2, 4, 3)), (0, 3, 2, 4, 1)), "above rank 4"),
        (lambda x: x * tf.reduce_max(x, (0, 1, 2)), "MUL across ranks"),
    ],
)
def test_gpu_delegate_check_reports_incompatible_ops(function, expected, tmp_path):
    traced = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec((1, 4, 4, 3))
    )
    path = tmp_path / "a.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert())
    assert expected in ", ".join(find_gpu_delegate_incompatibilities(path))


@requires_tensorrt
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_export_builds_engine(trained, shapes, precision, tmp_path):
    path = tmp_path / "a.engine"
    result = keras_sod.export(trained, "tensorrt", path, precision=precision, data=shapes)
    assert list(tmp_path.iterdir()) == [path]
    assert result.megabytes > 1
    assert importlib.import_module("keras_sod.exporters.tensorrt").is_export(path)
    if tensorrt_runtime.import_cuda() is None:
        assert "not run" in str(result)
        with pytest.raises(InputError, match="NVIDIA GPU"):
            keras_sod.Predictor(path)


@requires_tensorrt
def test_tensorrt_int8_builds_gelu_and_reports_build_errors(tmp_path, monkeypatch):
    """Each GELU adds the same constant."""
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    dense = [keras.layers.Dense(8, lambda x: x * (1 + keras.ops.erf(x))) for _ in range(2)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *dense, keras.layers.Conv2D(1, 1)])
    request, path = ExportRequest(model, "int8", pixels, [], [], max_batch=1), tmp_path / "a.engine"
    write_export = importlib.import_module("keras_sod.exporters.tensorrt").write_export
    write_export(request, path)
    assert path.stat().st_size > 0

    def quantize_all_add_nodes(*args, quantize=quantization.quantize_static, **options):
        quantize(*args, **options | {"nodes_to_exclude": []})

    monkeypatch.setattr(quantization, "quantize_static", quantize_all_add_nodes)
    with pytest.raises(InputError, match=r"cannot build this model in int8: .*Quantized const"):
        write_export(request, path)


def test_missing_tensorrt_error_names_pip_extra(trained, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x, *a: "tensorrt" not in x and find_spec(x, *a)
    )
    with pytest.raises(InputError, match=r"\.\[tensorrt\]"):
        keras_sod.export(trained, "tensorrt", tmp_path / "a.engine")


def test_tensorrt_runtime_matches_onnx_on_mock_gpu(
    onnx_model, predictor, scene, tmp_path, monkeypatch
):
    """Host memory mocks device memory, and onnxruntime mocks the engine."""
    memory, bindings = {}, {}

    def allocate_memory(size):
        array = np.empty(size // 4, np.float32)
        memory[array.ctypes.data] = array
        return 0, array.ctypes.data

    def execute_engine(stream):
        images = memory[bindings["images"]].reshape(bindings["shape"])
        [masks] = onnxruntime.InferenceSession(onnx_model).run(None, {"images": images})
        memory[bindings["masks"]][:] = masks.ravel()
        return True

    cuda = SimpleNamespace(
        cudaMalloc=allocate_memory,
        cudaFree=memory.pop,
        cudaMemcpyKind=SimpleNamespace(cudaMemcpyDefault=4),
        cudaMemcpyAsync=lambda target, source, size, *_: (0, ctypes.memmove(target, source, size)),
        cudaStreamCreate=lambda: (0, 1),
        cudaStreamSynchronize=lambda stream: (0,),
        cudaStreamDestroy=lambda stream: (0,),
    )
    context = SimpleNamespace(
        set_input_shape=lambda name, shape: bindings.update(shape=shape),
        set_tensor_address=bindings.__setitem__,
        execute_async_v3=execute_engine,
    )
    engine = SimpleNamespace(
        get_tensor_shape={"images": (-1, 64, 64, 3), "masks": (-1, 64, 64, 1)}.get,
        create_execution_context=lambda: context,
    )
    trt = SimpleNamespace(
        Logger=type("Logger", (int,), {"ERROR": 1}),
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda content: engine),
    )
    monkeypatch.setattr(tensorrt_runtime, "import_cuda", lambda: cuda)
    monkeypatch.setattr(tensorrt_runtime, "import_tensorrt", lambda: trt)
    (tmp_path / "a.engine").touch()
    mask = keras_sod.Predictor(tmp_path / "a.engine").mask(scene[0])
    assert compute_mean_difference(mask, predictor.mask(scene[0])) < 0.01
    assert not memory
