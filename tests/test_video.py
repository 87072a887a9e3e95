"""`predict` on videos: modes, timestamps, audio, alpha and temporal filtering."""

from fractions import Fraction

import av
import numpy as np
import pytest
from support import compute_mean_difference

import keras_sod
from keras_sod import InputError
from keras_sod.inference.effects import MODES
from keras_sod.inference.video.temporal_filter import TemporalMaskFilter

TIMESTAMPS_MS = [0, 40, 80, 200, 240, 300, 340, 380]  # variable frame rate


def write_video(path, pixels, rotation=0, audio_codec="aac", codec=("libx264", "yuv420p")):
    """Write a video of constant `pixels`, stored unrotated with a display matrix of `rotation`."""
    stored = np.ascontiguousarray(np.rot90(pixels, -rotation // 90))
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec[0], 25, {"crf": "8"} if codec[0] == "libx264" else {})
        video.codec_context.height, video.codec_context.width = stored.shape[:2]
        video.codec_context.pix_fmt = codec[1]
        video.time_base = video.codec_context.time_base = Fraction(1, 1000)
        video.set_display_rotation(rotation)
        if audio_codec:
            audio = container.add_stream(audio_codec, 44_100, layout="mono")
            tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(17_640) / 44_100, dtype="float32")
            samples = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            samples.sample_rate, samples.pts = 44_100, 0
            container.mux([*audio.encode(samples), *audio.encode()])
        for timestamp in TIMESTAMPS_MS:
            frame = av.VideoFrame.from_ndarray(stored, "rgba" if stored.shape[2] == 4 else "rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def read_frames(path):
    with av.open(str(path)) as container:
        if path.suffix == ".webm":  # FFmpeg's native VP9 decoder drops alpha
            decoder = av.CodecContext.create("libvpx-vp9", "r")
            decoder.colorspace = container.streams.video[0].codec_context.colorspace
            frames = [x for packet in container.demux(video=0) for x in decoder.decode(packet)]
        else:
            frames = list(container.decode(video=0))
        assert not any(frame.rotation for frame in frames)
        timestamps = [round(1000 * x.pts * container.streams.video[0].time_base) for x in frames]
        return timestamps, [frame.to_ndarray(format="rgba") for frame in frames]


def measure_audio_frequency_and_duration(path):
    with av.open(str(path)) as container:
        samples = np.concatenate([x.to_ndarray().ravel() for x in container.decode(audio=0)])
        seconds = len(samples) / container.streams.audio[0].codec_context.rate
    return abs(np.fft.rfft(samples)).argmax() / seconds, seconds


@pytest.mark.parametrize("mode", MODES)
def test_video_mode_preserves_audio_timestamps_and_orientation(
    onnx_model, predictor, scene, tmp_path, mode
):
    source = write_video(tmp_path / "a: 100%.mp4", scene[0], rotation=90)
    [result_path] = keras_sod.predict(source, onnx_model, mode=mode, output=tmp_path / "out")
    assert result_path.suffix == (".webm" if mode == "cutout" else ".mp4")
    timestamps, frames = read_frames(result_path)
    assert np.subtract(timestamps, timestamps[0]).tolist() == TIMESTAMPS_MS
    assert timestamps[0] < 30
    assert measure_audio_frequency_and_duration(result_path) == pytest.approx((440, 0.42), rel=0.1)
    expected = getattr(predictor, mode)(scene[0])
    if mode == "crop":
        assert frames[-1].shape[1::-1] == pytest.approx(expected.size, abs=3)
    elif mode in ("mask", "cutout"):
        assert (
            compute_mean_difference(
                frames[-1][..., 3 * (mode == "cutout")], predictor.mask(scene[0])
            )
            < 4
        )
    else:
        assert compute_mean_difference(frames[-1], expected.convert("RGBA")) < 7


@pytest.mark.parametrize("rotation", [0, 180, -90])
def test_video_preserves_colors_and_odd_dimensions(onnx_model, tmp_path, rotation):
    pixels = np.zeros((65, 91, 3), np.uint8)
    pixels[:30], pixels[30:, :40] = (200, 40, 30), (20, 180, 60)
    source = write_video(tmp_path / "a.mov", pixels, rotation, "pcm_s16le", ("libx264", "yuv444p"))
    [result_path] = keras_sod.predict(
        source, onnx_model, mode="blur", strength=0.1, output=tmp_path
    )
    frame = read_frames(result_path)[1][0][..., :3]
    assert frame.shape == pixels.shape
    assert compute_mean_difference(frame[5:25, 5:-5], pixels[5:25, 5:-5]) < 3
    assert compute_mean_difference(frame[35:60, 5:35], pixels[35:60, 5:35]) < 3
    assert measure_audio_frequency_and_duration(result_path)[0] == pytest.approx(440, abs=5)


def test_avi_with_b_frames_has_uniform_timestamps(scene, tmp_path):
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        video = container.add_stream("libx264", 25, width=96, height=80)
        for _ in range(8):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene[0])))
        container.mux(video.encode())
    [result_path] = keras_sod.predict(tmp_path / "a.avi", "fast", mode="mask", output=tmp_path)
    assert read_frames(result_path)[0] == list(range(0, 320, 40))


