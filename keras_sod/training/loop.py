"""The training loop: when to step, validate, call back, save and stop."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from keras_sod.data.pipeline import create_padded_dataset, create_training_dataset
from keras_sod.data.samples import SampleCache
from keras_sod.errors import InputError
from keras_sod.models.saliency_model import SaliencyModel
from keras_sod.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from keras_sod.training.config import RunConfig
from keras_sod.training.run_directory import RunDirectory
from keras_sod.training.trainer import Trainer
from keras_sod.utils.console import console
from keras_sod.utils.progress import display_progress
from keras_sod.utils.signals import defer_stop_signals

MAX_CONSECUTIVE_SKIPS = 25
_VALIDATION_STEPS = (50, 1000)  # validate after each pass over the data, but within these bounds
_GPU_SYNC_STEPS = 10  # the host waits for a GPU only this often, to read the losses


class TrainingLoop:
    """Resumes from the checkpoint. To callbacks, an epoch is the interval between validations."""

    def __init__(
        self,
        trainer: Trainer,
        config: RunConfig,
        samples: tuple[SampleCache, SampleCache],
        directory: RunDirectory,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        self.trainer, self.config, self.directory = trainer, config, directory
        self.recipe, self.context = recipe, context = trainer.recipe, trainer.context
        self._samples, validation_samples = samples
        shards = create_padded_dataset(validation_samples, recipe.batch_size, context.sharding)
        self._validation_dataset = context.distribute_dataset(shards)
        self._steps_per_pass = len(self._samples) / recipe.images_per_step
        self._epoch_steps = int(np.clip(math.ceil(self._steps_per_pass), *_VALIDATION_STEPS))
        self._total_steps = recipe.count_steps(len(self._samples))
        self._skip_count, self._time = 0, time.monotonic()
        self._saved_model: SaliencyModel | None = None  # a copy without optimizer or replicas
        patience = recipe.patience or math.inf
        self._early_stopping = keras.callbacks.EarlyStopping("val_iou", 0, patience, mode="max")
        self._callbacks = keras.callbacks.CallbackList(
            [self._early_stopping, *callbacks],
            model=trainer.model,
            epochs=self._total_steps and math.ceil(self._total_steps / self._epoch_steps),
            steps=self._epoch_steps,
            verbose=1,
        )
        self.state = state = TrainingState()
        if directory.checkpoint.exists():
            self.state = state = load_checkpoint(directory.checkpoint, trainer)
            finished = f"The run in {directory.path} is finished; nothing is trained."
            console.print(finished if state.is_finished else f"Resuming at step {state.step}.")
        if sum(context.all_reduce_max(state.step, -state.step)):
            raise InputError(f"The workers do not all see {directory.checkpoint}. Share it.")

    def run_schedule(self, pause_after: float, checkpoint_minutes: float) -> bool:
        """Train until the schedule ends or `pause_after` minutes elapse. True if interrupted."""
        state, model, saved_at = self.state, self.trainer.model, self.state.seconds
        with defer_stop_signals() as stop_event, display_progress() as update_progress:
            started_at = time.monotonic()
            batches = self._begin_training()
            while True:
                state.seconds, elapsed, is_interrupted, is_stopped = self.context.all_reduce_max(
                    state.seconds,
                    time.monotonic() - started_at,
                    stop_event.is_set(),
                    model.stop_training,
                )
                progress = self._compute_progress(state.step, state.seconds)
                description = f"step {state.step}  loss {state.mean_loss:.3f}"
                update_progress(progress, state.step * self.recipe.images_per_step, description)
                is_epoch_end = state.step % self._epoch_steps == 0 or is_stopped or progress >= 1
                if is_epoch_end:
                    self._end_epoch()
                    is_done = progress >= 1 or model.stop_training
                    state.is_finished = any(self.context.all_reduce_max(is_done))
                must_return = state.is_finished or is_interrupted or elapsed >= 60 * pause_after
                is_due = state.seconds - saved_at >= 60 * checkpoint_minutes
                if self.context.is_chief and (is_epoch_end or must_return or is_due):
                    save_checkpoint(self.directory.checkpoint, self.trainer, state)
                    saved_at = state.seconds
                if must_return:
                    self._callbacks.on_train_end()
                    return bool(is_interrupted)
                self._run_steps(batches, _GPU_SYNC_STEPS if self.context.has_gpu else 1)

    def _begin_training(self) -> Iterator:
        """Validate a new model, and take the first step. Returns the remaining batches."""
        state, recipe, sharding = self.state, self.recipe, self.context.sharding
        start = state.step * recipe.accumulate * len(sharding.local_replicas)
        indices, shapes = tf.data.Dataset.counter(start), self.config.batch_shapes
        dataset = create_training_dataset(
            self._samples, recipe, recipe.batch_size, recipe.seed, indices, shapes, sharding
        )
        batches = iter(self.context.distribute_dataset(dataset))
        result = None if state.step else self.trainer.validate_model(self._validation_dataset)
        self._callbacks.on_train_begin()
        if state.step % self._epoch_steps:
            self._callbacks.on_epoch_begin(state.step // self._epoch_steps)
        self._run_steps(batches, 1)
        if result:  # the row of step 0 takes the first loss, which is that of the same weights
            self._record_validation(replace(state, step=0, seconds=0.0), *result)
        for epoch, row in enumerate(state.history):  # callbacks keep no state across a resume
            if row["step"] or self.config.initial_model:
                self._early_stopping.on_epoch_end(epoch, row)
        return batches

    def _run_steps(self, batches: Iterator, step_count: int) -> None:
        """Enqueue up to `step_count` steps of this epoch, and then read their losses."""
        state, function, losses = self.state, self.trainer.train_function, []
        epoch, first_batch = divmod(state.step, self._epoch_steps)
        if first_batch == 0:
            self._callbacks.on_epoch_begin(epoch)
        if self._total_steps:
            step_count = min(step_count, self._total_steps - state.step)
        trace_count = function.experimental_get_tracing_count()
        for batch in range(first_batch, min(first_batch + step_count, self._epoch_steps)):
            self._callbacks.on_train_batch_begin(batch)
            losses.append(self.trainer.run_step(batches, self._compute_rate(state)))
            state.step += 1
            self._callbacks.on_train_batch_end(batch, {"loss": losses[-1]})
        for loss in map(float, losses):
            self._skip_count = self._skip_count + 1 if math.isnan(loss) else 0
            if self._skip_count >= MAX_CONSECUTIVE_SKIPS:
                raise self._make_divergence_error(f"{self._skip_count} consecutive steps were")
            if not self._skip_count:
                state.updates, state.loss_count = state.updates + 1, state.loss_count + 1
                state.loss_sum += loss
        previous_time, self._time = self._time, time.monotonic()
        if function.experimental_get_tracing_count() == trace_count:  # compiling is not training
            state.seconds += self._time - previous_time

    def _compute_progress(self, step: float, seconds: float) -> float:
        minutes = self.recipe.minutes
        return min(seconds / (60 * minutes), 1) if minutes else step / (self._total_steps or 1)

    def _compute_rate(self, state: TrainingState) -> float:
        """At the middle of the next step, so that the first and the last rate are not 0."""
        step_seconds = state.seconds / state.step if state.seconds else 0.1
        progress = self._compute_progress(state.step + 0.5, state.seconds + step_seconds / 2)
        return self.recipe.compute_learning_rate(progress)

    def _end_epoch(self) -> None:
        with self.trainer.use_averaged_weights():
            scores, preview = self.trainer.validate_model(self._validation_dataset)
            self._record_validation(self.state, scores, preview)
            epoch = (self.state.step - 1) // self._epoch_steps
            logs = {name: self.state.history[-1][name] for name in ("loss", "learning_rate")}
            self._callbacks.on_epoch_end(epoch, logs | scores)
        self.state.loss_sum, self.state.loss_count = 0.0, 0

    def _record_validation(self, state: TrainingState, scores: dict, preview: np.ndarray) -> None:
        if not math.isfinite(scores["val_mae"]):
            raise self._make_divergence_error("the validation predictions were")
        row = {
            "step": state.step,
            "epoch": round(state.step / self._steps_per_pass, 3),
            "minutes": round(state.seconds / 60, 2),
            "learning_rate": self._compute_rate(state),
            "loss": state.mean_loss,
        } | {name: scores[name] for name in ("val_iou", "val_mae")}
        state.history.append(row)
        best = self.config.find_best_row(state.history)
        if self.context.is_chief:
            initial_model = self.config.initial_model
            if best is row or (best and initial_model and not self.directory.model.exists()):
                model = initial_model if initial_model and best is not row else self.trainer.model
                self._saved_model = self._saved_model or self.trainer.model.copy_in_float32()
                self._saved_model.set_weights(model.get_weights())
                self.directory.write_model(self._saved_model)
            self.directory.write_history(state.history, preview)
        console.print(
            f"step {state.step}  epoch {row['epoch']:.1f}  loss {row['loss']:.3f}  validation IoU "
            f"{row['val_iou']:.3f}  MAE {row['val_mae']:.4f}{'  best' * (best is row)}"
        )

    def _make_divergence_error(self, subject: str) -> InputError:
        return InputError(
            f"Training diverged at step {self.state.step}: {subject} not finite "
            f"(`learning_rate={self.recipe.learning_rate:g}`, "
            f"`precision={self.trainer.model.compute_dtype}`). Lower `learning_rate` or use "
            "`precision=float32`, with another `output`."
        )
