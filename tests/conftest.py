import gc
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from support import TINY

import keras_sod
from keras_sod.cli.main import run_cli
from keras_sod.data.demo import draw_scene, write_demo_set

EXAMPLES = 4 if os.environ.get("KERAS_BACKEND") == "jax" else 20  # JAX compiles for each shape
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=EXAMPLES, database=None
)
settings.load_profile("seeded")

IS_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ
if IS_PARALLEL:
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # the other cores have workers of their own
gc.set_threshold(100_000)  # tracing a graph makes millions of objects
LONG_FILES = "jax keras_example export docs resume contract training distributed onednn".split()


def pytest_collection_modifyitems(items):
    """The long files go first, so that no worker is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONG_FILES)


@contextmanager
def lock_shared_directory(tmp_path_factory, name):
    """A directory that all workers see, held by one at a time."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if IS_PARALLEL else base) / name
    with FileLock(f"{directory}.lock"):
        directory.mkdir(exist_ok=True)
        yield directory


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_demo_set(tmp_path_factory.mktemp("shapes"), count=40, side=64)


@pytest.fixture(scope="session")
def duts_sample():
    directory = Path(os.environ.get("KERAS_SOD_TEST_DATA", "no such directory"))
    if not directory.is_dir():
        pytest.skip("KERAS_SOD_TEST_DATA does not name a directory with DUTS-TR and DUTS-TE")
    return directory


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A small PRNet that is trained on the shapes."""
    settings = TINY | {"size": 64, "learning_rate": 5e-3}
    with lock_shared_directory(
        tmp_path_factory, "trained"
    ) as output:  # a finished run is only read
        return keras_sod.train("prnet-lite", shapes, output=output, steps=150, **settings)


@pytest.fixture(scope="session")
def onnx_model(trained, tmp_path_factory):
    with lock_shared_directory(tmp_path_factory, "onnx") as directory:
        if not (path := directory / "model.onnx").exists():
            keras_sod.export(trained, "onnx", path)
    return path


@pytest.fixture(scope="session")
def predictor(onnx_model):
    return keras_sod.Predictor(onnx_model)


@pytest.fixture
def scene():
    """A image that is neither square nor symmetric, and its mask."""
    image, mask = draw_scene(np.random.default_rng(7), 96)
    return image[:80].copy(), mask[:80].copy()


@pytest.fixture
def cli(capfd):
    """Runs `keras-sod` in this process, and returns its exit status and all that it printed."""

    def run_command(*arguments):
        capfd.readouterr()
        status = run_cli([str(argument) for argument in arguments])
        return status, "".join(capfd.readouterr())

    return run_command
