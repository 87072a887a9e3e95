"""A run's whole state in one safetensors file, the same on any hardware."""

import dataclasses
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from keras_sod.errors import InputError
from keras_sod.training.optimizers import ReplicaUpdater
from keras_sod.training.trainer import Trainer
from keras_sod.utils.files import write_atomically

FORMAT_VERSION = 2


@dataclass
class TrainingState:
    step: int = 0  # it alone determines the position in the data
    updates: int = 0  # steps, less those that were skipped
    seconds: float = 0.0
    loss_sum: float = 0.0  # since the last validation
    loss_count: int = 0
    is_finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def mean_loss(self) -> float:
        return self.loss_sum / self.loss_count if self.loss_count else float("nan")


def save_checkpoint(path: Path, trainer: Trainer, state: TrainingState) -> None:
    tensors: dict[str, np.ndarray] = {}
    for variable, shapes in _list_entries(trainer, trainer.updaters[0]):
        parts = np.split(np.ravel(variable), np.cumsum([math.prod(x) for x in shapes.values()]))
        tensors |= {
            key: part.reshape(shapes[key]) for key, part in zip(shapes, parts, strict=False)
        }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "position": json.dumps(dataclasses.asdict(state)),
    }
    with write_atomically(path, durable=True) as temporary_path:
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        try:
            save_file(tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        temporary_path.chmod(default_mode)  # safetensors lets only the owner read


def load_checkpoint(path: Path, trainer: Trainer) -> TrainingState:
    try:
        with safe_open(path, "np") as file:
            metadata, stored_keys = file.metadata(), set(file.keys())
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} was saved by a newer keras_sod. Upgrade to resume it.")
            state = TrainingState(**json.loads(metadata["position"]))
            # Version 1 lacks these. A run may also resume in float16 from another precision.
            loss_scale = json.loads(metadata.get("loss_scale", "null")) or 2.0**15
            defaults = {"iterations": state.updates, "loss_scale/0": loss_scale, "loss_scale/1": 0}
            for updater in trainer.updaters:
                for variable, keys in _list_entries(trainer, updater):
                    parts = [file.get_tensor(x) if x in stored_keys else defaults[x] for x in keys]
                    variable.assign(np.concatenate(parts, axis=None).reshape(variable.shape))
    except (SafetensorError, OSError, KeyError) as error:
        message = f"Cannot resume from {path}: {error}. Start a new run with another `output`."
        raise InputError(message) from error
    for group in (group for updater in trainer.updaters for group in updater.groups):
        group.vector.assign(group.read_weights())
    return state


def _list_entries(trainer: Trainer, updater: ReplicaUpdater) -> Iterator[tuple[Any, dict]]:
    """Yield each variable, with the keys and shapes of the tensors that it is made of."""
    model = trainer.model
    seeds = [x for x in model.variables if x.name == "seed_generator_state"]
    for prefix, variables in (("weights", model.weights), ("seeds", seeds)):
        yield from ((x, {f"{prefix}/{index}": x.shape}) for index, x in enumerate(variables))
    indices = {id(weight): index for index, weight in enumerate(model.weights)}
    moments = ("momentum", "velocity") if trainer.recipe.optimizer == "adamw" else ("momentum",)
    for group in updater.groups:
        yield group.optimizer.iterations, {"iterations": ()}
        for offset, name in enumerate(moments if group.lr_multiplier else ()):
            keys = {
                f"optimizer/{i * len(moments) + offset}": x.shape for i, x in group.weights.items()
            }
            yield group.get_slot(name), keys
        if trainer.recipe.ema:
            weights = (trainer.updated_weights[index] for index in group.weights)
            yield (
                group.get_slot("average"),
                {f"averages/{indices[id(x)]}": x.shape for x in weights},
            )
    if model.compute_dtype == "float16":
        yield updater.optimizer.dynamic_scale, {"loss_scale/0": ()}
        yield updater.optimizer.step_counter, {"loss_scale/1": ()}
