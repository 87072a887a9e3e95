"""Inference of one mask encoding for a whole dataset. An ambiguous dataset is an error."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_sod.data.mask_statistics import (
    MAX_LABEL_COUNT,
    LevelStatistics,
    MaskStatistics,
    measure_foreground,
    measure_masks,
)
from keras_sod.data.masks import (
    NOISE_LEVEL,
    Color,
    MaskEncoding,
    format_color,
    parse_foreground,
)
from keras_sod.errors import InputError, format_list
from keras_sod.utils.console import console
from keras_sod.utils.image_io import open_upright_image
from keras_sod.utils.parallel import map_images

_NEAR_WHITE_FRACTION = 0.9
_MAX_OUTLIER_FRACTION = 0.25  # of a dataset of soft masks, which may have stray flat regions
_MAX_COLOR_DISTANCE = 32  # between JPEG files of one color
_MAX_LABEL_COLOR_COUNT = 32
_MAX_BORDER_FRACTION = 0.9


def infer_mask_encoding(
    paths: Sequence[Path], foreground: str | None = None
) -> tuple[MaskEncoding, float]:
    """Infer and print the encoding, and return it with the mean foreground fraction.

    Unreadable files are skipped; `Pair.read_sample` reports them.

    Raises:
        InputError: The encoding is ambiguous, or every decoded mask is empty.
    """
    known_fractions = {}
    if foreground is None:
        files = measure_masks(paths)
        encoding = _choose_encoding(files)
        if encoding == MaskEncoding():  # the default encoding needs no second read
            known_fractions = {
                x.path: x.raw_foreground_fractions for x in files if x.raw_foreground_fractions
            }
    else:
        parse_foreground(foreground)
        encoding = MaskEncoding(foreground)
    fractions, _ = map_images(
        lambda path: measure_foreground(encoding.decode_mask(open_upright_image(path))),
        [path for path in paths if path not in known_fractions],
        "Reading masks",
    )
    if not (fractions := fractions + list(known_fractions.values())):
        return encoding, 0.0
    fraction, border_fraction = np.mean(fractions, axis=0).tolist()
    if fraction == 0:
        raise _make_empty_error(paths, foreground)
    if foreground is None and border_fraction > max(_MAX_BORDER_FRACTION, fraction):
        raise InputError(
            f"The masks look inverted: in {paths[0]} and the others, {border_fraction:.0%} of the "
            "image border would be foreground. Pass `foreground=invert` for dark objects on "
            "white, or name the object with `foreground` to confirm."
        )
    console.print(f"Masks: {encoding.format_description()}. Mean foreground: {fraction:.1%}.")
    return encoding, fraction


def _choose_encoding(files: list[MaskStatistics]) -> MaskEncoding:
    cutouts = [file for file in files if file.is_cutout]
    _validate_cutouts(cutouts)
    uses_indices = any(file.has_arbitrary_palette for file in files)
    encoding = MaskEncoding(None, bool(cutouts), uses_indices, object_levels=())
    gray_files, color_files = {}, []
    for file in files:
        if levels := (file.indices if uses_indices and file.indices else file.levels):
            gray_files[file.path] = levels
        elif not file.is_cutout:
            color_files.append(file)
    if color_files:
        return replace(encoding, object_color=_choose_object_color(color_files, gray_files))
    by_sample_type: dict[str, dict[Path, LevelStatistics]] = defaultdict(dict)
    for path, levels in gray_files.items():
        by_sample_type[levels.sample_type][path] = levels
    object_levels = {
        name: _choose_object_level(group) for name, group in sorted(by_sample_type.items())
    }
    return replace(encoding, object_levels=tuple(object_levels.items()))


def _validate_cutouts(cutouts: list[MaskStatistics]) -> None:
    """Reject class labels on a transparent layer, which share few colors, unlike cutouts."""
    path_by_color = {color: file.path for file in reversed(cutouts) for color in file.colors}
    multicolor_files = [file for file in cutouts if len(file.colors) > 1]
    if (
        multicolor_files
        and all(x.colors for x in cutouts)
        and len(path_by_color) <= _MAX_LABEL_COLOR_COUNT
    ):
        raise _make_ambiguity_error(
            "colors", map(format_color, path_by_color), [multicolor_files[0].path]
        )


def _choose_object_color(
    files: list[MaskStatistics], gray_files: dict[Path, LevelStatistics]
) -> Color:
    main_color = tuple(sorted(file.colors[0] for file in files)[len(files) // 2])
    tolerance = min(_MAX_COLOR_DISTANCE, max(main_color) // 4)
    conflicts = {
        file.path: file.colors
        for file in files
        if len(file.colors) > 1 or abs(np.subtract(file.colors[0], main_color)).max() > tolerance
    }
    for path, levels in gray_files.items():
        if levels.peak > min(NOISE_LEVEL, tolerance):
            conflicts[path] = ((min(int(levels.peak), 255),) * 3,)
    if not conflicts:
        return main_color
    # The tools that write palettes show class ids, not colors.
    if all(file.indices for file in files):
        indices = {x for file in files if file.indices for x in file.indices.values}
        raise _make_ambiguity_error("class ids", map(_format_level, sorted(indices)), conflicts)
    colors = [main_color, *(color for colors in conflicts.values() for color in colors)]
    raise _make_ambiguity_error("colors", map(format_color, colors), conflicts)


def _choose_object_level(files: dict[Path, LevelStatistics]) -> float:
    """Return the object's level, for `files` of one sample type."""
    peak = max(levels.peak for levels in files.values())
    sample_type = next(iter(files.values())).sample_type
    white_level = 1.0 if sample_type == "float" and peak <= 1 else 255.0 if peak <= 255 else 65535.0
    values = {x for levels in files.values() for x in levels.values}
    is_discrete = all(levels.values for levels in files.values())
    if peak == 0 or (is_discrete and values == {0, peak}):
        return peak or white_level
    noise_level, object_level = white_level * NOISE_LEVEL / 255, max(white_level, peak)
    if peak < _NEAR_WHITE_FRACTION * white_level:
        object_level = max((x for levels in files.values() for x in levels.plateaus), default=0)
        if object_level <= noise_level or object_level < peak - 2 * noise_level:
            object_level = white_level  # no file matches this level, so the check below raises

    classes = {path: _find_other_classes(x, white_level, object_level) for path, x in files.items()}
    conflicts = [path for path, others in classes.items() if others]
    has_flat_class = any(
        files[path].values and classes[path] & set(files[path].plateaus) for path in conflicts
    )
    nonempty_count = sum(levels.peak > 0 for levels in files.values())
    is_outlier = not is_discrete and len(conflicts) < _MAX_OUTLIER_FRACTION * nonempty_count
    if (conflicts and (has_flat_class or not is_outlier)) or peak <= object_level / 2:
        reported_values = {x for levels in files.values() for x in (*levels.plateaus, levels.peak)}
        reported_values = values if is_discrete else reported_values.union(*classes.values())
        raise _make_ambiguity_error(
            "levels", map(_format_level, sorted(reported_values)), conflicts or files
        )
    return object_level


