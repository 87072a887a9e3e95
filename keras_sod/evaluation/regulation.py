"""The weights that a trained PR block gives to each feature (PRNet's Fig. 10)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from keras_sod.data.duts import locate_dataset
from keras_sod.data.pairs import Pair, load_evaluation_pairs
from keras_sod.errors import InputError, raise_problems
from keras_sod.evaluation.metrics import binarize_mask
from keras_sod.layers import IEO
from keras_sod.models.loading import load_saliency_model
from keras_sod.utils.files import PathLike, has_marker, require_replaceable, write_atomically
from keras_sod.utils.image_io import DecodedImage, ImageSource, read_image
from keras_sod.utils.onednn import get_minimum_batch_size
from keras_sod.utils.parallel import map_images
from keras_sod.utils.tf_setup import start_tensorflow

_PLOT_TITLE = "keras_sod regulation weights"
Weights = dict[str, dict[str, np.ndarray]]  # by layer name, then by feature name


@dataclass(frozen=True)
class Regulation:
    """The result of `measure_regulation`.

    Attributes:
        weights: The weights as applied (IEO's after Eq. 13), by layer name and feature name, with
            one value per image.
        object_fractions: Each mask's foreground fraction, or None for a single image.
    """

    weights: Weights
    object_fractions: np.ndarray | None = None


def measure_regulation(
    model: PathLike,
    photo: ImageSource | None = None,
    *,
    data: PathLike | None = None,
    masks: PathLike | None = None,
    foreground: str | None = None,
) -> Regulation:
    """Compute the weights that a model's PR block gives to each feature.

    Args:
        model: A run, a run directory or a .keras file of a model with a PR block.
        photo: One image: a path, bytes, a binary file object, a PIL image or a uint8 array.
        data: A directory of images and masks, or "duts" for DUTS-TE. It excludes `photo`.
        masks: The mask directory, if `data` has only images or a nonstandard layout.
        foreground: The object in the masks: class ids, colors, "any", "soft" or "invert".

    Returns:
        A `Regulation`, whose `weights[layer][feature]` has one value per image.

    Raises:
        InputError: The model has no PR block, or a file is invalid.

    Example:
        >>> regulation = keras_sod.measure_regulation("runs/prnet", "image.jpg")
        >>> regulation.weights["fusion2"]["g2"].shape
        (1,)
    """
    if (photo is None) == (data is None):
        raise InputError("Pass exactly one of an image and `data`.")
    regulated_layers, compute_weights = _load_regulation_function(model)
    fractions = None
    if photo is not None:
        rows = compute_weights(read_image(photo))[None]
    elif data is not None:
        pairs, _ = load_evaluation_pairs(locate_dataset(data, "DUTS-TE"), masks, foreground)
        rows, fractions = _measure_pairs(compute_weights, pairs)
    weights: Weights = {}
    for layer_name, features in regulated_layers.items():
        layer_weights, rows = np.split(rows, [len(features)], axis=1)
        applied_weights = (
            np.asarray(IEO.balance_weights(layer_weights))
            if layer_name.startswith("ieo")
            else layer_weights
        )
        weights[layer_name] = dict(zip(features, applied_weights.T, strict=True))
    return Regulation(weights, fractions)


def compute_mean_weights(model: PathLike, pairs: Sequence[Pair]) -> tuple[float, ...]:
    """Return the PR block's mean output over `pairs`, for use as `fixed_weights`."""
    rows, _ = _measure_pairs(_load_regulation_function(model)[1], pairs)
    return tuple(round(float(mean), 3) for mean in rows.mean(axis=0))


def plot_regulation(regulation: Regulation, output: PathLike) -> None:
    """Plot regulation weights, with one panel for each regulated layer.

    A panel has bars for a single image, and curves against object size for a dataset.

    Args:
        regulation: The result of `measure_regulation`.
        output: The .png, .svg or .pdf file to write. Only an earlier plot is overwritten.

    Returns:
        None.

    Example:
        >>> regulation = keras_sod.measure_regulation("runs/prnet", data="my_set")
        >>> keras_sod.plot_regulation(regulation, "regulation.png")
    """
    column_count = min(len(regulation.weights), 3)
    row_count = math.ceil(len(regulation.weights) / column_count)
    figure = Figure(figsize=(4 * column_count, 3.2 * row_count), layout="constrained")
    for index, (layer_name, features) in enumerate(regulation.weights.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, index, title=layer_name, ylabel="weight")
        axes.axhline(1, color="gray", linestyle=":")
        if (fractions := regulation.object_fractions) is None:
            for feature, values in features.items():
                axes.bar_label(axes.bar(feature, values), fmt="%.2f")
            axes.margins(y=0.12)
            continue
        groups = np.array_split(np.argsort(fractions), min(len(fractions), 10))
        for feature, values in features.items():
            x, y = (
                [series[group].mean() for group in groups] for series in (100 * fractions, values)
            )
            axes.scatter(100 * fractions, values, s=4, alpha=0.15, linewidths=0)
            axes.plot(x, y, marker=".", label=feature)
        axes.set_xlabel("object area, % of the image")
        axes.legend()
    file_format = Path(output).suffix[1:].lower()
    if file_format not in ("png", "svg", "pdf"):
        raise InputError(f"`output` must end in .png, .svg or .pdf; got {output}.")
    require_replaceable(Path(output), "a plot", lambda x: has_marker(x, _PLOT_TITLE.encode()))
    with write_atomically(Path(output)) as temporary_path:
        figure.savefig(temporary_path, format=file_format, metadata={"Title": _PLOT_TITLE})


def _load_regulation_function(
    path: PathLike,
) -> tuple[dict[str, tuple[str, ...]], Callable[[DecodedImage], np.ndarray]]:
    start_tensorflow()
    model = load_saliency_model(path)
    network = model.network()
    if not network.regulated:
        raise InputError(f"{path} is a {model.name} with no PR block. Pass a trained prnet.")
    view = model.create_view(list(network.regulation.values()))
    forward = tf.function(lambda x: tf.concat(tf.nest.flatten(view(x)), axis=-1), autograph=False)

    def compute_weights(image: DecodedImage) -> np.ndarray:
        pixels = image.to_model_input(model.options.shape)
        images = np.stack([pixels] * get_minimum_batch_size())
        return forward(tf.constant(images, tf.float32)).numpy()[0].ravel()

    return network.regulated, compute_weights


def _measure_pairs(
    compute_weights: Callable[[DecodedImage], np.ndarray], pairs: Sequence[Pair]
) -> tuple[np.ndarray, np.ndarray]:
    def measure_pair(pair: Pair) -> tuple[np.ndarray, float]:
        image, mask = pair.read_sample()
        return compute_weights(image), float(binarize_mask(mask).mean())

    results, problems = map_images(measure_pair, pairs, "Measuring")
    raise_problems("Fix or remove these files", problems)
    rows, fractions = zip(*results, strict=True)
    return np.array(rows), np.array(fractions)
