from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_sod.utils.image_io import UInt8Array
from keras_sod.utils.onednn import get_minimum_batch_size


class SavedModelRuntime:
    def __init__(self, path: Path) -> None:
        self._model = tf.saved_model.load(str(path))
        height, width = self._model.input_size[0].numpy().tolist()
        self.size = height, width
        self._batch_size = get_minimum_batch_size()

    def __call__(self, pixels: UInt8Array) -> np.ndarray:
        images = tf.constant(np.stack([pixels] * self._batch_size))
        outputs = self._model.signatures["serving_default"](images=images)
        return outputs["masks"].numpy()[0, ..., 0]


open_model = SavedModelRuntime
