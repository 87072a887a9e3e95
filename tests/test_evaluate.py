import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import save_image

import keras_sod
from keras_sod import InputError


def test_model_and_saved_predictions_have_equal_scores(onnx_model, shapes, tmp_path, cli):
    data = shutil.copytree(shapes, tmp_path / "set")
    expected = keras_sod.evaluate(data, onnx_model)
    assert expected["images"] == 40
    assert expected["s_measure"] > 0.85
    for mode in ("mask", "cutout"):
        keras_sod.predict(data / "images", onnx_model, output=data / "maps", mode=mode)
        flags = f"--data={data}", f"--predictions={data / 'maps'}", f"--json={tmp_path / 'a.json'}"
        status, console_output = cli("evaluate", *flags)
        assert status == 0
        assert json.loads((tmp_path / "a.json").read_text()) == pytest.approx(expected, abs=1e-9)
        assert re.search(rf"S-measure +{expected['s_measure']:.4f}", console_output)


def test_predictions_are_resized_to_mask_size(shapes, tmp_path):
    for path in (shapes / "masks").iterdir():
        save_image(tmp_path / path.name, Image.open(path).resize((128, 128)))
    assert keras_sod.evaluate(shapes, predictions=tmp_path)["mae"] < 0.01


def test_missing_or_corrupt_prediction_raises(shapes, tmp_path):
    maps = shutil.copytree(shapes / "masks", tmp_path / "maps")
    (maps / "003.png").write_text("broken")
    with pytest.raises(InputError, match=r"maps/003\.png"):
        keras_sod.evaluate(shapes, predictions=maps)
    (maps / "003.png").unlink()
    with pytest.raises(InputError, match=r"images/003\.png has none"):
        keras_sod.evaluate(shapes, predictions=maps)


def test_report_is_self_contained_and_escapes_filenames(scene, tmp_path):
    for name, saliency in {'<b a="1">&照片': np.flip(scene[1]), "good": scene[1]}.items():
        for directory, image in zip(
            ("set/images", "set/masks", "<i>"), (*scene, saliency), strict=True
        ):
            save_image(tmp_path / directory / f"{name}.png", image)
    keras_sod.evaluate(tmp_path / "set", predictions=tmp_path / "<i>", report=tmp_path / "report")
    page = (tmp_path / "report/index.html").read_text()
    assert not re.search("<b |<i>|href=", page)
    assert page.index("&lt;b a=&quot;1&quot;&gt;&amp;照片.png") < page.index("good.png")
    assert re.findall('src="(.{10})', page) == ["data:image"] * 3
