"""Aggregation of per-image scores over a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_sod.data.pairs import Pair
from keras_sod.evaluation.metrics import ImageScores

LARGE_OBJECT_FRACTION, SMALL_OBJECT_FRACTION = 0.38, 0.03  # PRNet's Eq. 18
METRIC_LABELS = {
    "images": "Images",
    "mae": "MAE",
    "s_measure": "S-measure",
    "max_f": "Max F",
    "adaptive_f": "Adaptive F",
    "weighted_f": "Weighted F",
    "adaptive_e": "Adaptive E",
    "mean_e": "Mean E",
    "max_e": "Max E",
    "boundary_iou": "Boundary IoU",
}
SUBSET_LABELS = ("All", "Large objects", "Small objects")


@dataclass(frozen=True)
class DatasetScores:
    pairs: Sequence[Pair]
    images: Sequence[ImageScores]

    def compute_summary(self) -> dict[str, Any]:
        """Return every metric, overall and for "large" and "small" objects (None if empty)."""
        large = [image for image in self.images if image.object_fraction > LARGE_OBJECT_FRACTION]
        small = [image for image in self.images if image.object_fraction < SMALL_OBJECT_FRACTION]
        return {
            **_summarize_scores(self.images),
            "large": _summarize_scores(large) if large else None,
            "small": _summarize_scores(small) if small else None,
        }

    def compute_mean_curve(self, name: str) -> np.ndarray:
        return _average_field(self.images, name)


def is_summary(value: object) -> bool:
    """Whether `value` has exactly the keys that `evaluate` returns."""
    expected_keys = {*METRIC_LABELS, "large", "small"}
    return isinstance(value, dict) and value.keys() - {"split"} == expected_keys


def format_table_rows(summary: dict[str, Any]) -> list[list[str]]:
    """Return a row of text for each metric, with a column for each of `SUBSET_LABELS`."""

    def format_cell(subset: dict[str, Any] | None, name: str) -> str:
        return "-" if subset is None else format(subset[name], "d" if name == "images" else ".4f")

    subsets = summary, summary["large"], summary["small"]
    return [
        [label, *(format_cell(x, name) for x in subsets)] for name, label in METRIC_LABELS.items()
    ]


def _average_field(images: Sequence[ImageScores], name: str) -> np.ndarray:
    return np.mean([getattr(image, name) for image in images], axis=0)


def _summarize_scores(images: Sequence[ImageScores]) -> dict[str, Any]:
    e_curve = _average_field(images, "e_curve")
    curve_metrics = {
        "max_f": _average_field(images, "f_curve").max(),
        "mean_e": e_curve.mean(),
        "max_e": e_curve.max(),
    }
    return {"images": len(images)} | {
        name: float(curve_metrics[name] if name in curve_metrics else _average_field(images, name))
        for name in METRIC_LABELS
        if name != "images"
    }
