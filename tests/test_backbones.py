import json

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from references.record_encoders import REFERENCE_PATH, make_probe_images, make_probe_stem

from keras_sod import InputError
from keras_sod.backbones import BACKBONES, create_encoder, weight_loading


@pytest.mark.parametrize("name", BACKBONES)
def test_features_match_pytorch(name):
    encoder = create_encoder(name)
    if not BACKBONES[name].is_fully_pretrained:
        kernel = np.zeros((3, 3, 3, 64), "float32")
        kernel[1, 1] = make_probe_stem() * np.sqrt(1 + 1e-5)
        encoder.get_layer("stem").kernel.assign(kernel)
    features = encoder(make_probe_images(72 if name.startswith("dinov2") else 64))
    pyramid = dict(sorted((int(stride), x) for stride, x in features.items()))
    recorded = {
        k: v for k, v in json.loads(REFERENCE_PATH.read_text()).items() if k.startswith(f"{name}/")
    }
    assert list(recorded) == [f"{name}/{stride}" for stride in pyramid]
    assert max(pyramid) == BACKBONES[name].deepest_stride
    for feature, reference in zip(pyramid.values(), recorded.values(), strict=True):
        assert list(feature.shape) == reference["shape"]
        actual = [np.mean(feature), *np.ravel(feature)[list(map(int, reference["values"]))]]
        expected = [reference["mean"], *reference["values"].values()]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * reference["scale"])


def test_local_weights_file_loads_only_if_it_matches_backbone(tmp_path):
    repository = BACKBONES["resnet18"].repository
    revision = weight_loading.REVISIONS[repository]
    path = hf_hub_download(repository, "model.safetensors", revision=revision)
    local, downloaded = create_encoder("resnet18", path), create_encoder("resnet18")
    np.testing.assert_equal(local.get_weights(), downloaded.get_weights())
    for name, file in [("resnet34", path), ("resnet18", __file__), ("resnet18", tmp_path / "no")]:
        with pytest.raises(InputError, match="`backbone_weights`"):
            create_encoder(name, file)


def test_downloads_pin_commit_hash(monkeypatch):
    def raise_revision(repository, filename, revision):
        raise SystemExit(revision)

    monkeypatch.setattr(weight_loading, "hf_hub_download", raise_revision)
    for backbone in BACKBONES.values():
        with pytest.raises(SystemExit, match=r"^[0-9a-f]{40}$"):
            weight_loading.TorchWeightMapper().load_weights("imagenet", backbone.repository)


def test_failed_download_raises_input_error(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(weight_loading, "hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match="`backbone_weights=none`"):
        create_encoder("resnet18")
