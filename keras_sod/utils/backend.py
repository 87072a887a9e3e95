"""Backend and device queries, for code that is written in `keras.ops` alone."""

import importlib
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any


def get_tensorflow() -> ModuleType | None:
    """Return the TensorFlow module if it is Keras's backend."""
    is_backend = importlib.import_module("keras").backend.backend() == "tensorflow"
    return importlib.import_module("tensorflow") if is_backend else None


def is_tensorflow_on_cpu() -> bool:
    tf = get_tensorflow()
    return tf is not None and not tf.config.get_visible_devices("GPU")


def get_replica_count() -> int:
    """Return the replica count of the current `tf.distribute` scope, or 1."""
    tf = get_tensorflow()
    return tf.distribute.get_strategy().num_replicas_in_sync if tf else 1


def all_reduce_sum(value: Any) -> Any:
    """Sum `value` over the replicas. Outside a replica function, it is the only term."""
    tf = get_tensorflow()
    context = tf and tf.distribute.get_replica_context()
    return context.all_reduce("sum", value) if context else value


def get_cpu_kernels(is_enabled: bool | None = None) -> ModuleType | None:
    """Return `cpu_kernels` if they apply. With `is_enabled=None`, the device decides."""
    if is_tensorflow_on_cpu() if is_enabled is None else is_enabled and get_tensorflow():
        return importlib.import_module("keras_sod.utils.cpu_kernels")
    return None


def compile_on_tensorflow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function of tensors to be one XLA cluster; other backends compile the caller."""

    @cache
    def get_compiled() -> Callable[..., Any]:
        tf = get_tensorflow()
        return tf.function(function, jit_compile=True, autograph=False) if tf else function

    return wraps(function)(lambda *args: get_compiled()(*args))
