"""Training steps in each framework: by default `fpn` on ResNet-18, with AdamW and BCE + IoU.

This also runs in the peers' environment, so each function imports what it needs. Each returns a
function that enqueues one step and returns its loss.
"""

import itertools
import json
import os
import sys
import time

import numpy as np

SIZE, WIDTH = 256, 32
BATCH_SIZE = int(os.environ.get("BENCHMARK_BATCH_SIZE", 8))
WEIGHTS = None if os.environ.get("HF_HUB_OFFLINE") else "imagenet"
FPN = {"name": "fpn", "backbone": "resnet18", "size": SIZE, "width": WIDTH, "finest_stride": 4}


def make_batch(size=SIZE):
    samples = np.random.default_rng(0).uniform(0, 1, (BATCH_SIZE, size, size, 4)).astype("float32")
    return 255 * samples[..., :3], samples[..., 3:].round()


def create_model(options, portable_layer=None):
    """`portable_layer` names a class whose instances do not use their CPU kernels."""
    import keras_sod
    from keras_sod.backbones import get_backbone
    from keras_sod.layers.traversal import list_layers
    from keras_sod.models.registry import get_model_options
    from keras_sod.models.saliency_model import use_dtype_policy
    from keras_sod.utils.hardware import select_precision

    precision = select_precision(get_backbone(get_model_options(**options).backbone).has_depthwise)
    with use_dtype_policy(precision if precision == "float32" else f"mixed_{precision}"):
        model = keras_sod.create_model(backbone_weights=WEIGHTS, **options)
    for layer in list_layers(model):
        if portable_layer in [base.__name__ for base in type(layer).__mro__]:
            layer.use_cpu_kernels = False
    return model


def create_train_step(options=FPN, portable_layer=None, **recipe):
    from keras_sod.utils.tf_setup import start_tensorflow

    start_tensorflow()
    import tensorflow as tf

    from keras_sod.training.distribution import DistributionContext
    from keras_sod.training.recipes import Recipe
    from keras_sod.training.trainer import Trainer

    context, model = DistributionContext(), create_model(options, portable_layer)
    trainer = Trainer(model, Recipe(batch_size=BATCH_SIZE, **recipe), context)
    batches = itertools.repeat([tf.identity(x) for x in make_batch(model.options.shape[0])])
    return lambda: trainer.run_step(batches, 1e-5)


def create_fit_step():
    from keras_sod.utils.tf_setup import start_tensorflow

    start_tensorflow()
    import keras

    from keras_sod.losses import HybridLoss

    model = create_model(FPN)
    model.compile(keras.optimizers.AdamW(1e-5), HybridLoss(("bce", "iou"), from_logits=True))
    return bind_train_function(model, *make_batch())


def bind_train_function(model, images, masks):
    """The function that `fit` calls for each batch."""
    import tensorflow as tf

    model.make_train_function()
    batches = itertools.repeat((tf.identity(images), tf.identity(masks)))
    return lambda: model.train_function(batches)["loss"]


def create_baseline_step(options=FPN, **recipe):
    """The trainer of release 0.3.0, whose checkout must be on PYTHONPATH."""
    from keras_sod.quiet import start_tensorflow

    start_tensorflow()
    from keras_sod.models.catalog import model_options
    from keras_sod.training.devices import Devices, fastest_precision
    from keras_sod.training.learner import Learner
    from keras_sod.training.recipe import Recipe

    import keras_sod
    from keras_sod.backbones import BACKBONES
    from keras_sod.models.saliency_model import dtype_policy

    devices = Devices()
    precision = fastest_precision(BACKBONES[model_options(**options).backbone].has_depthwise)
    with dtype_policy(precision if precision == "float32" else f"mixed_{precision}"):
        model = keras_sod.create_model(backbone_weights=WEIGHTS, **options)
    learner = Learner(model, Recipe(batch_size=BATCH_SIZE, **recipe), devices)
    images, masks = make_batch(model.options.shape[0])
    batches = itertools.repeat([np.concatenate([images, 255 * masks], -1).astype("uint8")])
    return lambda: learner.step(batches, 1e-5, 1)


