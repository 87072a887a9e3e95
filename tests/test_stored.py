"""Files of earlier releases load completely, and loading runs no code from a file."""

import csv
import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from references.record_run import ARGUMENTS, predict_logits
from safetensors.numpy import load_file
from support import ROOT

import keras_sod
from keras_sod import InputError
from keras_sod.training.checkpoint import load_checkpoint, save_checkpoint


@pytest.fixture(params=["0.1.0", "0.3.0", "0.4.0"])
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(
        ROOT / f"tests/references/run-{request.param}.tar.xz", tmp_path, filter="data"
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path


def rewrite_config(source, target, change):
    """A copy of a model whose configuration has passed through `change`."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            is_config = name == "config.json"
            content = old.read(name)
            new.writestr(name, json.dumps(change(json.loads(content))) if is_config else content)
    return target


def test_stored_run_opens_and_resumes(stored):
    answers, arguments_path = np.load("answers.npz"), Path("arguments.json")
    assert answers["paused"].std() > 0.002
    np.testing.assert_allclose(predict_logits("run"), answers["paused"], atol=1e-4)
    tensors, restored = load_file("run/checkpoint.safetensors"), Path("restored.safetensors")

    def load_and_save(path, trainer):
        state = load_checkpoint(path, trainer)
        save_checkpoint(restored, trainer, state)
        return state

    arguments = json.loads(arguments_path.read_text()) if arguments_path.exists() else ARGUMENTS
    with mock.patch("keras_sod.training.loop.load_checkpoint", load_and_save):
        run = keras_sod.train(**arguments)
    assert run.is_finished
    restored_tensors = load_file(restored)
    for group in ("weights", "averages", "optimizer"):
        keys = [key for key in restored_tensors if key.startswith(group)]
        assert keys
        np.testing.assert_equal(*([x[key] for key in keys] for x in (restored_tensors, tensors)))
    with open("resumed.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in run.history] == [int(row["step"]) for row in rows]
    if arguments_path.exists():  # the run of 0.1.0 drew its augmentation from another generator
        for actual, expected in zip(run.history, rows, strict=True):
            for name in ("loss", "val_mae"):
                assert actual[name] == pytest.approx(float(expected[name]), rel=2e-3)
        np.testing.assert_allclose(
            predict_logits("run"), answers["resumed"], atol=0.05 * answers["resumed"].std()
        )


@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
def test_loading_calls_no_function_that_a_file_names(stored, monkeypatch):
    calls = []
    monkeypatch.setattr(keras.utils, "get_file", lambda *a, **k: calls.append(a))
    named = {"module": "keras.utils", "class_name": "get_file", "config": {"origin": "a"}}
    extras = named | {"build_config": named, "compile_config": {"optimizer": named}}
    path = rewrite_config(
        "run/model.keras", stored / "a.keras", lambda x: x | extras | {"config": x["config"]}
    )
    np.testing.assert_array_equal(predict_logits(path), predict_logits("run"))
    assert not calls


@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
def test_unsupported_files_are_refused(stored):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save("a.keras")
    (stored / "b.keras").write_text("no zip")
    rewrite_config("run/model.keras", "c.keras", lambda x: x | {"config": {"format_version": 99}})
    for name, cause in zip("abcd", ["Lambda", "damaged", "newer", "not exist"], strict=True):
        with pytest.raises(InputError, match=rf"{name}\.keras.*{cause}"):
            keras_sod.load_model(f"{name}.keras")
