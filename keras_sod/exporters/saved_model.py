"""SavedModels for TF Serving, which take images of any size."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_sod.data.demo import draw_model_input
from keras_sod.exporters.graph_images import add_assertions, assert_pixel_count, decode_upright
from keras_sod.exporters.graph_transparency import (
    compute_luma_histogram,
    flatten_alpha,
    is_isolated_subject,
)
from keras_sod.exporters.request import ExportRequest, WriteResult
from keras_sod.utils.image_io import Size
from keras_sod.utils.image_writing import encode_image


def write_export(request: ExportRequest, path: Path) -> WriteResult:
    def serve_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = tf.shape(images)
        images = add_assertions(
            images, _assert_nonempty_batch(shape[0]), assert_pixel_count(shape[1], shape[2])
        )
        masks = request.model(_resize_images(images, request.size), training=False)
        return {"masks": tf.clip_by_value(_resize_images(masks, shape[1:3]), 0, 1)}

    def preprocess_image(encoded: tf.Tensor) -> tuple[tf.Tensor, ...]:
        pixels = tf.ensure_shape(decode_upright(encoded), (None, None, None))

        def split_alpha() -> tuple[tf.Tensor, ...]:
            histogram = compute_luma_histogram(pixels)
            return flatten_alpha(pixels, histogram), pixels[..., 3:], histogram

        rgb, alpha, histogram = tf.cond(
            tf.shape(pixels)[2] == 4,
            split_alpha,
            lambda: (pixels, tf.constant([[[255]]], tf.uint8), tf.ones(256)),
        )
        model_input = _resize_images(tf.ensure_shape(rgb, (None, None, 3)), request.size)
        return model_input, tf.shape(pixels)[:2], tf.io.serialize_tensor(alpha), histogram

    def encode_mask(element: tuple[tf.Tensor, ...]) -> tf.Tensor:
        mask, size, serialized_alpha, histogram = element
        alpha = tf.ensure_shape(tf.io.parse_tensor(serialized_alpha, tf.uint8), (None, None, 1))
        mask = tf.where(is_isolated_subject(alpha, histogram, mask), 1.0, mask)
        levels = _resize_images(mask, size) * tf.cast(alpha, tf.float32)
        return tf.io.encode_png(tf.saturate_cast(tf.round(levels), tf.uint8), compression=3)

    def serve_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        image_bytes = add_assertions(image_bytes, _assert_nonempty_batch(tf.size(image_bytes)))
        images, *image_metadata = tf.map_fn(
            preprocess_image,
            image_bytes,
            fn_output_signature=(tf.float32, tf.int32, tf.string, tf.float32),
        )
        masks = request.model(images, training=False)
        return {
            "mask_bytes": tf.map_fn(
                encode_mask, (masks, *image_metadata), fn_output_signature=tf.string
            )
        }

    archive = keras.export.ExportArchive()
    archive.track(request.model)
    for name, function, spec in (
        ("serving_default", serve_pixels, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")),
        ("serve_bytes", serve_bytes, tf.TensorSpec((None,), tf.string, "image_bytes")),
    ):
        archive.add_endpoint(name, function, [spec])
    archive.add_variable_collection("input_size", [tf.Variable(request.size, trainable=False)])
    archive.write_out(str(path), verbose=False)
    _write_warmup_requests(path / "assets.extra", request.size)
    return WriteResult()


def _assert_nonempty_batch(count: tf.Tensor) -> tf.Operation:
    return tf.Assert(count > 0, ["The request holds no image."])


def _resize_images(images: tf.Tensor, size: Size | tf.Tensor) -> tf.Tensor:
    return tf.image.resize(images, size, antialias=True)


def _write_warmup_requests(directory: Path, size: Size) -> None:
    """Write the requests that the server replays at start-up. They contain a generated image."""
    pixels = draw_model_input(np.random.default_rng(0), size)
    directory.mkdir()
    with tf.io.TFRecordWriter(str(directory / "tf_serving_warmup_requests")) as writer:
        for signature, name, batch in (
            ("serving_default", "images", pixels[None]),
            ("serve_bytes", "image_bytes", [encode_image(pixels, "jpeg")]),
        ):
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(batch))
            writer.write(log.SerializeToString())
