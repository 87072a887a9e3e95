"""`evaluate`: scores a model, or a directory of saliency maps, on a dataset."""

import json as json_format
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_sod.data.duts import locate_dataset
from keras_sod.data.masks import read_saliency_map
from keras_sod.data.name_matching import match_by_name
from keras_sod.data.pairs import Pair, list_image_files, load_evaluation_pairs
from keras_sod.data.split_names import assign_splits
from keras_sod.errors import InputError, raise_problems
from keras_sod.evaluation.aggregation import DatasetScores, is_summary
from keras_sod.evaluation.metrics import score_image
from keras_sod.inference.predictor import Predictor
from keras_sod.models.paths import ModelSource, describe_model
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.files import PathLike, require_replaceable, write_text
from keras_sod.utils.image_io import Size, UInt8Array, open_upright_image, resize
from keras_sod.utils.parallel import map_images

MapReader = Callable[[Pair], tuple[UInt8Array, UInt8Array]]  # returns (saliency map, mask)


def evaluate(
    data: PathLike,
    model: "ModelSource | None" = None,
    *,
    predictions: PathLike | None = None,
    masks: PathLike | None = None,
    foreground: str | None = None,
    split: str | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    size: int | Size | None = None,
    from_logits: bool | None = None,
) -> dict[str, Any]:
    """Score a model, or stored saliency maps, against a dataset's masks.

    Args:
        data: A directory of images and masks, or "duts" for DUTS-TE.
        model: Any model that `Predictor` accepts, including a `keras.Model` in memory.
        predictions: Instead of `model`, a directory of saliency maps named like the images.
        masks: The directory of the masks, if they are not found under `data`.
        foreground: The mask classes that count as the subject, separated by commas.
        split: "test", "validation", "train" or "all". Defaults to the first that `data` has.
        json: A file to write the metrics to.
        report: A directory to write `index.html` to, with curves and the worst predictions.
        size: As in `Predictor`.
        from_logits: As in `Predictor`.

    Returns:
        The metrics by name, such as "s_measure" and "mae", and the image count as "images".

    Example:
        >>> scores = keras_sod.evaluate("my_set", "fast")
        >>> scores["s_measure"], scores["mae"]
    """
    if (model is None) == (predictions is None):
        raise InputError("Pass exactly one of `model` and `predictions`.")
    if model is None and (size is not None or from_logits is not None):
        raise InputError("`size` and `from_logits` apply to `model`, not to `predictions`.")
    if json is not None:
        require_replaceable(Path(json), "a file of scores", _is_summary_file)
    if report is not None:
        # matplotlib is slow to import.
        from keras_sod.evaluation.report import is_report, render_report

        require_replaceable(Path(report, "index.html"), "a report", is_report)
    directory = locate_dataset(data, "DUTS-TE")
    pairs, split = load_evaluation_pairs(directory, masks, foreground, predictions, split)
    if predictions is None:
        predictor = Predictor(
            model, concurrency=get_cpu_count(), size=size, from_logits=from_logits
        )
        read_maps = _make_model_reader(predictor)
    else:
        read_maps = _make_file_reader(Path(predictions), pairs, directory)
    image_scores, problems = map_images(
        lambda pair: score_image(*read_maps(pair)), pairs, "Scoring"
    )
    raise_problems("Fix these files", problems)

    scores = DatasetScores(pairs, image_scores)
    summary = scores.compute_summary() | ({"split": split} if split else {})
    if json is not None:
        write_text(Path(json), json_format.dumps(summary, indent=2) + "\n")
    if report is not None:
        name = predictions if model is None else describe_model(model)
        title = f"{name} on {data}{f' ({split})' if split else ''}"
        write_text(Path(report, "index.html"), render_report(title, scores, read_maps))
    return summary


def _is_summary_file(path: Path) -> bool:
    return is_summary(json_format.loads(path.read_bytes()))


def _make_model_reader(predictor: Predictor) -> MapReader:
    def read_maps(pair: Pair) -> tuple[UInt8Array, UInt8Array]:
        image, mask = pair.read_sample()
        return predictor.mask(image), mask

    return read_maps


def _make_file_reader(directory: Path, pairs: list[Pair], data: Path) -> MapReader:
    paths = list_image_files(directory)
    # A directory that `predict` wrote for a whole dataset has the other splits too.
    image_splits = set(assign_splits([pair.image_path for pair in pairs], data))
    splits = zip(paths, assign_splits(paths, directory), strict=True)
    if None not in image_splits:
        paths = [path for path, split in splits if split in image_splits] or paths
    groups = match_by_name([pair.image_path for pair in pairs], data, paths, directory)
    map_paths = {
        image_path: (matches if len(image_paths) == 1 else [])
        for image_paths, matches in groups
        for image_path in image_paths
    }
    raise_problems(
        f"{directory} must contain one map for each image",
        [
            f"{image_path} has {', '.join(map(str, matches)) or 'none'}."
            for image_path, matches in map_paths.items()
            if len(matches) != 1
        ],
    )

    def read_maps(pair: Pair) -> tuple[UInt8Array, UInt8Array]:
        saliency, mask = (
            read_saliency_map(open_upright_image(map_paths[pair.image_path][0])),
            pair.read_mask(),
        )
        if saliency.shape != mask.shape:
            saliency = resize(saliency, pair.read_sample()[0].size)
        return saliency, mask

    return read_maps
