"""Adapts any Keras model to what `Predictor`, `evaluate` and `export` run.

That is a model from float32 RGB in 0–255, of shape (batch, height, width, 3) with a fixed height
and width, to float32 probabilities of shape (batch, height, width, 1).
"""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_sod.data.demo import draw_model_input
from keras_sod.errors import InputError, describe_exception
from keras_sod.layers.base import Tensor
from keras_sod.models.saliency_model import SaliencyModel
from keras_sod.utils.image_io import Size

_SCENE_COUNT = 2
# Inputs of this magnitude drive a linear output far outside 0–1, and leave a sigmoid inside.
_STRESS_MAGNITUDE = 1e4
_ROUNDING_MARGIN = 0.01  # one bfloat16 step above 1 is .008
# Neither tanh nor a regression of a 0–1 mask overshoots 0–1 by more than this.
_MAX_OVERSHOOT = 1.0


@dataclass(frozen=True)
class ModelSpec:
    """How to feed a model and read its output."""

    size: Size
    from_logits: bool
    needs_clipping: bool = False  # the output is probabilities, but can leave 0–1


def infer_model_spec(
    model: keras.Model, size: int | Size | None = None, from_logits: bool | None = None
) -> ModelSpec:
    """Validate `model`, and determine whichever of `size` and `from_logits` is None."""
    if from_logits not in (None, True, False):
        raise InputError(f"`from_logits` must be True, False or None; got {from_logits!r}.")
    if not model.built and not model.weights:
        raise InputError(f"Model {model.name!r} is not built. Train it or load its weights first.")
    size = _resolve_input_size(model, size)
    if isinstance(model, SaliencyModel):
        if from_logits not in (None, True):
            raise InputError(f"Model {model.name!r} outputs logits. Omit `from_logits`.")
        return ModelSpec(size, from_logits=True)

    images = draw_probe_images(size)
    noise = np.random.default_rng(0).normal(0, _STRESS_MAGNITUDE, images[:2].shape)
    outputs = _run_probe(model, images)
    if not np.isfinite(outputs).all():
        raise InputError(f"The output of model {model.name!r} is not finite.")
    is_bounded = _is_in_unit_range(outputs) and _is_in_unit_range(_run_probe(model, noise))
    if from_logits is None:
        from_logits = _infer_from_logits(model, outputs, is_bounded)
    elif not from_logits and not _is_in_unit_range(outputs, _MAX_OVERSHOOT):
        raise InputError(
            f"{_describe_range(model, outputs)}, which are not probabilities. Pass "
            "`from_logits=True` for logits, or rescale the output to 0–1."
        )
    return ModelSpec(size, bool(from_logits), needs_clipping=not (from_logits or is_bounded))


def build_probability_model(model: keras.Model, spec: ModelSpec) -> keras.Model:
    """Return a model that shares `model`'s weights and outputs probabilities of `spec.size`."""
    if isinstance(model, SaliencyModel):
        return model.probability_model()
    images = keras.Input((*spec.size, 3), dtype="float32", name="images")
    return keras.Model(images, _ProbabilityAdapter(model, spec)(images))


def draw_probe_images(size: Size) -> np.ndarray:
    """Return a fixed float32 batch of generated scenes and their negatives."""
    rng = np.random.default_rng(0)
    scenes = np.array([draw_model_input(rng, size) for _ in range(_SCENE_COUNT)], np.float32)
    return np.concatenate([scenes, 255 - scenes])


class _ProbabilityAdapter(keras.layers.Layer):
    def __init__(self, model: keras.Model, spec: ModelSpec) -> None:
        super().__init__(dtype="float32", name="probability_adapter")
        self.model, self.spec = model, spec

    def build(self, input_shape: tuple) -> None:
        """Defined, like `compute_output_shape`, so that Keras never traces the user's model."""

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:3], 1)

    def call(self, images: Tensor) -> Tensor:
        maps = _compute_maps(self.model, images)
        if len(maps.shape) == 3:
            maps = ops.expand_dims(maps, -1)
        if tuple(maps.shape[1:3]) != self.spec.size:
            maps = ops.image.resize(maps, self.spec.size, data_format="channels_last")
        if self.spec.from_logits:
            return ops.sigmoid(maps)
        return ops.clip(maps, 0, 1) if self.spec.needs_clipping else maps


def _compute_maps(model: keras.Model, images: Tensor) -> Tensor:
    """Run `model` in inference mode, and return its only output in float32."""
    is_functional = isinstance(model, keras.Function)
    inputs = tree.pack_sequence_as(model.input, [images]) if is_functional else images
    outputs = tree.flatten(model(inputs, training=False))
    if len(outputs) != 1:
        raise InputError(
            f"Model {model.name!r} has {len(outputs)} outputs. Pass a model that returns only the "
            "saliency map, such as keras.Model(model.input, model.outputs[0])."
        )
    return ops.cast(outputs[0], "float32")


