"""Latency of each `predict` mode in Python and in the CLI, and scaling with the input size."""

from functools import partial

import keras_sod
from benchmarks.inputs import (
    FRAME_COUNTS,
    LARGE_IMAGE,
    MEGAPIXELS,
    SMALL_COUNT,
    SMALL_IMAGE,
    write_resized_images,
    write_videos,
)
from benchmarks.timing import (
    build_predict_command,
    measure_latencies_ms,
    print_header,
    print_row,
    time_command,
)
from keras_sod.inference.effects import MODES


def run_benchmark(_):
    benchmark_modes()
    benchmark_input_scaling()


def benchmark_modes():
    predictor = keras_sod.Predictor()
    print_header(
        "Mode, in ms", "Python, small", "Python, 12 MP", "Command, small", "Command, 12 MP"
    )
    for mode in MODES:
        calls = [partial(getattr(predictor, mode), image) for image in (SMALL_IMAGE, LARGE_IMAGE)]
        latencies_ms = measure_latencies_ms(calls, repeat=3)
        for image in (SMALL_IMAGE, LARGE_IMAGE):
            command = build_predict_command(image, f"--mode={mode}")
            latencies_ms.append(1000 * time_command(command).seconds)
        print_row(f"`{mode}`", *map(round, latencies_ms))


def benchmark_input_scaling():
    write_resized_images()
    write_videos()
    cases = {f"A cutout at {x} megapixels": [f"{x}.jpg"] for x in MEGAPIXELS}
    for count, directory in ((SMALL_COUNT, "small"), ("1,004", "every5/images")):
        cases[f"Cutouts of {count} small images, with `fast`"] = [directory, "--model=fast"]
    print_header("Command", "Time", "Peak memory")
    for label, flags in cases.items():
        seconds, peak_megabytes, _ = time_command(build_predict_command(*flags))
        print_row(label, f"{seconds:.1f} s", f"{peak_megabytes:.0f} MB")
    for mode, count in [*(("blur", x) for x in FRAME_COUNTS), ("cutout", min(FRAME_COUNTS))]:
        command = build_predict_command(f"{count}.mp4", f"--mode={mode}", "--model=fast")
        seconds, peak_megabytes, _ = time_command(command)
        label = f"`{mode}` of {count} frames of 720p, with `fast`"
        print_row(label, f"{count / seconds:.0f} frames/s", f"{peak_megabytes:.0f} MB")
