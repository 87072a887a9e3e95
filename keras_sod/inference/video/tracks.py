"""Copying and transcoding of a video's audio and subtitle tracks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from keras_sod.errors import format_list, warn
from keras_sod.inference.video.reading import list_video_streams, read_tags

# The codecs that are copied, by container and track type. Others are transcoded to the first.
_MP4_CODECS = {"audio": ("aac", "mp3"), "subtitle": ("mov_text",)}
_CODECS = {
    "mp4": _MP4_CODECS,
    "mov": _MP4_CODECS,
    "webm": {"audio": ("opus", "vorbis"), "subtitle": ("webvtt",)},
}
_ENCODERS = {"opus": "libopus"}
# The layouts that both AAC and Opus support, indexed by channel count - 1.
_CHANNEL_LAYOUTS = ("mono", "stereo", "5.1", "5.1", "5.1", "5.1", "7.1", "7.1")
_COPIED_TAGS = ("language", "title", "name", "handler_name")


class TrackCopier:
    """Adds the tracks of `source` to `output` on construction, and warns of unsupported ones."""

    def __init__(self, source: InputContainer, output: OutputContainer, format: str) -> None:
        self._output = output
        self._tracks: dict[Stream, tuple[Any, bool]] = {}  # (output stream, is_copy)
        dropped: list[Stream] = list(list_video_streams(source)[1:])
        for stream in (*source.streams.audio, *source.streams.subtitles):
            context = stream.codec_context
            if context is None or context.codec.bitmap_sub:
                dropped.append(stream)
            else:
                self._tracks[stream] = self._add_track(stream, _CODECS[format][stream.type])
        if dropped:
            names = format_list([f"{stream.index} ({stream.type})" for stream in dropped])
            warn(f"The result of {Path(source.name)} omits these unsupported tracks: {names}.")
        output.set_chapters(source.chapters())

    def write_packet(self, packet: av.Packet) -> None:
        if packet.stream in self._tracks:
            self._output.mux(list(self._convert_packet(packet)))

    def flush_encoders(self) -> None:
        for track, is_copy in self._tracks.values():
            if track.type == "audio" and not is_copy:
                self._output.mux(track.encode())

    def _add_track(self, source: Any, codecs: tuple[str, ...]) -> tuple[Any, bool]:
        context, encoder = source.codec_context, _ENCODERS.get(codecs[0], codecs[0])
        track: Any
        if is_copy := context.codec.canonical_name in codecs:
            track = self._output.add_stream_from_template(source)
        elif source.type == "audio":
            layout = _CHANNEL_LAYOUTS[min(context.channels, len(_CHANNEL_LAYOUTS)) - 1]
            track = self._output.add_stream(encoder, 48_000, layout=layout)
        else:
            context.open(strict=False)  # creates the style header
            track = self._output.add_stream(encoder)
            track.codec_context.subtitle_header = context.subtitle_header
        tags = read_tags(source)
        track.metadata.update({name: tags[name] for name in _COPIED_TAGS if name in tags})
        track.disposition = source.disposition
        return track, is_copy

    def _convert_packet(self, packet: Any) -> Iterator[av.Packet]:
        track, is_copy = self._tracks[packet.stream]
        if track.type == "audio" and not is_copy:
            for samples in packet.decode():
                yield from track.encode(samples)
        elif packet.dts is None:
            return
        elif is_copy:
            packet.stream = track
            yield packet
        elif (subtitles := packet.stream.codec_context.decode2(packet)) and len(subtitles):
            encoded = track.codec_context.encode_subtitle(subtitles)
            encoded.stream, encoded.time_base = track, packet.time_base
            encoded.pts, encoded.dts, encoded.duration = packet.pts, packet.dts, packet.duration
            yield encoded
