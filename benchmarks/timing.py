"""Timing commands and calls, and printing tables."""

import shutil
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np

KERAS_SOD_COMMAND = [sys.executable, "-m", "keras_sod"]
_ROUND_COUNT = 3
# A small parent process, because a child's peak memory starts at its parent's.
_MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class CommandCost(NamedTuple):
    seconds: float
    peak_megabytes: float
    bytes_written: float


def build_predict_command(*arguments):
    return [*KERAS_SOD_COMMAND, "predict", *arguments, "--output=out"]


def time_command(command):
    """Run `command` with an empty output directory `out`, and return its cost."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    process = subprocess.run(
        [sys.executable, "-c", _MEASUREMENT_SCRIPT, *command], capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr}")
    seconds, kilobytes = map(float, process.stdout.split()[-2:])
    return CommandCost(
        seconds, kilobytes / 1024, sum(x.stat().st_size for x in Path("out").iterdir())
    )


def time_commands(commands):
    """Run `commands` in interleaved rounds, and return the median cost of each."""
    rounds = [list(map(time_command, commands)) for _ in range(_ROUND_COUNT)]
    return [CommandCost(*medians) for medians in np.median(rounds, axis=0)]


def measure_latencies_ms(calls, rounds=1, repeat=15):
    """Return each call's median latency over interleaved rounds, each after a warm-up call."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call_times, call in zip(times, calls, strict=True):
            time.sleep(0.3)  # until the previous call's threads stop spinning
            call_times += timeit.repeat(call, number=1, repeat=1 + repeat)[1:]
    return [1000 * statistics.median(call_times) for call_times in times]


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
