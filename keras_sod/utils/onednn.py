"""When TensorFlow's oneDNN convolutions must not receive a batch of one.

At batch size 1, TensorFlow passes float32 kernels in a layout that only oneDNN's AVX-512 code
accepts. Other x86 processors fall back to the reference kernel, which is 200 times slower.
"""

import os
import platform

from keras_sod.utils.backend import is_tensorflow_on_cpu
from keras_sod.utils.cpu import read_cpu_flags

ENABLE_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_ISA_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_ENABLED_BY_DEFAULT_FLAGS = frozenset({"avx_vnni", "avx512_vnni", "avx512_bf16", "amx_tile"})


def lacks_avx512() -> bool:
    """Whether this is an x86 processor on which oneDNN has no AVX-512 kernels."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    limit = next(filter(None, map(os.environ.get, _ISA_VARIABLES)), "").upper()
    is_limited = limit.startswith(("SSE", "AVX")) and not limit.startswith(("AVX512", "AVX10"))
    return is_limited or "avx512f" not in read_cpu_flags()


def is_onednn_enabled() -> bool:
    if value := os.environ.get(ENABLE_VARIABLE):
        return value.lower() in ("1", "true")
    return bool(read_cpu_flags() & _ENABLED_BY_DEFAULT_FLAGS)


def get_minimum_batch_size() -> int:
    """The smallest batch whose convolutions run in an optimized kernel: 1 or 2."""
    return 2 if is_onednn_enabled() and lacks_avx512() and is_tensorflow_on_cpu() else 1
