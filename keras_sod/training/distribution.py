"""One device, several in one machine, or several machines, behind one interface."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_sod.data.sharding import Sharding
from keras_sod.errors import InputError, require_choice
from keras_sod.training.recipes import STRATEGIES
from keras_sod.utils.onednn import get_minimum_batch_size


class DistributionContext:
    def __init__(self, strategy: str | tf.distribute.Strategy = "auto") -> None:
        self.strategy = _create_strategy(strategy) if isinstance(strategy, str) else strategy
        self._distribute_values = self.strategy.experimental_distribute_values_from_function
        ids = self._distribute_values(lambda context: context.replica_id_in_sync_group)
        local = [int(replica) for replica in self.strategy.experimental_local_results(ids)]
        self.is_chief, self._is_alone = 0 in local, len(local) == self.strategy.num_replicas_in_sync
        self._gather = tf.function(lambda values: self.strategy.gather(values, axis=0))
        gpu_count = len(tf.config.get_visible_devices("GPU"))
        minimum, self.has_gpu = self.all_reduce_max(get_minimum_batch_size(), gpu_count > 0)
        self.sharding = Sharding(self.strategy.num_replicas_in_sync, local, int(minimum))

    def replicate_function(self, function: Callable[..., Any]) -> Any:
        """Return a graph function that runs `function` on every replica."""
        function = tf.autograph.experimental.do_not_convert(function)
        return tf.function(lambda *args: self.strategy.run(function, args), autograph=False)

    def distribute_dataset(self, shards: tf.data.Dataset) -> Any:
        """Prefetch consecutive elements of `shards` to the local replicas' devices."""
        if self.has_gpu and self.sharding.replica_count == 1:
            return shards.apply(tf.data.experimental.prefetch_to_device("/GPU:0", 2))
        return self.strategy.distribute_datasets_from_function(lambda _: shards)

    def get_local_result(self, value: Any) -> Any:
        return self.strategy.experimental_local_results(value)[0]

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return each value's maximum over the workers, so that all decide alike from it."""
        if self._is_alone:
            return list(values)
        rows = self._distribute_values(lambda _: tf.constant([list(map(float, values))], "float64"))
        return self._gather(rows).numpy().max(axis=0).tolist()


def _create_strategy(name: str) -> tf.distribute.Strategy:
    require_choice("strategy", name, STRATEGIES)
    gpus = tf.config.get_visible_devices("GPU")
    if name == "multi_worker" or (name == "auto" and os.environ.get("TF_CONFIG")):
        if not os.environ.get("TF_CONFIG"):
            raise InputError("`strategy=multi_worker` needs the cluster described in TF_CONFIG.")
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, KeyError) as error:
            raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from error
    if name == "mirrored" or len(gpus) > 1:
        return tf.distribute.MirroredStrategy(
            tf.config.list_logical_devices("GPU" if gpus else "CPU")
        )
    with contextlib.suppress(RuntimeError):  # too late once TensorFlow has run an operation
        if not gpus:
            tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf.distribute.get_strategy()
