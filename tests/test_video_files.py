"""Camera video features: display matrices, color tags, HDR, interlacing and extra tracks."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorTrc
from support import compute_mean_difference
from test_video import read_frames

import keras_sod

FRAME_COUNT = 5


def write_static_video(path, frame, configure=None, codec="libx264", count=FRAME_COUNT, **options):
    """Encode `count` copies of `frame`. `configure(container, stream)` may return extra packets."""
    with av.open(str(path), "w", **options) as container:
        stream = container.add_stream(codec, 25, {"crf": "4"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = (
            frame.width,
            frame.height,
            frame.format.name,
        )
        packets = configure(container, stream) if configure else None
        for index in range(count):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux([*stream.encode(), *(packets or [])])
    return path


def make_frame(pixels, pixel_format="yuv420p", **options):
    layout = "rgba" if pixels.shape[2] == 4 else "rgb24"
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
    return frame.reformat(format=pixel_format, **options)


def copy_video(source, **options):
    """Run `predict` as an identity: with this margin, the crop window is the whole frame."""
    output = source.parent / "out"
    return keras_sod.predict(source, "fast", mode="crop", margin=999, output=output, **options)[0]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied_for_all_orientations(scene, tmp_path, degrees, is_mirrored):
    def set_matrix(_, stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    source = write_static_video(tmp_path / "a.mp4", make_frame(scene[0]), set_matrix)
    expected = np.rot90(scene[0], degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert compute_mean_difference(read_frames(copy_video(source))[1][0][..., :3], expected) < 7


@pytest.mark.parametrize(
    ("size", "matrix", "tag"),
    [((720, 1280), "itu709", 2), ((480, 640), "itu601", 2), ((720, 1280), "itu601", 6)],
)
def test_color_matrix_uses_tag_or_defaults_by_frame_size(tmp_path, size, matrix, tag):
    frame = make_frame(np.full((*size, 3), (0, 177, 64), np.uint8), dst_colorspace=matrix)
    frame.colorspace = tag
    source = write_static_video(
        tmp_path / "a.mp4", frame, lambda _, x: setattr(x.codec_context, "colorspace", tag)
    )
    assert abs(read_frames(copy_video(source))[1][0][9, 9, :3] - np.array([0, 177, 64])).max() < 5


@pytest.mark.parametrize(
    ("transfer", "signals"),
    [  # black, 18% gray, diffuse white, and two highlights, from ITU-R BT.2408
        (ColorTrc.SMPTE2084, [0, 0.38, 0.58, 0.64, 0.75]),
        (ColorTrc.ARIB_STD_B67, [0, 0.38, 0.75, 0.83, 1.0]),
    ],
)
def test_hdr_is_tone_mapped_to_bt709(tmp_path, transfer, signals):
    def set_tags(_, stream):
        for target in (frame, stream.codec_context):
            target.colorspace, target.color_range = 9, 1
            target.color_primaries, target.color_trc = ColorPrimaries.BT2020, transfer

    frame = av.VideoFrame(160, 32, "yuv420p10le")
    luma = np.repeat(64 + 876 * np.array(signals), 32).round()
    for plane, values in zip(frame.planes, (luma, 512, 512), strict=True):
        np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] = values
    result = copy_video(write_static_video(tmp_path / "a.mp4", frame, set_tags))
    with av.open(str(result)) as container:
        context = container.streams.video[0].codec_context
        assert (context.color_trc, context.color_primaries) == (
            ColorTrc.BT709,
            ColorPrimaries.BT709,
        )
    black, gray, white, *highlights = read_frames(result)[1][0][16, 16::32, 1].tolist()
    assert black < 3
    assert gray == pytest.approx(110, abs=10)
    assert 215 < white < highlights[0] < highlights[1]


@pytest.mark.parametrize(
    ("name", "format"), [("a.MTS", "mpegts"), ("a.3gp", "mp4"), ("a.flv", "flv"), ("a", "matroska")]
)
def test_video_container_is_detected_by_content(scene, tmp_path, name, format):
    source = write_static_video(tmp_path / name, make_frame(scene[0]), format=format)
    assert len(read_frames(copy_video(source))[1]) == FRAME_COUNT


def test_interlaced_frames_are_deinterlaced(tmp_path):
    with av.open(str(tmp_path / "a.mts"), "w", "mpegts") as container:
        options = {"crf": "4", "x264-params": "tff=1"}
        stream = container.add_stream("libx264", 25, options, width=128, height=64)
        for index in range(FRAME_COUNT):
            pixels = np.zeros((64, 128, 3), np.uint8)
            pixels[::2, : 20 * index + 10] = pixels[1::2, : 20 * index + 20] = 255
            container.mux(stream.encode(make_frame(pixels)))
        container.mux(stream.encode())
    timestamps, frames = read_frames(copy_video(tmp_path / "a.mts"))
    assert np.diff(timestamps).tolist() == [40] * (FRAME_COUNT - 1)
    assert abs(np.diff(frames[2][8:-8, :, 1].astype(int), axis=0)).mean() < 3


@pytest.mark.parametrize("format", ["mp4", "mov", "webm"])
def test_audio_subtitles_chapters_and_track_metadata_are_preserved(scene, tmp_path, format):
    def add_tracks(container, _):
        tracks = [
            container.add_stream(x, 48_000, layout=y) for x, y in (("aac", "mono"), ("ac3", "5.1"))
        ]
        subtitles = container.add_mux_stream("subrip")
        for track, language in zip([*tracks, subtitles], ("eng", "spa", "ita"), strict=True):
            track.metadata["language"] = language
        tracks[1].disposition = Disposition.default
        chapter = {"id": 1, "start": 0, "end": 200, "time_base": Fraction(1, 1000)}
        container.set_chapters([chapter | {"metadata": {"title": "Intro"}}])
        packets = [av.Packet("Perché".encode())]
        packets[0].stream, packets[0].time_base = subtitles, Fraction(1, 1000)
        packets[0].pts, packets[0].dts, packets[0].duration = 40, 40, 120
        for track in tracks:
            silence = np.zeros((track.codec_context.channels, 9600), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", track.codec_context.layout.name)
            samples.sample_rate, samples.pts = 48_000, 0
            packets += [*track.encode(samples), *track.encode()]
        return packets

    source = write_static_video(tmp_path / "a.mkv", make_frame(scene[0]), add_tracks)
    with av.open(str(copy_video(source, format=format))) as result:
        audio = result.streams.audio
        assert [(x.language, x.codec_context.channels) for x in audio] == [("eng", 1), ("spa", 6)]
        assert [Disposition.default in x.disposition for x in audio] == [False, True]
        [subtitles] = result.streams.subtitles
        assert subtitles.language == "ita"
        assert [chapter["metadata"]["title"] for chapter in result.chapters()] == ["Intro"]
        [cue] = (x for x in result.demux(subtitles) if "Perché".encode() in bytes(x))
        timestamps = [float(x * cue.time_base) for x in (cue.pts, cue.duration)]
        assert timestamps == pytest.approx([0.04, 0.12], abs=0.03)


def test_webm_alpha_is_preserved_by_default(scene, tmp_path):
    alpha = np.full(scene[1].shape, 255, np.uint8)
    alpha[32:48] = 0
    frame = make_frame(np.dstack([scene[0], alpha]), "yuva420p")
    source = write_static_video(tmp_path / "a.webm", frame, codec="libvpx-vp9")
    assert compute_mean_difference(read_frames(copy_video(source))[1][0][..., 3], alpha) < 2
    assert read_frames(copy_video(source, format="mp4"))[1][0][36:44].min() > 245  # on white


@pytest.mark.parametrize("name", ["a.mkv", "a.webm", "a.avi", "a.flv"])
def test_truncated_video_is_reported(scene, tmp_path, cli, name):
    def disable_inter_frames(_, stream):
        stream.codec_context.gop_size = 1

    codec = "libvpx-vp9" if name == "a.webm" else "libx264"
    source = write_static_video(
        tmp_path / name, make_frame(scene[0]), disable_inter_frames, codec, 30
    )
    flags = "--model=fast", "--mode=mask", f"--output={tmp_path / 'out'}"
    # The leading space excludes a match in tmp_path, which contains the test name.
    assert " truncated" not in cli("predict", source, *flags)[1]
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert " truncated" in cli("predict", source, *flags)[1]
