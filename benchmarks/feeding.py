"""The speed and the peak memory of the input pipeline alone."""

import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

from benchmarks.timing import print_header, print_row, time_command
from keras_sod.data.pairs import find_splits
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.tf_setup import start_tensorflow

BATCH_SIZE, TIMED_COUNT = 8, 1600


def run_benchmark(setup):
    def make_command(*arguments):
        script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
        script += f"import {__name__}; {__name__}.time_epochs{(str(setup.duts), *arguments)}"
        return [sys.executable, "-c", script]

    print_header("Cores", "Images/s at 224 px, from disk", "From the cache")
    for core_count in (2**x for x in range(get_cpu_count().bit_length())):
        command = make_command(TIMED_COUNT, 224, 10, core_count)
        print_row(
            core_count,
            *subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).split(),
        )
    print_header("Images at 320 px", "Peak memory")
    for count in (1000, 10_000):
        peak = time_command(make_command(count, 320, 2, get_cpu_count())).peak_megabytes
        print_row(f"{count:,}", f"{peak / 1024:.1f} GB")


def time_epochs(duts, image_count, side, epoch_count, core_count):
    """Print the images/s of the first epoch, and the median of the others."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    start_tensorflow()
    import tensorflow as tf

    from keras_sod.data.augmentation import DEFAULT_NEGATIVES, AugmentationConfig
    from keras_sod.data.pipeline import create_training_dataset
    from keras_sod.data.samples import SampleCache

    pairs = find_splits(Path(duts, "DUTS-TR"))["train"].pairs[:image_count]
    samples, config = (
        SampleCache(pairs, (side, side), 3 * 2**30),
        AugmentationConfig(negatives=DEFAULT_NEGATIVES),
    )
    batches = iter(
        create_training_dataset(samples, config, BATCH_SIZE, 0, tf.data.Dataset.counter())
    )
    next(batches)  # compiles the augmentation
    first, *others = timeit.repeat(
        batches.__next__, number=len(pairs) // BATCH_SIZE, repeat=epoch_count
    )
    print(round(len(pairs) / first), round(len(pairs) / statistics.median(others)))
