"""The input files of the benchmarks, generated in the working directory."""

import shutil
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from keras_sod.data.pairs import load_evaluation_pairs
from keras_sod.utils.image_io import find_images, read_image

SMALL_COUNT, LARGE_COUNT, FRAME_COUNTS = 300, 6, (150, 600)
SMALL_IMAGE, LARGE_IMAGE = "small/0.jpg", "large/0.jpg"
MEGAPIXELS = {5: (2580, 1935), 50: (8160, 6120)}


def make_inputs(duts_directory, large_directory):
    pairs, image_paths = (
        load_evaluation_pairs(duts_directory / "DUTS-TE")[0],
        find_images(large_directory)[:LARGE_COUNT],
    )
    for index, pair in enumerate(pairs[:: len(pairs) // SMALL_COUNT][:SMALL_COUNT]):
        copy_file(pair.image_path, f"small/{index}.jpg")
    for step in (5, 20):
        for pair in pairs[::step]:
            copy_file(pair.image_path, f"every{step}/images/{pair.image_path.name}")
            copy_file(pair.mask_path, f"every{step}/masks/{pair.mask_path.name}")
    Path("large").mkdir()
    for index, path in enumerate(image_paths):
        ImageOps.fit(read_image(path).rgb, (4000, 3000)).save(f"large/{index}.jpg", quality=92)


def write_resized_images():
    for megapixels, size in MEGAPIXELS.items():
        ImageOps.fit(Image.open(LARGE_IMAGE), size).save(f"{megapixels}.jpg", quality=92)


def write_videos():
    scene = np.asarray(ImageOps.fit(Image.open(LARGE_IMAGE), (1480, 800)))
    for count in FRAME_COUNTS:
        with av.open(f"{count}.mp4", "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = 1280, 720
            for index in range(count):  # simulates camera panning
                top, left = (round(x + x * np.sin(index / 20)) for x in (40, 100))
                pixels = np.ascontiguousarray(scene[top : top + 720, left : left + 1280])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            container.mux(stream.encode())


def load_small_array():
    return np.asarray(read_image(SMALL_IMAGE).rgb.resize((320, 320)))


def copy_file(source, destination):
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
