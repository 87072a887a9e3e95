"""Helpers that several test files share."""

import io
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
TINY = {"backbone": "mobilenetv4-small", "backbone_weights": "none", "size": 32, "width": 16}
# What a camera does to the upright image before it stores each EXIF orientation.
STORED_AS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, 1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def read_pairs(directory):
    from keras_sod.data.pairs import load_evaluation_pairs

    return load_evaluation_pairs(directory)[0]


def list_files(directory):
    return sorted(str(x.relative_to(directory)) for x in directory.rglob("*") if x.is_file())


def format_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def encode_oriented(pixels, orientation, image_format, byte_order=">"):
    """The file that a camera held that way would write."""
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x010F: "A camera", 0x0112: orientation, 0x0131: "Some software"})
    buffer = io.BytesIO()
    stored = Image.fromarray(np.ascontiguousarray(STORED_AS[orientation](pixels)))
    stored.save(buffer, image_format, exif=exif, quality=98, subsampling=0)
    return buffer.getvalue()


def compute_mean_difference(first, second):
    """The mean difference, in levels."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return abs(first - second).mean()


def run_python(*arguments, env=None, timeout=600, **options):
    """Runs a fresh interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=timeout,
        **options,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def read_code_blocks(page, label):
    """The contents of a Markdown page's fenced blocks that open with exactly `label`."""
    return re.findall(
        rf"^```{label}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
