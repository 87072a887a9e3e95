"""Records features for `test_backbones.py`. Needs torch, timm and transformers; the tests do not.

python tests/references/record_encoders.py
"""

import json
from pathlib import Path

import numpy as np

TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet34": "resnet34.a1_in1k",
    "resnet34-basnet": "resnet34.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "mobilenetv4-small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
}
REFERENCE_PATH = Path(__file__).with_name("encoders.json")


def make_probe_images(height=64):
    return np.random.RandomState(0).randn(1, height, 96, 3).astype("float32")


def make_probe_stem():
    """Return a 1×1 kernel with 64 filters that replaces BASNet's stem, which timm lacks."""
    return np.random.RandomState(1).randn(3, 64).astype("float32") / 4


def summarize_feature(feature):
    """Return shape, mean, scale, the 4 values of largest magnitude and 12 at random indices."""
    values = feature.ravel()
    indices = [*np.argsort(-abs(values))[:4], *np.random.RandomState(2).choice(values.size, 12)]
    return {
        "shape": feature.shape,
        "mean": float(values.mean()),
        "scale": float(abs(values).max()),
        "values": {int(index): round(float(values[index]), 6) for index in indices},
    }


def compute_timm_features(name):
    import timm
    import torch

    model = timm.create_model(TIMM_NAMES[name], pretrained=True).eval()
    x = torch.tensor(make_probe_images()).permute(0, 3, 1, 2)
    if name == "vgg16":
        boundaries = (0, 4, 9, 16, 23, 30)
        stages = [model.features[boundaries[i] : boundaries[i + 1]] for i in range(5)]
    elif name == "mobilenetv4-small":
        stages = [torch.nn.Sequential(model.conv_stem, model.bn1), *model.blocks[:4]]
    elif name == "efficientnet-b0":
        stages = [torch.nn.Sequential(model.conv_stem, model.bn1), *model.blocks]
    elif name == "resnet34-basnet":
        x = torch.tensor(make_probe_images() @ make_probe_stem()).permute(0, 3, 1, 2).relu()
        stages = [model.layer1, model.layer2, model.layer3, model.layer4]
    else:
        stem = torch.nn.Sequential(model.conv1, model.bn1, model.act1)
        first_stage = torch.nn.Sequential(model.maxpool, model.layer1)
        stages = [stem, first_stage, model.layer2, model.layer3, model.layer4]
    features = {}
    with torch.no_grad():
        for stage in stages:
            x = stage(x)
            features[64 // x.shape[2]] = x.permute(0, 2, 3, 1).numpy().copy()
    return features


def compute_dinov2_features(name):
    import torch
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(f"facebook/{name}").eval()
    x = torch.tensor(make_probe_images(72)).permute(0, 3, 1, 2)
    x = torch.nn.functional.interpolate(x, (3 * 14, 4 * 14), mode="bilinear")
    with torch.no_grad():
        states = model(x, output_hidden_states=True).hidden_states
        tokens = torch.cat([model.layernorm(states[block]) for block in (3, 6, 9, 12)], -1)
    return {24: tokens[:, 1:].reshape(1, 3, 4, -1).numpy()}


if __name__ == "__main__":
    encoders = {name: compute_timm_features(name) for name in TIMM_NAMES}
    encoders |= {name: compute_dinov2_features(name) for name in ("dinov2-small", "dinov2-base")}
    lines = [
        f'"{name}/{stride}": {json.dumps(summarize_feature(feature))}'
        for name, features in encoders.items()
        for stride, feature in features.items()
    ]
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
