import io
import shutil
import struct
import subprocess
import sys
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tensorflow as tf
from export_support import build_tiny_model
from PIL import Image
from support import (
    ROOT,
    compute_mean_difference,
    encode_oriented,
    find_free_port,
    read_code_blocks,
    save_image,
)
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import keras_sod


@pytest.fixture(scope="module")
def saved_model(trained, tmp_path_factory):
    return keras_sod.export(trained, "saved_model", tmp_path_factory.mktemp("served") / "sod").path


@contextmanager
def start_process(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["mock", "tensorflow_model_server"])
def ports(request, saved_model):
    """Start a model server, and yield its (gRPC, REST) ports."""
    if request.param == "mock":
        with start_process(
            sys.executable, ROOT / "tests/mock_model_server.py", saved_model
        ) as process:
            warmup_count, *ports = map(int, process.stdout.readline().split())
            assert warmup_count == 2
            yield ports
        return
    if not shutil.which(request.param):
        pytest.skip("tensorflow_model_server is not on PATH")
    config = saved_model.parents[1] / "batching.config"
    config.write_text(read_code_blocks("docs/deploying.md", "text")[0])
    ports = find_free_port(), find_free_port()
    flags = f"--model_name=sod --port={ports[0]} --rest_api_port={ports[1]} --enable_batching"
    paths = f"--model_base_path={saved_model.parent}", f"--batching_parameters_file={config}"
    with start_process(request.param, *flags.split(), *paths):
        grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{ports[0]}")).result(60)
        yield ports


@pytest.fixture
def send_request(ports):
    def send_batch(batch):
        is_pixels = isinstance(batch, np.ndarray)
        signature, name = (
            ("serving_default", "images") if is_pixels else ("serve_bytes", "image_bytes")
        )
        request = predict_pb2.PredictRequest(
            model_spec={"name": "sod", "signature_name": signature},
            inputs={name: tf.make_tensor_proto(batch, tf.uint8 if is_pixels else tf.string)},
        )
        with grpc.insecure_channel(f"127.0.0.1:{ports[0]}") as channel:
            outputs = (
                prediction_service_pb2_grpc.PredictionServiceStub(channel)
                .Predict(request, 60)
                .outputs
            )
        if is_pixels:
            return tf.make_ndarray(outputs["masks"])
        return [Image.open(io.BytesIO(x)) for x in outputs["mask_bytes"].string_val]

    return send_batch


@pytest.mark.parametrize("size", [(1, 1), (50, 31), (400, 300)])
def test_pixel_signature_matches_predictor_at_any_size(send_request, onnx_model, scene, size):
    predictor = keras_sod.Predictor(onnx_model, refine=False)
    image = np.asarray(Image.fromarray(scene[0]).resize(size))
    images = np.stack([image, image[::-1]])
    for image, mask in zip(images, send_request(images), strict=True):
        assert compute_mean_difference(255 * mask[..., 0], predictor.mask(image)) < 0.6


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_bytes_signature_applies_exif_orientation_per_image(
    send_request, predictor, scene, image_format, byte_order
):
    files = [encode_oriented(scene[0], n, image_format, byte_order) for n in range(1, 9)]
    for file, mask in zip(files, send_request(files), strict=True):
        assert (mask.format, mask.mode) == ("PNG", "L")
        assert compute_mean_difference(mask, predictor.mask(file)) < 0.6


def test_bytes_signature_matches_python_decoder_in_all_color_modes(
    send_request, predictor, scene, tmp_path
):
    image = Image.fromarray(scene[0])
    translucent = np.dstack([scene[0], np.tile(np.linspace(0, 255, 96, dtype=np.uint8), (80, 1))])
    images = {
        "gray.jpg": image.convert("L"),
        "cmyk.jpg": image.convert("CMYK"),
        "palette.png": image.convert("P"),
        "one-bit.png": image.convert("1"),
        "gray-alpha.png": Image.fromarray(translucent).convert("LA"),
        "16-bit.png": scene[0][..., 0].astype(np.uint16) * 257,
        "transparent.png": translucent,
        "cutout.png": np.dstack(scene),
        "pale-margin.png": np.pad(
            np.dstack([scene[0] // 4 + 192, 0 * scene[1] + 255]), [(12,), (12,), (0,)]
        ),
        "white-logo.png": np.dstack([np.full_like(scene[0], 255), scene[1]]),
    }
    files = [save_image(tmp_path / name, variant).read_bytes() for name, variant in images.items()]
    rotated = encode_oriented(scene[0], 6, "JPEG")
    files.append(rotated.replace(b"\xff\xe1", b"\xff\xff\xe1", 1))  # a fill byte before the marker
    files.append(save_image(tmp_path / "a.jpg", image, exif=b"Exif\0\0MM\0*\xff\xff").read_bytes())
    for index, (file, mask) in enumerate(zip(files, send_request(files), strict=True)):
        assert compute_mean_difference(mask, predictor.mask(file)) < 1, index


def test_invalid_requests_return_descriptive_errors(send_request, scene):
    png, jpeg = (encode_oriented(scene[0], 1, kind) for kind in ("PNG", "JPEG"))
    size_offset = jpeg.index(b"\xff\xc0") + 5
    for batch, message in [
        ([png, b"some text"], "not a JPEG or a PNG"),
        ([b""], "not a JPEG or a PNG"),
        ([png[:16] + struct.pack(">II", 9000, 9000) + png[24:]], "64 megapixels"),
        (
            [jpeg[:size_offset] + struct.pack(">HH", 9000, 9000) + jpeg[size_offset + 4 :]],
            "64 megapixels",
        ),
        ([png[:2000]], "Invalid PNG"),
        ([jpeg[:2000]], "Invalid JPEG"),
        (np.zeros((1, 0, 8, 3), np.uint8), "from 1 pixel"),
        ([], "no image"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            send_request(batch)


@pytest.mark.parametrize("index", [0, 1], ids=["REST", "gRPC"])
def test_documented_client_matches_predictor(ports, predictor, scene, tmp_path, monkeypatch, index):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photo.jpg").write_bytes(encode_oriented(scene[0], 6, "JPEG"))
    client = read_code_blocks("docs/deploying.md", "python client")[index]
    for documented_port, port in zip((8500, 8501), ports, strict=True):
        client = client.replace(f"localhost:{documented_port}", f"127.0.0.1:{port}")
    exec(client, {})
    assert compute_mean_difference(Image.open("mask.png"), predictor.mask("photo.jpg")) < 0.6


def test_warmup_requests_are_independent_of_data(saved_model, shapes, tmp_path):
    export = keras_sod.export(build_tiny_model(), "saved_model", tmp_path, data=shapes / "masks")
    name = "assets.extra/tf_serving_warmup_requests"
    assert (export.path / name).read_bytes() == (saved_model / name).read_bytes()


def test_export_increments_saved_model_version(saved_model, scene, tmp_path):
    model = build_tiny_model()
    shutil.copytree(saved_model, tmp_path / "9")
    assert keras_sod.export(model, "saved_model", tmp_path).path == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    mask, expected = (keras_sod.Predictor(x).mask(scene[0]) for x in (tmp_path, model))
    assert compute_mean_difference(mask, expected) < 0.01
