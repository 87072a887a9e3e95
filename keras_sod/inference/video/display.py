"""Conversion of decoded frames for display: orientation, deinterlacing and tone mapping."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc

from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.image_io import DecodedImage, read_image

_UNSPECIFIED_MATRIX = 2
# The signal level of diffuse white (203 nits) in PQ and HLG, from ITU-R BT.2408.
_HDR_WHITE_LEVELS = {ColorTrc.SMPTE2084: 0.58, ColorTrc.ARIB_STD_B67: 0.75}
_KNEE_FRACTION = 0.8  # of the white level; signals above the knee are compressed
_WIDE_GAMUTS = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
_TO_BT709 = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


def filter_frames(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Deinterlace and tone-map with FFmpeg's filters, if the first frame needs either."""
    if (first_frame := next(frames, None)) is None:
        return
    frames = itertools.chain([first_frame], frames)
    if not (filters := _choose_filters(first_frame)):
        yield from frames
        return
    graph = Graph()
    graph.threads = get_cpu_count()
    nodes = [graph.add(*arguments) for arguments in filters]
    graph.link_nodes(
        graph.add_buffer(template=first_frame), *nodes, graph.add("buffersink")
    ).configure()
    for frame in itertools.chain(frames, [None]):
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()


def _choose_filters(frame: av.VideoFrame) -> list[tuple[str, str]]:
    filters = []
    if frame.interlaced_frame:  # bwdif halves the time base, and settb restores it
        filters += [("bwdif", "mode=send_frame:deint=interlaced"), ("settb", str(frame.time_base))]
    white_level = _HDR_WHITE_LEVELS.get(frame.color_trc)  # type: ignore[call-overload]
    if white_level:
        # FFmpeg's colorimetric intent clips highlights, and its perceptual one dims white to 60%.
        knee, headroom = _KNEE_FRACTION * white_level, (1 - _KNEE_FRACTION) * white_level
        curve = f"min(val,maxval*({knee}+{headroom}*tanh(max(val/maxval-{knee},0)/{headroom})))"
        filters += [("format", "gbrp16le|gbrap16le"), ("lutrgb", ":".join([f"'{curve}'"] * 3))]
    if white_level or frame.color_primaries in _WIDE_GAMUTS:
        filters += [("scale", _TO_BT709), ("format", "rgb24|rgba")]
    return filters


def convert_to_image(frame: av.VideoFrame, with_alpha: bool) -> DecodedImage:
    matrix = None
    if frame.colorspace == _UNSPECIFIED_MATRIX:  # players infer the matrix from the frame size
        is_high_definition = frame.width >= 1280 or frame.height > 576
        matrix = Colorspace.ITU709 if is_high_definition else Colorspace.ITU601
    pixel_format = "rgba" if with_alpha else "rgb24"
    pixels = frame.to_ndarray(format=pixel_format, src_colorspace=matrix, threads=1)
    is_transposed, x_step, y_step = read_orientation(frame)
    return read_image((pixels.swapaxes(0, 1) if is_transposed else pixels)[::y_step, ::x_step])


def read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether the display matrix swaps the axes, then the direction (±1) of x and y."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    x_factor, y_factor = (c, b) if is_transposed else (a, d)
    return is_transposed, -1 if x_factor < 0 else 1, -1 if y_factor < 0 else 1
