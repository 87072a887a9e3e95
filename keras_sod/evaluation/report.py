"""The self-contained HTML report: metrics, curves and the lowest-scoring images."""

import base64
import io
from collections.abc import Callable
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_sod.data.pairs import Pair
from keras_sod.evaluation.aggregation import SUBSET_LABELS, DatasetScores, format_table_rows
from keras_sod.evaluation.metrics import ImageScores
from keras_sod.utils.files import has_marker
from keras_sod.utils.image_io import UInt8Array, read_image, resize
from keras_sod.utils.image_writing import encode_image

_WORST_CASE_COUNT = 12
_THUMBNAIL_SIDE = 240
# `is_report` recognizes the reports of every release by this text, so it must not change.
_CASES_CAPTION = "<p>Each shows the photo, its mask and the prediction.</p>"
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere }
td, th { padding: .2em 1em; text-align: right; border-bottom: 1px solid #ddd }
tr > :first-child { text-align: left }
table { border-collapse: collapse }
img { max-width: 100% }
.cases { display: grid; grid-template-columns: 1fr 1fr; gap: 1.2em }
figure { margin: 0 }
figcaption { font-size: .85em; overflow-wrap: anywhere }
"""


def is_report(path: Path) -> bool:
    return has_marker(path, _CASES_CAPTION.encode())


def render_report(
    title: str, scores: DatasetScores, read_maps: Callable[[Pair], tuple[UInt8Array, UInt8Array]]
) -> str:
    header = "".join(f"<th>{label}</th>" for label in ("", *SUBSET_LABELS))
    rows = "".join(
        f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>"
        for row in format_table_rows(scores.compute_summary())
    )
    ranked = sorted(zip(scores.pairs, scores.images, strict=True), key=lambda x: x[1].s_measure)
    cases = "\n".join(
        _render_case(pair, image, *read_maps(pair)) for pair, image in ranked[:_WORST_CASE_COUNT]
    )
    description = "Precision against recall, and F-measure against threshold"
    curves = _render_image_tag(_plot_curves(scores), "png", description)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<table><tr>{header}</tr>{rows}</table>
<h2>Curves</h2>
{curves}
<h2>Worst cases, by S-measure</h2>
{_CASES_CAPTION}
<div class="cases">{cases}</div>
</html>
"""


def _plot_curves(scores: DatasetScores) -> bytes:
    figure = Figure(figsize=(10, 4), layout="constrained")
    pr_axes, f_axes = figure.subplots(1, 2)
    pr_axes.plot(scores.compute_mean_curve("recall"), scores.compute_mean_curve("precision"))
    pr_axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    f_axes.plot(np.arange(255, -1, -1), scores.compute_mean_curve("f_curve"))
    f_axes.set(xlabel="Threshold", ylabel="F-measure", xlim=(0, 255), ylim=(0, 1))
    for axes in (pr_axes, f_axes):
        axes.grid(alpha=0.3)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _render_case(pair: Pair, scores: ImageScores, saliency: UInt8Array, mask: UInt8Array) -> str:
    height, width = (max(side * _THUMBNAIL_SIDE // max(mask.shape), 1) for side in mask.shape)
    gray_panels = [np.dstack([resize(gray, (height, width))] * 3) for gray in (mask, saliency)]
    panels = [read_image(pair.image_path).to_model_input((height, width)), *gray_panels]
    strip = np.hstack([np.pad(x, ((0, 0), (0, 3), (0, 0)), constant_values=255) for x in panels])
    caption = f"{escape(pair.image_path.name)}: S {scores.s_measure:.3f}, MAE {scores.mae:.3f}"
    image_tag = _render_image_tag(encode_image(strip, "jpeg"), "jpeg", str(pair.image_path))
    return f"<figure>{image_tag}<figcaption>{caption}</figcaption></figure>"


def _render_image_tag(content: bytes, image_format: str, description: str) -> str:
    encoded = base64.b64encode(content).decode()
    return f'<img alt="{escape(description)}" src="data:image/{image_format};base64,{encoded}">'
