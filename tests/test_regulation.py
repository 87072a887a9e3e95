import numpy as np
import pytest
from PIL import Image
from support import TINY

import keras_sod
from keras_sod import InputError


def test_single_image_weights_match_dataset_weights(trained, shapes, tmp_path, cli):
    regulation = keras_sod.measure_regulation(trained, data=shapes)
    single = keras_sod.measure_regulation(trained, shapes / "images/002.png")
    assert list(regulation.weights) == ["fusion2", "fusion3", "ieo3", "ieo4", "ieo5"]
    assert single.weights["fusion2"]["g2"] == pytest.approx(regulation.weights["fusion2"]["g2"][2])
    assert regulation.weights["fusion2"]["g2"].std() > 0
    assert sum(regulation.weights["ieo4"].values()) == pytest.approx(np.full(40, 3))
    assert regulation.object_fractions[2] == np.mean(Image.open(shapes / "masks/002.png")) / 255
    for index, source in enumerate([shapes / "images/002.png", f"--data={shapes}"]):
        plot = tmp_path / f"{index}.png"
        status, output_text = cli(
            "regulation", source, f"--model={trained.folder}", f"--output={plot}"
        )
        assert (status, Image.open(plot).size) == (0, (1200, 640))
        assert "peripheral" in output_text


def test_fixed_from_uses_mean_weights_of_trained_model(trained, shapes, tmp_path):
    run = keras_sod.train(
        "prnet-lite", shapes, output=tmp_path, fixed_from=trained, steps=1, **TINY
    )
    dynamic, fixed = (keras_sod.measure_regulation(x, data=shapes).weights for x in (trained, run))
    # Otherwise the neutral weight 1 would pass the comparison below.
    assert max(abs(values.mean() - 1) for values in dynamic["fusion3"].values()) > 0.02
    for name, values in fixed["fusion3"].items():
        assert np.ptp(values) == 0
        assert values[0] == pytest.approx(dynamic["fusion3"][name].mean(), abs=0.01)


def test_model_without_pr_block_is_rejected(shapes, tmp_path):
    keras_sod.create_model("fpn", **TINY).save(tmp_path / "a.keras")
    with pytest.raises(InputError, match="no PR block"):
        keras_sod.measure_regulation(tmp_path / "a.keras", data=shapes)
