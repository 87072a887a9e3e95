"""Encoding of rendered frames, with the source video's other tracks, timing and color tags."""

from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from keras_sod.inference.video.display import read_orientation
from keras_sod.inference.video.reading import list_video_streams
from keras_sod.inference.video.tracks import TrackCopier
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.image_io import read_image
from keras_sod.utils.image_writing import SOFTWARE

_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709


class _Codec(NamedTuple):
    name: str
    pixel_format: str
    options: dict[str, str]


_H264 = _Codec("libx264", "yuv420p", {"preset": "superfast", "crf": "20"})
_VP9 = _Codec(
    "libvpx-vp9", "yuv420p", {"deadline": "realtime", "cpu-used": "7", "crf": "24", "b": "0"}
)
_OPAQUE_CODECS = {"mp4": _H264, "mov": _H264, "webm": _VP9}
_TRANSPARENT_CODECS = {
    # A fixed quantizer (6, in FFmpeg's units of 118) skips the quantizer search: 6x faster.
    "mov": _Codec("prores_ks", "yuva444p10le", {"profile": "4444", "global_quality": "708"}),
    "webm": _VP9._replace(pixel_format="yuva420p"),
}


class VideoWriter:
    """A context manager that writes one video file. The first frame sets the dimensions."""

    def __init__(
        self,
        path: Path,
        source: InputContainer,
        format: str,
        fingerprint: str,
        is_transparent: bool,
    ) -> None:
        self._container: OutputContainer = av.open(str(path.absolute()), "w", format=format)
        self._container.metadata["comment"] = f"{SOFTWARE} {fingerprint}"
        self._source_stream = list_video_streams(source)[0]
        self._codec = (_TRANSPARENT_CODECS if is_transparent else _OPAQUE_CODECS)[format]
        frame_rate = self._source_stream.guessed_rate or 30
        self._video_stream: Any = self._container.add_stream(
            self._codec.name, frame_rate, self._codec.options
        )
        self._track_copier = TrackCopier(source, self._container, format)
        self._pending_packets: list[av.Packet] | None = []  # buffered until the first frame
        self._last_pts: int | None = None
        self._durations: dict[int, int] = {}

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def convert_image(self, image: Image.Image) -> av.VideoFrame:
        """Convert `image` to a frame in the encoder's pixel format. Thread-safe."""
        pixel_format = self._codec.pixel_format
        if self._codec is _H264 and (image.width % 2 or image.height % 2):
            pixel_format = "yuv444p"  # 4:2:0 in H.264 requires even dimensions
        if image.mode == "RGBA" and self._codec in _OPAQUE_CODECS.values():
            image = read_image(image).composite_over_gray()
        layout = {"L": "gray", "RGB": "rgb24", "RGBA": "rgba"}[image.mode]
        return av.VideoFrame.from_ndarray(np.asarray(image), layout).reformat(
            format=pixel_format,
            dst_colorspace=Colorspace.ITU709,
            src_color_range=ColorRange.JPEG,
            dst_color_range=ColorRange.MPEG,
            threads=1,  # frames are converted in parallel
        )

    def write_frame(self, frame: av.VideoFrame, source_frame: av.VideoFrame) -> None:
        if self._pending_packets is not None:
            self._configure_encoder(frame, source_frame)
        # Some files have missing or duplicate timestamps.
        minimum_pts = source_frame.pts or 0 if self._last_pts is None else self._last_pts + 1
        frame.pts = self._last_pts = max(source_frame.pts or minimum_pts, minimum_pts)
        frame.time_base = self._source_stream.time_base
        self._durations[frame.pts] = source_frame.duration
        self._mux_video(self._video_stream.encode(frame))
        pending_packets, self._pending_packets = self._pending_packets or [], None
        for packet in pending_packets:
            self.write_other_packet(packet)

    def write_other_packet(self, packet: av.Packet) -> None:
        if self._pending_packets is not None:
            self._pending_packets.append(packet)
        else:
            self._track_copier.write_packet(packet)

    def flush_encoders(self) -> bool:
        """Write the packets buffered in the encoders. Return whether any frame was written."""
        if self._last_pts is None:
            return False
        self._mux_video(self._video_stream.encode())
        self._track_copier.flush_encoders()
        return True

    def _mux_video(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            # Without an explicit duration, the last frame has none.
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)

    def _configure_encoder(self, frame: av.VideoFrame, source_frame: av.VideoFrame) -> None:
        codec = self._video_stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
        self._video_stream.time_base = codec.time_base = self._source_stream.time_base
        codec.colorspace, codec.color_range = _BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = (
            source_frame.color_primaries,
            source_frame.color_trc,
        )
        codec.thread_type, codec.thread_count = "AUTO", get_cpu_count()
        if pixel_aspect := self._source_stream.sample_aspect_ratio:
            codec.sample_aspect_ratio = (
                1 / pixel_aspect if read_orientation(source_frame)[0] else pixel_aspect
            )
