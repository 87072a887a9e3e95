"""JPEG and PNG decoding in TensorFlow operations only, since TF Serving has no Python."""

from collections.abc import Callable

import tensorflow as tf

MAX_SERVED_PIXELS = 64_000_000
_JPEG_SIGNATURE, _PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_JPEG_APP1, _JPEG_SCAN = 0xFFE1, 0xFFDA
_ORIENTATION_TAG = 0x0112
_MAX_SEGMENT_COUNT = 10_000  # JPEG segments or PNG chunks searched for EXIF


def add_assertions(value: tf.Tensor, *assertions: tf.Operation) -> tf.Tensor:
    """Return `value` with a control dependency on `assertions`, so that they fail first."""
    with tf.control_dependencies(assertions):
        return tf.identity(value)


def assert_pixel_count(height: tf.Tensor, width: tf.Tensor) -> tf.Operation:
    count = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)
    message = f"An image must have from 1 pixel to {MAX_SERVED_PIXELS // 10**6} megapixels; got"
    return tf.Assert((count > 0) & (count <= MAX_SERVED_PIXELS), [message, width, "by", height])


def decode_upright(encoded: tf.Tensor) -> tf.Tensor:
    """Decode a JPEG to RGB or a PNG to RGBA, and apply its EXIF orientation."""
    is_jpeg = _has_bytes(encoded, 0, _JPEG_SIGNATURE)
    is_supported = is_jpeg | _has_bytes(encoded, 0, _PNG_SIGNATURE)
    encoded = add_assertions(encoded, tf.Assert(is_supported, ["An image is not a JPEG or a PNG."]))
    pixels, exif = tf.cond(is_jpeg, lambda: _read_jpeg(encoded), lambda: _read_png(encoded))
    orientation = _read_orientation(exif)
    for orientations, transform in (
        ((5, 6, 7, 8), lambda x: tf.transpose(x, (1, 0, 2))),
        ((2, 3, 6, 7), lambda x: tf.reverse(x, [1])),
        ((3, 4, 7, 8), lambda x: tf.reverse(x, [0])),
    ):
        pixels = _apply_transform_if(
            tf.reduce_any(tf.equal(orientation, orientations)), transform, pixels
        )
    return pixels


def _apply_transform_if(condition: tf.Tensor, transform: Callable, pixels: tf.Tensor) -> tf.Tensor:
    return tf.cond(condition, lambda: transform(pixels), lambda: pixels)


def _read_jpeg(encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    shape = tf.io.extract_jpeg_shape(encoded)
    with tf.control_dependencies([assert_pixel_count(shape[0], shape[1])]):
        pixels = tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")

    def is_exif(offset: tf.Tensor) -> tf.Tensor:
        return (_read_integer(encoded, offset, 2) == _JPEG_APP1) & _has_bytes(
            encoded, offset + 4, b"Exif\0\0"
        )

    def get_segment_length(offset: tf.Tensor) -> tf.Tensor:
        is_fill_byte = _has_bytes(encoded, offset, b"\xff\xff")
        return tf.where(
            is_fill_byte, tf.ones_like(offset), 2 + _read_integer(encoded, offset + 2, 2)
        )

    offset = _find_segment(
        encoded,
        start=2,
        is_match=lambda offset: is_exif(offset) | (_read_integer(encoded, offset, 2) == _JPEG_SCAN),
        get_length=get_segment_length,
    )
    exif = _slice_bytes(encoded, offset + 10, _read_integer(encoded, offset + 2, 2))
    return pixels, tf.where(is_exif(offset), exif, b"")


def _read_png(encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    header_assertion = assert_pixel_count(
        _read_integer(encoded, 20, 4), _read_integer(encoded, 16, 4)
    )
    with tf.control_dependencies([header_assertion]):
        pixels = tf.io.decode_png(encoded, channels=4)
    offset = _find_segment(
        encoded,
        start=len(_PNG_SIGNATURE),
        is_match=lambda offset: _has_bytes(encoded, offset + 4, b"eXIf"),
        get_length=lambda offset: 12 + _read_integer(encoded, offset, 4),
    )
    return pixels, _slice_bytes(encoded, offset + 8, _read_integer(encoded, offset, 4))


def _find_segment(
    encoded: tf.Tensor, start: int, is_match: Callable, get_length: Callable
) -> tf.Tensor:
    """Return the offset of the first segment that `is_match`, or an offset past the end."""
    end = tf.cast(tf.strings.length(encoded), tf.int64)
    return tf.while_loop(
        lambda offset: (offset < end) & ~is_match(offset),
        lambda offset: [offset + get_length(offset)],
        [tf.constant(start, tf.int64)],
        maximum_iterations=_MAX_SEGMENT_COUNT,
    )[0]


def _read_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Return the orientation tag's value in the first TIFF directory, or 0."""
    is_little_endian = _has_bytes(exif, 0, b"II")
    directory = _read_integer(exif, 4, 4, is_little_endian)
    entries = directory + 2 + 12 * tf.range(_read_integer(exif, directory, 2, is_little_endian))
    is_orientation = _read_integer(exif, entries, 2, is_little_endian) == _ORIENTATION_TAG
    values = tf.where(
        is_orientation,
        _read_integer(exif, entries + 8, 2, is_little_endian),
        tf.zeros_like(entries),
    )
    return tf.cast(tf.reduce_max(tf.concat([values, [0]], 0)), tf.int32)


def _slice_bytes(data: tf.Tensor, offset: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Truncate at the end of `data`, so that corrupt metadata is ignored and raises no error."""
    offset = tf.minimum(tf.cast(offset, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, offset, tf.zeros_like(offset) + tf.cast(length, tf.int64))


def _has_bytes(data: tf.Tensor, offset: tf.Tensor | int, expected: bytes) -> tf.Tensor:
    return _slice_bytes(data, offset, len(expected)) == expected


def _read_integer(
    data: tf.Tensor,
    offset: tf.Tensor | int,
    length: int,
    is_little_endian: tf.Tensor | bool = False,
) -> tf.Tensor:
    digits = tf.io.decode_raw(_slice_bytes(data, offset, length), tf.uint8, fixed_length=length)
    weights = tf.constant([256**index for index in range(length)], tf.int64)
    return tf.reduce_sum(
        tf.cast(digits, tf.int64) * tf.where(is_little_endian, weights, weights[::-1]), -1
    )
