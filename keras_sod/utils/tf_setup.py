"""Importing TensorFlow with the settings that it reads only at import."""

import importlib
import logging
import os
import sys

from keras_sod.errors import InputError
from keras_sod.utils import onednn
from keras_sod.utils.cpu import get_cpu_count, read_cpu_quota
from keras_sod.utils.native_output import suppress_native_output

_owner_pid: int | None = None


def start_tensorflow() -> None:
    """Call `import_tensorflow`, and check that TensorFlow is Keras's backend."""
    import_tensorflow()
    if (backend := importlib.import_module("keras").backend.backend()) != "tensorflow":
        raise InputError(f"This needs KERAS_BACKEND=tensorflow; Keras is running on {backend}.")


def import_tensorflow() -> None:
    """Import TensorFlow unless the host program has, and check that this process can use it."""
    global _owner_pid
    if _owner_pid not in (None, os.getpid()):
        raise InputError(
            "TensorFlow was started before this process was forked, and its threads do not survive "
            "a fork. Use multiprocessing's 'spawn' start method, or a TFLite or ONNX export."
        )
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault(onednn.ENABLE_VARIABLE, "1")  # off by default on older AMD CPUs
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or it takes all GPU memory
        if read_cpu_quota():  # TensorFlow counts the host's cores
            for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
                os.environ.setdefault(name, str(get_cpu_count()))
        with suppress_native_output():
            importlib.import_module("tensorflow").config.list_physical_devices()
        for name in ("tensorflow", "absl", "huggingface_hub"):
            logging.getLogger(name).setLevel(logging.ERROR)
    _owner_pid = os.getpid()
