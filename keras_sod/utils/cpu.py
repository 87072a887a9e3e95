"""The CPU time and the instruction sets that this process may use."""

import math
import os
from functools import cache
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_LISTING = Path("/proc/self/cgroup")
# The files that hold the quota and the period, in cgroup v2 and v1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def get_cpu_count() -> int:
    """Return the number of usable cores, within the affinity mask and the CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(core_count, read_cpu_quota() or core_count)


@cache
def read_cpu_quota() -> int | None:
    """Return the lowest quota of this process's cgroups and their ancestors, in whole cores."""
    quotas = []
    for line in _read_text(_CGROUP_LISTING).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = _CGROUP_ROOT / ("cpu" if controllers else "") / ancestor
            for filenames in _QUOTA_FILES:
                values = " ".join(_read_text(directory / x) for x in filenames).split()
                if len(values) == 2 and values[0].isdecimal():  # "max" and "-1" mean no quota
                    quotas.append(math.ceil(int(values[0]) / int(values[1])))
    return min(quotas, default=None)


@cache
def read_cpu_flags() -> frozenset[str]:
    """Return the words of /proc/cpuinfo, which include the instruction sets; empty off Linux."""
    return frozenset(_read_text(Path("/proc/cpuinfo")).split())


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
