"""A run says what it trained on, where, and whether it learned anything."""

import ctypes
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import TINY, format_flags

import keras_sod
from keras_sod import InputError
from keras_sod.training.loop import TrainingLoop
from keras_sod.training.trainer import Trainer


@pytest.fixture(scope="module")
def finished(trained, shapes, tmp_path_factory):
    """The arguments of a fine-tune that damaged its start, and the run."""
    directory = tmp_path_factory.mktemp("finished")
    arguments = {
        "data": shutil.copytree(shapes, directory / "set"),
        "init": shutil.copy(trained.folder / "model.keras", directory / "start.keras"),
        "output": directory / "run",
        "steps": 4,
        "learning_rate": 0.3,
    }
    return arguments, keras_sod.train(**arguments)


def test_fine_tune_never_saves_a_worse_model_than_its_initial_one(finished, cli):
    arguments, run = finished
    start, saved = (keras_sod.load_model(x).get_weights() for x in (arguments["init"], run))
    np.testing.assert_equal(saved, start)
    assert run.best == run.history[0]
    assert run.history[0]["val_iou"] > run.history[-1]["val_iou"] + 0.1
    assert (run.best["step"], run.has_improved) == (0, False)
    _, printed = cli("train", *format_flags(arguments))
    assert "learned nothing" in printed
    assert "unchanged weights" in printed
    assert "Finished" not in printed


@pytest.mark.parametrize("kind", ["masks", "images"])
@pytest.mark.parametrize("selection", ["*", "039"])
def test_resume_is_refused_after_the_data_changes(finished, tmp_path, kind, selection):
    arguments, _ = finished
    data = shutil.copytree(arguments["data"], tmp_path / "set")
    for path in data.glob(f"{kind}/{selection}.png"):
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    with pytest.raises(InputError, match=r"content of its.*changed.*another `output`.*`init="):
        keras_sod.train(**arguments | {"data": data})


def test_resume_is_refused_after_the_initial_model_changes(finished, tmp_path):
    arguments, _ = finished
    model = keras_sod.load_model(arguments["init"])
    model.weights[0].assign(model.weights[0] * 2)
    model.save(tmp_path / "start.keras")
    with pytest.raises(InputError, match="content of its init"):
        keras_sod.train(**arguments | {"init": tmp_path / "start.keras"})


def test_tracing_does_not_count_toward_minutes(shapes, tmp_path, monkeypatch):
    """The clock advances by one second a step, and by two minutes in tracing."""
    clock, rates = SimpleNamespace(seconds=0.0), []
    run_step, train_replica = Trainer.run_step, Trainer._train_replica

    def run_timed_step(self, batches, learning_rate):
        clock.seconds += 1
        rates.append(learning_rate)
        return run_step(self, batches, learning_rate)

    def trace_slowly(self, *arguments):
        clock.seconds += 120
        return train_replica(self, *arguments)

    monkeypatch.setattr(Trainer, "run_step", run_timed_step)
    monkeypatch.setattr(Trainer, "_train_replica", trace_slowly)
    fake_time = SimpleNamespace(**vars(time) | {"monotonic": lambda: clock.seconds})
    monkeypatch.setattr("keras_sod.training.loop.time", fake_time)
    keras_sod.train("fpn", shapes, output=tmp_path, minutes=0.25, scales=(1, 2), **TINY)
    assert len(rates) == 15 + 2  # one traced step for each scale
    assert min(rates) > 0


def test_run_reports_no_gain_and_names_its_device(shapes, tmp_path, cli):
    settings = TINY | {"model": "fpn", "data": shapes, "output": tmp_path, "learning_rate": 0}
    status, printed = cli("train", "--steps=2", *format_flags(settings))
    assert status == 0
    assert "learned nothing in 2 update(s)" in printed
    assert "Finished" not in printed
    assert "GPU" in printed


def test_loss_scale_is_restored_on_resume(shapes, tmp_path, monkeypatch):
    scales, run_step = [], Trainer.run_step

    def record_scale(self, *arguments):
        scale = self.updaters[0].optimizer.dynamic_scale
        scales.append(scale.numpy())
        loss = run_step(self, *arguments)
        scale.assign(64.0)  # as overflows would leave it
        return loss

    monkeypatch.setattr(Trainer, "run_step", record_scale)
    for _ in range(2):
        settings = TINY | {"precision": "float16", "pause_after": 0, "batch_size": 2}
        keras_sod.train("fpn", shapes, output=tmp_path, steps=9, **settings)
    assert scales == [2**15, 64]


@pytest.mark.parametrize(
    ("visible_devices", "driver_status", "expected"),
    [
        ("-1", 0, "CUDA_VISIBLE_DEVICES=-1"),
        ("0", None, "no NVIDIA driver"),
        ("0", 100, "finds no GPU"),
        ("0", 803, "CUDA error 803"),
        ("0", 0, "install the gpu extra"),
    ],
)
def test_missing_gpu_is_explained(monkeypatch, visible_devices, driver_status, expected):
    from keras_sod.utils.hardware import describe_devices

    def load_driver(name):
        if driver_status is None:
            raise OSError(name)
        return SimpleNamespace(cuInit=lambda flags: driver_status)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setattr(ctypes, "CDLL", load_driver)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    for name in ("get_visible_devices", "list_physical_devices"):
        monkeypatch.setattr(tf.config, name, lambda kind: [])
    description = describe_devices(1)
    assert description.startswith("the CPU")
    assert expected in description


def test_deferred_synchronization_gives_the_same_run(shapes, tmp_path, monkeypatch):
    """On a GPU, the loop enqueues several steps before it reads their losses."""
    monkeypatch.setattr("keras_sod.training.loop._VALIDATION_STEPS", (14, 14))
    settings = TINY | {"data": shapes, "steps": 17, "batch_size": 2}
    expected = keras_sod.train("fpn", output=tmp_path / "immediate", **settings)
    step_counts, run_steps = [], TrainingLoop._run_steps

    def run_steps_as_on_gpu(self, batches, step_count):
        first_step, self.context.has_gpu = self.state.step, True
        run_steps(self, batches, step_count)
        step_counts.append(self.state.step - first_step)

    monkeypatch.setattr(TrainingLoop, "_run_steps", run_steps_as_on_gpu)
    actual = keras_sod.train("fpn", output=tmp_path / "deferred", **settings)
    assert step_counts == [1, 10, 3, 3]
    for actual_row, expected_row in zip(actual.history, expected.history, strict=True):
        assert actual_row | {"minutes": 0} == expected_row | {"minutes": 0}
