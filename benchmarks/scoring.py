"""Times the `keras-sod evaluate` command against PySODMetrics, on the same maps."""

import json
from pathlib import Path

import keras_sod
from benchmarks.timing import KERAS_SOD_COMMAND, print_header, print_row, time_commands

PEER_SCRIPT = """
import json, pathlib, cv2, py_sod_metrics as peer
measures = [peer.MAE(), peer.Smeasure(), peer.Fmeasure(), peer.WeightedFmeasure(), peer.Emeasure()]
for path in sorted(pathlib.Path("maps").iterdir()):
    saliency, mask = (cv2.imread(f"{x}/{path.name}", 0) for x in ("maps", "every5/masks"))
    for measure in measures:
        measure.step(saliency, mask)
results = {name: value for x in measures for name, value in x.get_results().items()}
scores = dict(mae=results["mae"], s_measure=results["sm"], weighted_f=results["wfm"],
    max_f=results["fm"]["curve"].max(), adaptive_f=results["fm"]["adp"],
    adaptive_e=results["em"]["adp"], mean_e=results["em"]["curve"].mean())
pathlib.Path("peer.json").write_text(json.dumps(scores))
"""


def run_benchmark(setup):
    map_count = len(keras_sod.predict("every5/images", "fast", mode="mask", output="maps"))
    command = [
        *KERAS_SOD_COMMAND,
        "evaluate",
        "--data=every5",
        "--predictions=maps",
        "--json=ours.json",
    ]
    our_seconds, peer_seconds = (
        x.seconds for x in time_commands([command, [setup.peers / "bin/python", "-c", PEER_SCRIPT]])
    )
    our_scores, peer_scores = (json.loads(Path(x).read_text()) for x in ("ours.json", "peer.json"))
    max_difference = max(abs(our_scores[name] - value) for name, value in peer_scores.items())
    print_header("Maps", "PySODMetrics", "`evaluate`", "Largest difference in a measure")
    print_row(
        f"{map_count:,}",
        f"{peer_seconds:.1f} s",
        f"{our_seconds:.2f} s, {peer_seconds / our_seconds:.1f}×",
        f"{max_difference:.1e}",
    )
