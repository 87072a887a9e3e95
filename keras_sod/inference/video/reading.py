"""Demuxing and decoding of video files."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from keras_sod.errors import InputError, warn
from keras_sod.inference.video.display import filter_frames
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.image_writing import SOFTWARE
from keras_sod.utils.parallel import track_progress

_CONTAINERS = ("asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf", "ogg")
# FFmpeg selects a demuxer by content, and its playlist demuxers would open other files and URLs.
_WHITELIST_OPTIONS = {"format_whitelist": ",".join(_CONTAINERS), "protocol_whitelist": "file"}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # the native decoders drop WebM alpha
_DURATION_TOLERANCE = 0.1  # in seconds, added to the longest packet duration


def list_suffixes() -> set[str]:
    formats = (av.ContainerFormat(name, mode) for name in _CONTAINERS for mode in ("r", "w"))
    return {suffix for container in formats for suffix in container.extensions}


@contextmanager
def open_video(path: Path) -> Iterator[InputContainer]:
    try:
        with av.open(str(path.absolute()), container_options=_WHITELIST_OPTIONS) as container:
            if not list_video_streams(container):
                raise InputError(f"Cannot read {path}: it has no video track.")
            yield container
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, or not an image or a video in a supported "
            f"format ({error.strerror})."
        ) from error


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams, excluding cover art."""
    return [x for x in container.streams.video if Disposition.attached_pic not in x.disposition]


def read_frames(
    container: InputContainer, path: Path, on_other_packet: Callable[[av.Packet], None]
) -> Iterable[av.VideoFrame]:
    """Return the frames of the first video stream, deinterlaced and in standard dynamic range."""
    stream = list_video_streams(container)[0]
    decoder = stream.codec_context
    if _has_webm_alpha(stream):
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")  # type: ignore[assignment]
        for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(decoder, name, getattr(stream.codec_context, name))
    decoder.thread_count = get_cpu_count()

    def decode_frames() -> Iterator[av.VideoFrame]:
        # AVI stores no PTS, and FFmpeg's estimates are out of order around B-frames.
        decode_timestamps: deque[int | None] = deque()
        for packet in _demux_packets(container, path):
            if packet.stream is not stream:
                on_other_packet(packet)
                continue
            if container.format.name == "avi":
                decode_timestamps.append(packet.dts)
            for frame in decoder.decode(packet):
                frame.pts = decode_timestamps.popleft() if decode_timestamps else frame.pts
                frame.time_base = stream.time_base
                yield frame

    return track_progress(filter_frames(decode_frames()), path.name, stream.frames or None)


def _demux_packets(container: InputContainer, path: Path) -> Iterator[av.Packet]:
    """Yield all packets. Warn if they end before the duration stated in the header."""
    end_time = longest_duration = 0.0
    packet: Any
    for packet in container.demux():
        if packet.is_corrupt:
            raise InputError(f"Cannot read {path}: it is damaged or truncated.")
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            duration = float((packet.duration or 0) * packet.stream.time_base)
            end_time = max(end_time, float(timestamp * packet.stream.time_base) + duration)
            if packet.stream.type == "video":
                longest_duration = max(longest_duration, duration)
        yield packet
    stated_duration = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg scales its duration to the size of the file
        stream = list_video_streams(container)[0]
        stated_duration = float(stream.frames * stream.time_base)
    if end_time and end_time < stated_duration - longest_duration - _DURATION_TOLERANCE:
        warn(
            f"{path} is truncated: it ends at {end_time:.2f} of {stated_duration:.2f} seconds. "
            "The result contains the frames up to that time."
        )


def read_tags(owner: InputContainer | Stream) -> dict[str, str]:
    """Return the metadata with lowercase keys, since Matroska stores them in uppercase."""
    return {name.lower(): value for name, value in owner.metadata.items()}


def read_fingerprint(path: Path) -> str | None:
    try:
        with open_video(path) as container:
            tags = read_tags(container)
    except InputError:
        return None
    software, _, fingerprint = tags.get("comment", "").partition(" ")
    return fingerprint if software == SOFTWARE else None


def is_transparent(path: Path) -> bool:
    """Whether the video has alpha. False for an unreadable file, which fails when rendered."""
    try:
        with open_video(path) as container:
            return has_alpha(container)
    except InputError:
        return False


def has_alpha(container: InputContainer) -> bool:
    stream = list_video_streams(container)[0]
    pixel_format = stream.codec_context.format if stream.codec_context else None
    return _has_webm_alpha(stream) or bool(
        pixel_format and any(x.is_alpha for x in pixel_format.components)
    )


def _has_webm_alpha(stream: av.VideoStream) -> bool:
    has_alpha_tag = read_tags(stream).get("alpha_mode") == "1"
    return has_alpha_tag and stream.codec_context.name in _ALPHA_DECODERS
