import importlib
import importlib.util
import threading
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from keras_sod.errors import InputError
from keras_sod.inference.runtimes import get_input_size
from keras_sod.utils.image_io import UInt8Array


def import_tensorrt() -> ModuleType:
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise InputError("TensorRT is not installed. In the checkout: pip install '.[tensorrt]'.")


def import_cuda() -> ModuleType | None:
    """Return the CUDA runtime module, or None if there is no GPU."""
    try:
        cuda = importlib.import_module("cuda.bindings.runtime")
        status, count = cuda.cudaGetDeviceCount()
    except (ImportError, RuntimeError):
        return None
    return cuda if status == 0 and count else None


class TensorRTRuntime:
    def __init__(self, path: Path) -> None:
        trt, cuda = import_tensorrt(), import_cuda()
        if cuda is None:
            raise InputError(f"{path} runs only on an NVIDIA GPU, with the tensorrt extra.")
        self._cuda = cuda
        self._runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None:
            raise ValueError("an engine runs only on the TensorRT version that built it")
        self.size = get_input_size(
            *(list(self._engine.get_tensor_shape(x)) for x in ("images", "masks"))
        )
        self._context = self._engine.create_execution_context()
        self._context.set_input_shape("images", (1, *self.size, 3))
        [self._stream] = _check_status(cuda.cudaStreamCreate())
        weakref.finalize(self, cuda.cudaStreamDestroy, self._stream)
        self._images_address, self._masks_address = (
            self._allocate_tensor("images", 3),
            self._allocate_tensor("masks", 1),
        )
        self._lock = threading.Lock()

    def _allocate_tensor(self, name: str, channels: int) -> int:
        [address] = _check_status(self._cuda.cudaMalloc(4 * self.size[0] * self.size[1] * channels))
        weakref.finalize(self, self._cuda.cudaFree, address)
        self._context.set_tensor_address(name, address)
        return address

    def __call__(self, pixels: UInt8Array) -> np.ndarray:
        images, masks = np.ascontiguousarray(pixels, np.float32), np.empty(self.size, np.float32)
        with self._lock:
            self._copy_memory(self._images_address, images.ctypes.data, images.nbytes)
            if not self._context.execute_async_v3(int(self._stream)):
                raise RuntimeError("TensorRT could not run the engine.")
            self._copy_memory(masks.ctypes.data, self._masks_address, masks.nbytes)
            _check_status(self._cuda.cudaStreamSynchronize(self._stream))
        return masks

    def _copy_memory(self, destination: int, source: int, byte_count: int) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyDefault
        _check_status(
            self._cuda.cudaMemcpyAsync(destination, source, byte_count, kind, self._stream)
        )


def _check_status(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] != 0:
        raise RuntimeError(f"CUDA failed with {result[0]!r}.")
    return result[1:]


open_model = TensorRTRuntime
