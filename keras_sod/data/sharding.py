"""How a global batch is split among replicas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sharding:
    replica_count: int = 1
    local_replicas: Sequence[int] = (0,)  # the indices of those that this process feeds
    minimum_shard_size: int = 1

    def get_padded_size(self, batch_size: int) -> int:
        """A batch is repeated until each replica has its minimum; no mean or variance changes."""
        return batch_size * math.ceil(self.replica_count * self.minimum_shard_size / batch_size)

    def get_local_bounds(self, batch_size: int) -> list[tuple[int, int]]:
        """Return the (start, stop) of each local replica's shard within the padded batch."""
        size, remainder = divmod(self.get_padded_size(batch_size), self.replica_count)
        starts = [i * size + min(i, remainder) for i in range(self.replica_count + 1)]
        return [(starts[replica], starts[replica + 1]) for replica in self.local_replicas]


ONE_DEVICE = Sharding()
