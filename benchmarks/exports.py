"""The size, speed and accuracy of a model in each format and precision."""

import time
from functools import partial
from pathlib import Path

import keras_sod
from benchmarks.inputs import LARGE_IMAGE, SMALL_IMAGE, load_small_array
from benchmarks.timing import (
    build_predict_command,
    measure_latencies_ms,
    print_header,
    print_row,
    time_command,
)
from keras_sod.exporters.formats import FORMATS
from keras_sod.models.paths import locate_model

COLUMN_TITLES = [
    "MB",
    "Export, s",
    "Difference",
    "Small, ms",
    "12 MP, ms",
    "Command, s",
    "S",
    "MAE",
]


def run_benchmark(setup):
    for model in setup.export:
        print_header(f"`{model}`", *COLUMN_TITLES)
        path = locate_model(model)
        print_row("Keras", f"{path.stat().st_size / 1e6:.1f}", "", "", *measure_model(path))
        for name, format in FORMATS.items():
            for precision in format.precisions:
                output = Path(model, f"{precision}{''.join(format.suffixes[:1])}")
                export = partial(keras_sod.export, path, name, output, precision=precision)
                print_row(f"{name} {precision}", *measure_export(export, setup.duts))


def measure_export(export, duts):
    start = time.perf_counter()
    try:
        result = export(data=duts / "DUTS-TR")
    except keras_sod.InputError as error:
        return [error]
    cells = (
        f"{result.megabytes:.1f}",
        round(time.perf_counter() - start),
        f"{result.difference:.1e}",
    )
    return [*cells, *(measure_model(result.path) if result.latency_ms else [])]


def measure_model(model):
    mask = keras_sod.Predictor(model).mask
    [small_ms] = measure_latencies_ms([partial(mask, load_small_array())])
    [large_ms] = measure_latencies_ms([partial(mask, LARGE_IMAGE)], repeat=3)
    seconds = time_command(build_predict_command(SMALL_IMAGE, f"--model={model}")).seconds
    scores = keras_sod.evaluate("every20", model)
    accuracy = (f"{scores[name]:.4f}" for name in ("s_measure", "mae"))
    return [f"{small_ms:.1f}", round(large_ms), f"{seconds:.1f}", *accuracy]
