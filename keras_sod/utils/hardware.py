"""TensorFlow's devices: their names, their fastest precision, and why no GPU is used."""

import ctypes
import os
import sys

import tensorflow as tf

from keras_sod.utils.cpu import get_cpu_count, read_cpu_flags
from keras_sod.utils.onednn import is_onednn_enabled, lacks_avx512

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CUDA_ERROR_NO_DEVICE = 100


def select_precision(has_depthwise: bool) -> str:
    """Return a 16-bit type only where the hardware has instructions for it; emulation is slower."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        major, _ = min(detail.get("compute_capability", (0, 0)) for detail in details)
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    has_bfloat16 = bool(read_cpu_flags() & {"avx512_bf16", "amx_bf16"}) and not lacks_avx512()
    return "bfloat16" if is_onednn_enabled() and has_bfloat16 and not has_depthwise else "float32"


def describe_devices(replica_count: int) -> str:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        names = sorted({detail.get("device_name", "unknown model") for detail in details})
        return f"{replica_count} GPU{'s' * (replica_count > 1)} ({', '.join(names)})"
    devices = "the CPU" if replica_count == 1 else f"{replica_count} CPU devices"
    return f"{devices} (cores: {get_cpu_count()}; no GPU is used, as {explain_missing_gpu()})"


def explain_missing_gpu() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "tf.config.set_visible_devices hides them"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible} hides them"
    if not tf.test.is_built_with_cuda():
        return "this build of TensorFlow has no CUDA support"
    try:
        status = ctypes.CDLL(_DRIVER_LIBRARY).cuInit(0)
    except OSError:
        return "no NVIDIA driver is installed"
    if status == _CUDA_ERROR_NO_DEVICE:
        return "the NVIDIA driver finds no GPU"
    if status:
        return f"the NVIDIA driver failed to start, with CUDA error {status}"
    return (
        "TensorFlow cannot load its CUDA libraries: install the gpu extra, or set "
        "TF_CPP_MIN_LOG_LEVEL=0 to see which is missing"
    )
