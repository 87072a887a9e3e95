"""The first example of docs/keras.md, on the papers' architectures, on one device and on two."""

import shutil

import pytest
from support import read_code_blocks, run_python
from test_distributed import TWO_DEVICES

EXAMPLE = read_code_blocks("docs/keras.md", "python not-run")[0]
SHALLOW_OPTIONS = {"pfaunet": "backbone='resnet18', depth=1", "prnet": "levels=(5,)"}
CHECKS = """
import numpy as np
history = model.history.history
assert history["loss"][-1] < history["loss"][0], history
assert 0 < history["mae"][-1] < history["mae"][0], history
path = "my_set/images/000.png"
actual, expected = (keras_sod.Predictor(x).mask(path) for x in ("model.tflite", model))
assert abs(actual.astype(int) - expected).max() <= 1
"""


@pytest.mark.parametrize("is_reduced", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("name", ["pfaunet", "prnet"])
def test_example_trains_and_exports(name, is_mirrored, is_reduced, shapes, tmp_path):
    shutil.copytree(
        shapes, tmp_path / "my_set", ignore=shutil.ignore_patterns("0[1-9]?.png", "009.png")
    )
    script = EXAMPLE.replace('"pfaunet"', f'"{name}"')
    if is_reduced:  # the time is that of tracing, which each replica repeats
        options = f"size=32, width=8, {SHALLOW_OPTIONS[name] * is_mirrored}"
        script = script.replace(f'"{name}"', f'"{name}", {options}')
        script = script.replace("size=256", "size=32").replace("epochs=10", "epochs=3")
    if is_mirrored:
        scope = 'with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():'
        script = script.replace("\nmodel = ", f"\n{scope}\n model = ").replace(
            "\nmodel.compile", "\n model.compile"
        )
        script = TWO_DEVICES + script + "assert model.distribute_strategy.num_replicas_in_sync == 2"
    run_python("-c", script + CHECKS, cwd=tmp_path, timeout=3600)
