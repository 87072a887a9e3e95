"""The library in a host process: threads, forks, CPU quotas and the working directory."""

import subprocess
import sys

import numpy as np
import pytest
from support import run_python, save_image

import keras_sod
from keras_sod import InputError, pretrained


def test_library_does_not_redirect_file_descriptors(trained, tmp_path):
    script = """
import os, sys, keras_sod
from concurrent.futures import ThreadPoolExecutor
calls, original_dup2 = [], os.dup2
os.dup2 = lambda *arguments: (calls.append(arguments), original_dup2(*arguments))
list(ThreadPoolExecutor(8).map(keras_sod.Predictor, ["fast"] * 16))
keras_sod.export(sys.argv[1], "onnx", "a.onnx")
print("redirections:", calls)
"""
    assert "redirections: []" in run_python("-c", script, trained.folder, cwd=tmp_path).stdout


@pytest.mark.parametrize("model_format", ["tflite", "onnx", "keras"])
def test_predictor_in_forked_child_succeeds_or_raises_without_deadlock(
    trained, onnx_model, model_format
):
    script = """
import faulthandler, os, sys, time, numpy as np, keras_sod
image = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8)
predictor = keras_sod.Predictor(sys.argv[1])
expected = predictor.mask(image)
time.sleep(0.5)  # let the worker threads become idle
if os.fork() == 0:
    faulthandler.dump_traceback_later(60, exit=True)
    for is_new in (True, False) if sys.argv[2] == "replace" else (False,):
        try:
            predictor = keras_sod.Predictor(sys.argv[1]) if is_new else predictor
            print(np.array_equal(predictor.mask(image), expected))
        except keras_sod.InputError as error:
            print("'spawn'" in str(error) and "refused")
    sys.exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    model = {"tflite": "fast", "onnx": onnx_model, "keras": trained.folder}[model_format]
    expected = "refused" if model_format == "keras" else "True"
    assert run_python("-c", script, model, "replace").stdout.split() == [expected] * 2
    assert run_python("-c", script, model, "inherit").stdout.split() == [expected]


@pytest.mark.parametrize("name", ["fast", "fast/2024/a.png", "fast/1/notes.txt"])
def test_non_model_path_does_not_shadow_bundled_model_name(scene, tmp_path, monkeypatch, name):
    expected = keras_sod.Predictor("fast").mask(scene[0])
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / name, scene[0], format="PNG")
    assert (keras_sod.Predictor("fast").mask(scene[0]) == expected).all()


def test_non_image_file_does_not_shadow_color_name(predictor, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "red").write_text("notes")
    assert predictor.replace(scene[0], "red") == predictor.replace(scene[0], (255, 0, 0))


@pytest.mark.parametrize(
    "arguments",
    [
        "evaluate --model=fast --data={data} --data={data}/.",
        "evaluate --data={data} --model=fast --model accurate",
        "predict {data} --model=fast --refine --norefine",
    ],
)
def test_repeated_flag_prints_single_line_error(shapes, cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    status, output_text = cli(*arguments.format(data=shapes).split())
    assert (status, output_text.count("\n")) == (1, 1)
    assert "more than once" in output_text


@pytest.mark.parametrize("corruption", ["empty", "half", "zeroed start", "zeroed buffers"])
def test_corrupt_tflite_file_raises_input_error(scene, tmp_path, corruption):
    content = (pretrained.DIRECTORY / "fast.tflite").read_bytes()
    path = tmp_path / "a.tflite"
    path.write_bytes(
        {
            "empty": b"",
            "half": content[: len(content) // 2],
            "zeroed start": content[:8] + bytes(4000) + content[4008:],
            # This file loads, and fails only at inference.
            "zeroed buffers": content[:8348] + bytes(20_000) + content[28_348:],
        }[corruption]
    )
    with pytest.raises(InputError, match=r"a\.tflite: it is damaged"):
        keras_sod.Predictor(path).mask(scene[0])


def test_non_finite_model_output_raises_input_error(trained, scene, tmp_path):
    model = keras_sod.load_model(trained)
    model.weights[-1].assign(model.weights[-1] * np.nan)
    model.save(tmp_path / "a.keras")
    with pytest.raises(InputError, match=r"a\.keras.*not finite"):
        keras_sod.Predictor(tmp_path / "a.keras").mask(scene[0])


def test_out_of_memory_prints_single_line_error(cli, shapes, monkeypatch):
    def allocate_oversized_array(*_, **__):
        np.empty(2**55)

    monkeypatch.setattr("keras_sod.cli.evaluate.evaluate", allocate_oversized_array)
    status, output_text = cli("evaluate", f"--data={shapes}", "--model=fast")
    assert (status, output_text) == (1, "Error: Cannot evaluate: there is not enough memory.\n")


@pytest.mark.parametrize(
    ("cgroup_entry", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "200000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_thread_count_matches_cgroup_cpu_quota(tmp_path, cgroup_entry, files, expected):
    for name, text in {"listing": cgroup_entry, "cpu/cpu.cfs_period_us": "100000", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    script = """
import os, pathlib, sys
os.sched_getaffinity = lambda _: range(64)
read_text, root = pathlib.Path.read_text, sys.argv[1]
def read_from_root(path, **options):
    name = str(path).replace("/sys/fs/cgroup", root).replace("/proc/self/cgroup", f"{root}/listing")
    return read_text(pathlib.Path(name), **options)
pathlib.Path.read_text = read_from_root
from keras_sod.utils import parallel
parallel.ThreadPoolExecutor = sys.exit
parallel.map_images(print, [], "")
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert (result.returncode, result.stderr) == (expected, b"")
