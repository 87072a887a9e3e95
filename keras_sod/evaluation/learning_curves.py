"""The plot of a run's validation scores, above sample predictions."""

import numpy as np
from matplotlib.figure import Figure


def plot_learning_curves(history: list[dict[str, float]], preview: np.ndarray) -> Figure:
    """`preview` is uint8 of (count, height, width, 5): RGB, the mask and the prediction."""
    figure = Figure(figsize=(10, 7.5))
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1, 2)).flat
    steps = [row["step"] for row in history]
    for axes, name in zip(top.subplots(1, 3), ("loss", "val_iou", "val_mae"), strict=True):
        axes.plot(steps, [row[name] for row in history], marker=".")
        axes.set(title=name, xlabel="step")
    top.subplots_adjust(bottom=0.18, wspace=0.3)
    rows = [preview[..., [0, 1, 2]], preview[..., [3] * 3], preview[..., [4] * 3]]
    axes = bottom.subplots()
    axes.imshow(np.vstack([np.hstack(list(row)) for row in rows]))
    axes.set_title("Validation images, their masks, and the latest predictions")
    axes.set_axis_off()
    return figure
