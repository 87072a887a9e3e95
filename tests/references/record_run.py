"""Records a paused run, as the installed release stores it, for later releases to resume.

python tests/references/record_run.py [JSON overrides of the arguments]

The data and the initial model are those of the first archive. The encoder is frozen and its weights
repeat, so that an archive is small.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import keras_sod

DIRECTORY = Path(__file__).absolute().parent
ARGUMENTS = {"data": "set", "init": "start.keras", "output": "run", "precision": "float32"}
ARGUMENTS |= {"steps": 3, "batch_size": 5, "encoder_rate": 0.0, "ema": 0.5, "learning_rate": 0.01}


def predict_logits(model):
    images = np.random.RandomState(0).uniform(0, 255, (1, 64, 64, 3))
    return np.asarray(keras_sod.load_model(model)(images))


def record_run(archive, overrides):
    shutil.unpack_archive(DIRECTORY / "run-0.1.0.tar.xz", filter="data")
    shutil.rmtree("run")
    arguments = ARGUMENTS | overrides
    Path("arguments.json").write_text(json.dumps(arguments))
    with mock.patch("keras_sod.training.loop._VALIDATION_STEPS", (1, 1)):
        keras_sod.train(pause_after=0, **arguments)
    shutil.copytree("run", "resumed")
    keras_sod.train(**arguments | {"output": "resumed"})
    np.savez("answers.npz", paused=predict_logits("run"), resumed=predict_logits("resumed"))
    shutil.move("resumed/history.csv", "resumed.csv")
    shutil.rmtree("resumed")
    shutil.rmtree("run/logs")  # their names hold the host name
    shutil.make_archive(str(archive), "xztar")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        record_run(
            DIRECTORY / f"run-{keras_sod.__version__}", json.loads("".join(sys.argv[1:]) or "{}")
        )