def test_prores_alpha_is_decoded_and_encoded(onnx_model, scene, tmp_path):
    alpha = np.full(scene[1].shape, 255, np.uint8)
    alpha[32:48] = 0
    pixels, codec = np.dstack([scene[0], alpha]), ("prores_ks", "yuva444p10le")
    source = write_video(tmp_path / "a.mov", pixels, audio_codec=None, codec=codec)
    [result_path] = keras_sod.predict(source, onnx_model, mode="blur", output=tmp_path / "b.mov")
    assert compute_mean_difference(read_frames(result_path)[1][0][..., 3], alpha) < 1


def test_invalid_videos_are_reported_and_existing_files_preserved(onnx_model, scene, tmp_path, cli):
    valid = write_video(tmp_path / "good.mp4", scene[0])
    (empty := tmp_path / "empty.mp4").touch()
    (truncated := tmp_path / "cut.mp4").write_bytes(valid.read_bytes()[:2000])
    (playlist := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    flags = f"--model={onnx_model}", "--mode=mask", f"--output={tmp_path / 'out'}"
    status, output_text = cli("predict", empty, truncated, playlist, valid, *flags)
    assert status == 1
    assert all(f"Cannot read {path}" in output_text for path in (empty, truncated, playlist))
    [result_path] = (tmp_path / "out").iterdir()
    initial_mtime = result_path.stat().st_mtime_ns
    assert cli("predict", valid, *flags)[0] == 0
    assert result_path.stat().st_mtime_ns == initial_mtime
    foreign_video = write_video(tmp_path / "other.mp4", scene[0])
    with pytest.raises(InputError, match="not an earlier result"):
        keras_sod.predict(valid, onnx_model, mode="mask", output=foreign_video)


def test_temporal_filter_smooths_static_regions_and_tracks_motion():
    rng, temporal_filter, static_means = np.random.default_rng(0), TemporalMaskFilter(), []
    for step in range(30):
        ground_truth = np.zeros((48, 160), "float32")
        ground_truth[24:, 4 * step : 4 * step + 20] = 1
        pixels = np.uint8(60 + 100 * ground_truth[..., None] + rng.normal(0, 2, (48, 160, 3)))
        flicker = np.float32(0.2 * (step % 2))
        mask = temporal_filter(
            pixels, ground_truth + flicker * (np.arange(48) < 12)[:, None].astype("float32")
        )
        assert abs(mask - ground_truth)[24:].max() < 0.01
        static_means.append(mask[:12].mean())
    assert abs(np.diff(static_means[10:])).max() < 0.2 / 4