def _run_probe(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Return the output for `images`, after validating its shape."""
    try:
        maps = ops.convert_to_numpy(_compute_maps(model, ops.convert_to_tensor(images, "float32")))
    except InputError:
        raise
    except Exception as error:  # the user's layers can raise anything
        raise InputError(
            f"Model {model.name!r} failed on RGB images of shape {images.shape}: "
            f"{describe_exception(error)}."
        ) from error
    is_map = maps.ndim >= 3 and maps.shape[3:] in ((), (1,)) and min(maps.shape[1:3]) > 1
    if not is_map or len(maps) != len(images):
        raise InputError(
            f"Model {model.name!r} must output one map per image, of shape (batch, height, width, "
            f"1) or (batch, height, width); got {maps.shape} for input {images.shape}. If it has "
            "several channels, select the foreground's."
        )
    return maps


def _has_graph(model: keras.Model) -> bool:
    """Whether `model` is functional or Sequential."""
    return bool(getattr(model, "inputs", None))


def _resolve_input_size(model: keras.Model, size: int | Size | None) -> Size:
    shapes = [tuple(x.shape) for x in model.inputs] if _has_graph(model) else [(None,) * 4]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][3] not in (3, None):
        raise InputError(
            f"Model {model.name!r} must have one input of shape (batch, height, width, 3); got "
            f"{', '.join(map(str, shapes))}."
        )
    fixed_size = shapes[0][1:3]
    if size is None:
        if None in fixed_size:
            raise InputError(
                f"Model {model.name!r} has no fixed input size. Pass `size`: the side, or the "
                "height and width, that it was trained at."
            )
        return fixed_size
    sides: Any = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(x, int | np.integer) and x > 1 for x in sides):
        raise InputError(f"`size` must be an integer above 1, or a pair of them; got {size!r}.")
    if any(fixed not in (None, side) for fixed, side in zip(fixed_size, sides, strict=True)):
        raise InputError(
            f"Model {model.name!r} has the fixed input size {fixed_size}, but `size` is {size}."
        )
    return int(sides[0]), int(sides[1])


def _infer_from_logits(model: keras.Model, outputs: np.ndarray, is_bounded: bool) -> bool:
    """Decide from the last layer, the compiled loss and the range of the probe `outputs`."""
    activation = _get_output_activation(model)
    if activation is keras.activations.sigmoid and _is_in_unit_range(outputs):
        return False
    is_linear = activation is keras.activations.linear
    loss_takes_logits = _get_loss_from_logits(model)
    if loss_takes_logits is None:
        if outputs.min() < -_MAX_OVERSHOOT - _ROUNDING_MARGIN:
            return True
        if is_bounded and not is_linear and np.ptp(outputs) > 0:
            return False
    elif loss_takes_logits:
        if is_linear or not is_bounded:
            return True
    elif _is_in_unit_range(outputs, _MAX_OVERSHOOT):
        return False
    raise InputError(
        f"{_describe_range(model, outputs)}. Cannot determine whether they are logits or "
        "probabilities. Pass `from_logits=True` or `from_logits=False`."
    )


def _get_output_activation(model: keras.Model) -> Any:
    """Return the activation function of the last operation, or None if it has none."""
    if not _has_graph(model):
        return None
    last = model.layers[-1] if isinstance(model, keras.Sequential) else model.operations[-1]
    if isinstance(last, keras.Model):
        return _get_output_activation(last)
    if not type(last).__module__.startswith("keras."):
        return None  # a custom layer may apply its `activation` anywhere
    if type(last).__name__ == "Sigmoid":  # the operation behind `ops.sigmoid`
        return keras.activations.sigmoid
    return getattr(last, "activation", None)


def _get_loss_from_logits(model: keras.Model) -> bool | None:
    """Return whether the compiled loss takes logits, or None if that is unknown."""
    losses = tree.flatten(getattr(model, "loss", None))
    if len(losses) != 1:
        return None
    [loss] = losses
    if hasattr(loss, "from_logits"):
        return bool(loss.from_logits)
    # Keras's other losses compare the output with the mask as it is.
    is_builtin = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.")
    return False if is_builtin else None


def _is_in_unit_range(values: np.ndarray, margin: float = _ROUNDING_MARGIN) -> bool:
    """NaN, which a stress input can cause in float16, does not count as out of range."""
    return not ((values < -margin) | (values > 1 + margin)).any()


def _describe_range(model: keras.Model, outputs: np.ndarray) -> str:
    return f"Model {model.name!r} outputs values from {outputs.min():.3g} to {outputs.max():.3g}"
