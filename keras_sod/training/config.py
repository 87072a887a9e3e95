"""Resolves the arguments of `train` to a model's options, its initial weights and a recipe."""

import dataclasses
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_sod import pretrained
from keras_sod.backbones import get_backbone
from keras_sod.errors import InputError
from keras_sod.models.config import ModelOptions
from keras_sod.models.loading import load_saliency_model
from keras_sod.models.paths import locate_model
from keras_sod.models.registry import get_model_options
from keras_sod.models.saliency_model import SaliencyModel, get_size_divisor, validate_size
from keras_sod.training.recipes import Recipe, get_named_recipe
from keras_sod.utils.files import PathLike, compute_digest
from keras_sod.utils.image_io import Size

DEFAULT_MODEL = "pfaunet-lite"
_DEMO_SIZE, _DEMO_RECIPE = 64, {"minutes": 1.5, "batch_size": 4}


@dataclass(frozen=True)
class RunConfig:
    name: str
    options: ModelOptions
    recipe: Recipe
    backbone_weights: PathLike | None
    init: PathLike | None
    initial_model: SaliencyModel | None  # what `init` holds
    overrides: dict[str, Any]  # the recipe's name, and the fields that the user set

    @property
    def batch_shapes(self) -> list[Size]:
        """The valid (height, width) nearest to each of the recipe's scales."""
        step, (height, width) = get_size_divisor(self.options), self.options.shape
        return [
            (max(round(height * x / step), 1) * step, max(round(width * x / step), 1) * step)
            for x in self.recipe.scales
        ]

    def find_best_row(self, history: list[dict[str, float]]) -> dict[str, float] | None:
        """The highest IoU, and of equals the lowest MAE. Step 0 competes only in a fine-tune."""
        rows = [row for row in history if row["step"] or self.initial_model]
        is_trained = any(row["step"] for row in rows)
        return max(rows, key=lambda row: (row["val_iou"], -row["val_mae"])) if is_trained else None

    def describe_run(self, teacher: SaliencyModel | None) -> dict[str, dict[str, Any]]:
        """Return the sections of `recipe.json`, but for that of the data."""
        digests = {
            "init_content": _compute_weights_digest(self.init, self.initial_model),
            "teacher_content": _compute_weights_digest(self.recipe.teacher, teacher),
        }
        if self.backbone_weights and os.path.isfile(self.backbone_weights):  # not needed to resume
            digests["backbone_content"] = compute_digest(Path(self.backbone_weights))
        start: dict[str, Any] = {"model": self.name, "init": self.init and Path(self.init).name}
        start["pretrained_encoder"] = self.backbone_weights is not None
        return {
            "start": start | {name: digest for name, digest in digests.items() if digest},
            "options": dataclasses.asdict(self.options),
            "recipe": dataclasses.asdict(self.recipe),
            "asked": self.overrides,
        }


def _compute_weights_digest(source: PathLike | None, model: SaliencyModel | None) -> str | None:
    """None for a bundled model, which an upgrade may improve while a run is paused."""
    if model is None or locate_model(source).parent == pretrained.DIRECTORY:
        return None
    return hashlib.sha256(b"".join(x.tobytes() for x in model.get_weights())).hexdigest()[:16]


def resolve_run_config(
    model: str | None,
    init: PathLike | None,
    backbone_weights: PathLike | None,
    recipe: str,
    settings: dict[str, Any],
    is_demo: bool = False,
    replica_count: int = 1,
) -> RunConfig:
    overrides = {key: value for key, value in settings.items() if key in Recipe.get_field_names()}
    option_overrides = {key: value for key, value in settings.items() if key not in overrides}
    if overrides.get("teacher"):
        overrides["teacher"] = os.fspath(overrides["teacher"])
    initial = None if init is None else load_saliency_model(init)
    backbone_weights = None if backbone_weights == "none" or initial else backbone_weights
    preset = pretrained.MODELS.get(recipe)
    name = model or (initial.name if initial else preset.architecture if preset else DEFAULT_MODEL)
    if initial is None:
        options = get_model_options(name, **option_overrides)
    else:
        options = initial.options.override(**option_overrides)
        if name != initial.name or options.override(size=initial.options.size) != initial.options:
            raise InputError(
                f"`init` is a {initial.name}, and fixes all of the model but its `size`. "
                "Omit `model` and the model's other options."
            )
    if is_demo and "size" not in settings:
        divisor = get_size_divisor(options)
        options = options.override(size=round(_DEMO_SIZE / divisor) * divisor)
    validate_size(options)

    # The default recipe depends on which weights are trained already.
    backbone, is_random = get_backbone(options.backbone), not (initial or backbone_weights)
    learning_rate, encoder_rate = backbone.fine_tuning_rates if initial else backbone.training_rates
    base = get_named_recipe(
        recipe,
        options,
        batch_size=Recipe.batch_size * replica_count,
        learning_rate=learning_rate,
        encoder_rate=1.0 if is_random else encoder_rate,
        # Stored statistics do not describe the outputs of a newly initialized stem.
        freeze_norm=bool(initial) or (backbone.is_fully_pretrained and not is_random),
    )
    resolved = base.override(**_DEMO_RECIPE if is_demo else {}).override(**overrides)
    overrides = {"recipe": recipe, **overrides}
    return RunConfig(name, options, resolved, backbone_weights, init, initial, overrides)
