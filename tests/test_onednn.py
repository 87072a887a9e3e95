"""No batch reaches oneDNN's reference convolution on a processor with AVX2 alone."""

import platform
import re

import pytest
from support import TINY, run_python

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's x86 kernels")

SCRIPT = f"""
import sys, numpy as np, keras_sod
train = keras_sod.train  # which imports TensorFlow
import tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
data, image = sys.argv[1], np.zeros((32, 32, 3), np.uint8)
settings = {TINY} | {{"steps": 1, "precision": "float32"}}

def begin_stage(name):
    print("\\nstage", name, flush=True)

begin_stage("batch_of_one")
run = train("fpn-pr", data, output="run", batch_size=1, **settings)
begin_stage("one_image_for_each_replica")
train("fpn", data, output="two", batch_size=2, strategy="mirrored", **settings)
begin_stage("keras_file")
keras_sod.Predictor(run).mask(image)
begin_stage("keras_file_without_depthwise")
keras_sod.create_model("fpn", None, backbone="resnet18", size=32).save("resnet.keras")
keras_sod.Predictor("resnet.keras").mask(image)
begin_stage("saved_model")
keras_sod.Predictor(keras_sod.export(run, "saved_model", "served")).mask(image)
begin_stage("regulation")
keras_sod.measure_regulation(run, image)
begin_stage("eager_call")
model, images = keras_sod.load_model(run), np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3))
np.testing.assert_allclose(model(images[:1]), model(images)[:1], atol=1e-5)
begin_stage("last_batch_of_one")
model = model.probability_model()
np.testing.assert_allclose(model.predict(images, 2, verbose=0), model(images), atol=1e-5)
"""


@pytest.fixture(scope="module")
def kernels(shapes, tmp_path_factory):
    """For each stage of one process, the kernels of the forward convolutions."""
    variables = {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "TF_ENABLE_ONEDNN_OPTS": "1"}
    log = run_python(
        "-c", SCRIPT, shapes, env=variables, cwd=tmp_path_factory.mktemp("onednn")
    ).stdout
    stages = (part.partition("\n") for part in log.split("\nstage ")[1:])
    return {
        name: set(re.findall(r"exec,cpu,convolution,([^,]+),forward", text))
        for name, _, text in stages
    }


@pytest.mark.parametrize("stage", re.findall(r'begin_stage\("(\w+)"\)', SCRIPT))
def test_reference_kernel_never_runs(kernels, stage):
    assert not [name for name in kernels[stage] if name.startswith("ref")]
    uses_xla = stage == "keras_file_without_depthwise"
    assert bool(kernels[stage]) != uses_xla