def _find_other_classes(
    levels: LevelStatistics, white_level: float, object_level: float
) -> set[float]:
    """Return the levels that are not background, object, or a soft edge between the two."""
    noise_level = white_level * NOISE_LEVEL / 255
    classes = set(levels.plateaus)
    if has_only_labels := bool(classes) and 0 < len(levels.values) <= MAX_LABEL_COUNT:
        classes |= set(levels.values)  # thin classes count too
    if levels.peak > noise_level:
        classes.add(levels.peak)
    objects = sorted(x for x in classes if x >= _NEAR_WHITE_FRACTION * object_level)
    flat_objects = [x for x in objects if x in levels.plateaus]
    backgrounds = sorted(x for x in classes if x <= noise_level)
    if has_only_labels:  # below white, close levels are different ids
        objects = objects[-1:] if object_level >= white_level else [object_level]
    elif levels.values:
        objects = [x for x in objects if x not in flat_objects[:-1]]
    # The second case is a lossy border around class ids.
    if levels.values or (objects and not flat_objects):
        backgrounds = backgrounds[:1]
    return classes - set(objects) - set(backgrounds)


def _format_level(level: float) -> str:
    return f"{level:.10g}"


def _make_ambiguity_error(kind: str, values: Iterable[str], paths: Iterable[Path]) -> InputError:
    return InputError(
        f"The masks contain several {kind} ({format_list(list(dict.fromkeys(values)), 32)}), so "
        f"the object is ambiguous; see {format_list(list(paths), 3)}. Select it with "
        "`foreground`: ids or colors separated by commas, 'any' for all but 0, or 'soft' for gray "
        "levels or alpha."
    )


def _make_empty_error(paths: Sequence[Path], foreground: str | None) -> InputError:
    if foreground is None:
        return InputError(f"Every mask is empty, such as {paths[0]}. At least one needs an object.")
    values: set[float] = set()
    colors: set[Color] = set()
    for file in measure_masks(paths):
        colors.update(file.colors)
        if levels := file.indices or file.levels:
            values.update(levels.values or (*levels.plateaus, levels.peak))
    reported_values = [*map(_format_level, sorted(values)), *map(format_color, sorted(colors))]
    return InputError(
        f"`foreground={foreground}` matches nothing in {paths[0]} or any other mask. "
        f"They contain: {format_list(reported_values, 32)}."
    )
