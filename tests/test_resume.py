import json
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from support import TINY, format_flags

import keras_sod
from keras_sod import InputError
from keras_sod.training import checkpoint
from keras_sod.training.run_directory import RunDirectory

SETTINGS = TINY | {"model": "fpn", "steps": 120, "batch_size": 3, "ema": 0.9}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*.*")}


def read_checkpoint_state(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["position"])


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.001)


@pytest.fixture(scope="module")
def paused(shapes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paused")
    run = keras_sod.train(data=shapes, output=directory, pause_after=0, **SETTINGS)
    assert not (run.is_finished or run.was_interrupted)
    return directory


def test_resume_after_sigkill_matches_uninterrupted_run(shapes, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)  # threads must not change a bit

    def start_run(name, *flags):
        command = [sys.executable, "-m", "keras_sod", "train", f"--data={shapes}", *flags]
        command += [f"--output={tmp_path / name}", *format_flags(SETTINGS)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def get_checkpoint_time():
        return killed.checkpoint.exists() and killed.checkpoint.stat().st_mtime_ns

    uninterrupted, killed = (
        RunDirectory(tmp_path / "uninterrupted"),
        RunDirectory(tmp_path / "killed"),
    )
    rng = random.Random(0)
    for number, during_save in [
        (signal.SIGKILL, True),
        (signal.SIGKILL, False),
        (signal.SIGTERM, False),
    ]:
        before = get_checkpoint_time()
        with start_run("killed", "--checkpoint_minutes=0") as process:
            wait_until(lambda before=before: get_checkpoint_time() != before, process)
            time.sleep(rng.uniform(0, 0.5))
            if during_save:
                wait_until(lambda: any(killed.path.glob(".partial-*")), process)
            process.send_signal(number)
            if number == signal.SIGTERM:
                assert "Run the same command" in process.stdout.read()
            assert process.wait() == (130 if number == signal.SIGTERM else -number)
    with start_run("killed") as resumed, start_run("uninterrupted") as other:
        assert "Resuming at step" in resumed.stdout.read()
        assert resumed.wait() == other.wait() == 0
    np.testing.assert_equal(load_file(killed.checkpoint), load_file(uninterrupted.checkpoint))
    np.testing.assert_equal(
        *(keras_sod.load_model(x.path).get_weights() for x in (killed, uninterrupted))
    )
    assert not list(killed.path.glob(".partial-*"))


def test_moved_run_resumes_in_another_precision_with_its_stored_defaults(paused, shapes, tmp_path):
    output, data = (shutil.copytree(x, tmp_path / x.name) for x in (paused, shapes))
    directory = RunDirectory(output)
    stored = json.loads(directory.recipe.read_text())
    stored["recipe"]["learning_rate"] = 0.00123  # as another release's default may be
    directory.recipe.write_text(json.dumps(stored))
    keras_sod.train(data=data, output=output, pause_after=0, precision="bfloat16", **SETTINGS)
    assert read_checkpoint_state(directory.checkpoint)["step"] == 2
    assert json.loads(directory.recipe.read_text()) == stored


def test_different_run_or_second_process_is_refused(paused, shapes, tmp_path):
    before = read_files(paused)
    with pytest.raises(InputError, match="seed was 0, is now 1"):
        keras_sod.train(data=shapes, output=paused, seed=1, **SETTINGS)
    without_ema = {name: value for name, value in SETTINGS.items() if name != "ema"}
    with pytest.raises(InputError, match=r"ema was 0\.9, is now 0\.0"):
        keras_sod.train(data=shapes, output=paused, **without_ema)
    with pytest.raises(InputError, match="training_images was 36, is now 40"):
        keras_sod.train(data=shapes, val_data=shapes, output=paused, **SETTINGS)
    with RunDirectory(paused).hold_lock(), pytest.raises(InputError, match="Another process"):
        keras_sod.train(data=shapes, output=paused, **SETTINGS)
    assert read_files(paused) == before
    for name in ("model.keras", "history.csv"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text("a user's own")
        with pytest.raises(InputError, match=f"already holds {name}"):
            keras_sod.train(data=shapes, output=tmp_path / name, **SETTINGS)


def test_checkpoint_has_default_permissions(paused):
    directory = RunDirectory(paused)
    assert directory.checkpoint.stat().st_mode == directory.recipe.stat().st_mode


def test_full_disk_keeps_the_last_checkpoint(paused, shapes, monkeypatch):
    def raise_disk_full(tensors, path, metadata):
        path.write_text("half")
        raise SafetensorError("No space left on device")

    before = read_files(paused)
    monkeypatch.setattr(checkpoint, "save_file", raise_disk_full)
    with pytest.raises(InputError, match=r"checkpoint\.safetensors: No space left"):
        keras_sod.train(data=shapes, output=paused, pause_after=0, **SETTINGS)
    assert read_files(paused) == before


def test_files_of_a_newer_version_are_refused(paused, shapes, tmp_path, monkeypatch):
    (tmp_path / "recipe.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer keras_sod"):
        keras_sod.train(data=shapes, output=tmp_path, **SETTINGS)
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer keras_sod"):
        keras_sod.train(data=shapes, output=paused, **SETTINGS)


def test_finished_run_is_never_overwritten(shapes, tmp_path):
    settings = SETTINGS | {"data": shapes, "output": tmp_path, "steps": 1}
    keras_sod.train(**settings)
    before = read_files(tmp_path)
    assert keras_sod.train(**settings).is_finished
    assert read_files(tmp_path) == before
    RunDirectory(tmp_path).checkpoint.unlink()
    with pytest.raises(InputError, match="holds a finished model"):
        keras_sod.train(**settings)


def test_field_missing_from_a_stored_recipe_has_its_default(paused, shapes, tmp_path):
    """test_stored.py resumes such a directory."""
    directory = RunDirectory(shutil.copytree(paused, tmp_path / "run"))
    stored = json.loads(directory.recipe.read_text())
    del stored["recipe"]["frozen_layers"]
    directory.recipe.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"\(frozen_layers was 0, is now 3\)"):
        keras_sod.train(data=shapes, output=directory.path, frozen_layers=3, **SETTINGS)


def test_early_stopping_counts_validations_before_a_resume(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_sod.training.loop._VALIDATION_STEPS", (1, 1))
    scores = iter([0.9, 0.5, 0.6, 0.55, 0.4])  # step 0 does not compete

    def validate_model(self, dataset):
        if (score := next(scores)) == 0.6:
            signal.raise_signal(signal.SIGINT)
        return {"val_iou": score, "val_mae": 0.1}, np.zeros((1, 8, 8, 5), np.uint8)

    monkeypatch.setattr("keras_sod.training.trainer.Trainer.validate_model", validate_model)
    settings = SETTINGS | {"data": shapes, "output": tmp_path, "patience": 2}
    assert keras_sod.train(**settings).was_interrupted
    run = keras_sod.train(**settings)
    assert run.is_finished
    assert (run.best["step"], run.history[-1]["step"]) == (2, 4)
