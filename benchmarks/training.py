"""Images/s of `train`, `fit`, plain Keras and PyTorch, each in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
import time

from benchmarks import trainers
from benchmarks.timing import print_header, print_row
from keras_sod.utils.cpu import read_cpu_flags


def run_benchmark(setup):
    contenders = {}
    for freeze_norm in (True, False):
        norms, arguments = "frozen" if freeze_norm else "trained", {"freeze_norm": freeze_norm}
        contenders[f"`train`, norms {norms}"] = "create_train_step", arguments
        contenders[f"0.3.0, norms {norms}"] = "create_baseline_step", arguments
        for bfloat16 in {False, bool(read_cpu_flags() & {"avx512_bf16", "amx_bf16"})}:
            name = f"PyTorch, {'bfloat16' if bfloat16 else 'float32'}, norms {norms}"
            contenders[name] = "create_pytorch_step", arguments | {"bfloat16": bfloat16}
    contenders["`train`, `frozen_layers=5`"] = "create_train_step", {"frozen_layers": 5}
    contenders["`fit`, norms trained"] = "create_fit_step", {}
    contenders["Plain Keras, norms trained"] = "create_plain_keras_step", {}
    print_header("Trainer", "Images/s")
    for name, speed in measure_speeds(contenders, setup).items():
        print_row(name, f"{speed:.2f}")


def measure_speeds(contenders, setup, round_count=15, step_count=2):
    """Return each contender's median images/s. They take turns, so that all see the same load."""
    processes = {}
    for name, (factory, arguments) in contenders.items():
        environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
        if factory == "create_baseline_step":
            if not setup.baseline:
                continue
            environment["PYTHONPATH"] = str(setup.baseline)
        python = setup.peers / "bin/python" if "pytorch" in factory else sys.executable
        command = [python, trainers.__file__, factory, json.dumps(arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes[name] = subprocess.Popen(command, env=environment, **pipes)
    for process in processes.values():
        process.stdout.readline()
    speeds = {name: [] for name in processes}
    for _ in range(round_count):
        for name, process in processes.items():
            time.sleep(0.3)  # for the previous contender's threads to stop spinning
            print(step_count, file=process.stdin, flush=True)
            speeds[name].append(float(process.stdout.readline()))
    for process in processes.values():
        process.communicate()
    return {name: statistics.median(values) for name, values in speeds.items()}