def create_plain_keras_step():
    """The same network from stock layers, in float32 with Keras's defaults."""
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    import keras
    from keras import layers

    from keras_sod.losses import HybridLoss

    def apply_conv(x, filters, size=3, strides=1, relu=True):
        x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
        x = layers.BatchNormalization()(x)
        return layers.ReLU()(x) if relu else x

    def upsample(x, factor):
        return layers.UpSampling2D(factor, interpolation="bilinear")(x)

    images = keras.Input((SIZE, SIZE, 3))
    x, skips = layers.MaxPooling2D(3, 2, "same")(apply_conv(images, 64, 7, 2)), []
    for stage in range(4):
        for strides in (2 if stage else 1, 1):
            y = apply_conv(apply_conv(x, 64 << stage, strides=strides), 64 << stage, relu=False)
            x = layers.ReLU()(y + (apply_conv(x, 64 << stage, 1, 2, False) if strides > 1 else x))
        skips.append(apply_conv(x, WIDTH))
    x = skips.pop()
    for skip in reversed(skips):
        x = apply_conv(skip + upsample(x, 2), WIDTH)
    model = keras.Model(images, upsample(layers.Conv2D(1, 3, padding="same")(x), 4))
    model.compile(keras.optimizers.AdamW(1e-5), HybridLoss(("bce", "iou"), from_logits=True))
    images, masks = make_batch()
    return bind_train_function(model, images / 255, masks)


def create_pytorch_step(freeze_norm, bfloat16, compiles=False):
    import timm
    import torch
    from torch import nn
    from torch.nn import functional

    def create_conv(channels):
        layer = nn.Conv2d(channels, WIDTH, 3, padding=1, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True))

    encoder = timm.create_model("resnet18.a1_in1k", bool(WEIGHTS), features_only=True)
    skips = nn.ModuleList(create_conv(64 << stage) for stage in range(4))
    fusions, head = (
        nn.ModuleList(create_conv(WIDTH) for _ in range(3)),
        nn.Conv2d(WIDTH, 1, 3, padding=1),
    )
    device, torch.backends.cudnn.benchmark = "cuda" if torch.cuda.is_available() else "cpu", True
    model = nn.ModuleList([encoder, skips, fusions, head]).to(
        device, memory_format=torch.channels_last
    )
    for layer in encoder.modules():
        if freeze_norm and isinstance(layer, nn.BatchNorm2d):
            layer.eval().requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    images, masks = (torch.tensor(x, device=device).permute(0, 3, 1, 2) for x in make_batch())
    images = (images / 255).contiguous(memory_format=torch.channels_last)

    def compute_loss():
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            *finer, x = (skip(f) for skip, f in zip(skips, encoder(images)[1:], strict=True))
            for fusion, skip in zip(fusions, reversed(finer), strict=True):
                x = fusion(skip + functional.interpolate(x, scale_factor=2, mode="bilinear"))
            x = head(x)
        logits = functional.interpolate(x.float(), scale_factor=4, mode="bilinear")
        intersection, total = (
            y.sum((1, 2, 3)) for y in (logits.sigmoid() * masks, logits.sigmoid() + masks)
        )
        loss = functional.binary_cross_entropy_with_logits(logits, masks)
        return loss + (1 - intersection / (total - intersection)).mean()

    forward = torch.compile(compute_loss) if compiles else compute_loss

    def run_step():
        loss = forward()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return run_step


def serve_timings(factory, arguments):
    """For each line of input, print the images/s of that many steps."""
    run_step = globals()[factory](**json.loads(arguments))
    for line in itertools.chain(["3"], sys.stdin):  # the first is a warm-up
        started_at = time.perf_counter()
        float([run_step() for _ in range(int(line))][-1])  # waits for the device
        print(int(line) * BATCH_SIZE / (time.perf_counter() - started_at), flush=True)


if __name__ == "__main__":
    serve_timings(*sys.argv[1:])
