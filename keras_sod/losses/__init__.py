"""Losses on saliency maps of shape (batch, height, width, 1).

As in Keras, they take probabilities unless `from_logits=True`. This package's models output logits.
"""

from keras_sod.losses.deep_supervision import DeepSupervisionLoss
from keras_sod.losses.hybrid import HybridLoss
from keras_sod.losses.overlap import CELLoss, IoULoss
from keras_sod.losses.pixelwise import BCELoss
from keras_sod.losses.ssim import SSIMLoss

__all__ = ["BCELoss", "CELLoss", "DeepSupervisionLoss", "HybridLoss", "IoULoss", "SSIMLoss"]
