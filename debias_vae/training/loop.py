"""The training loop: validation, checkpoint selection, resumption, logging and progress."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from debias_vae import errors, progress
from debias_vae.config import Config
from debias_vae.devices import backend
from debias_vae.models.network import Network, Variables
from debias_vae.storage import lock
from debias_vae.training import interrupts, optimizers, summary_writer
from debias_vae.training.step import NO_CORRUPTION, Corruption
from debias_vae.training.trainer import Trainer, replicate, unreplicate

_MIN_SAVE_INTERVAL_SECONDS = 2.0
_TRAIN_TO_SAVE_TIME_RATIO = 50  # limits saving to 2% of the run time on any storage
_MAX_VALIDATION_IMAGES = 1024  # enough to rank checkpoints that share the images and the noise


class BestCheckpoint(NamedTuple):
    """The variables with the lowest validation loss. Checkpoints depend on the field order.

    Inside the loop, each leaf has a leading axis over the ensemble's members.
    """

    variables: Variables
    validation_loss: Float[np.ndarray, "*members"]
    step: Int[np.ndarray, "*members"]


def _select_best(best: BestCheckpoint, candidate: BestCheckpoint) -> BestCheckpoint:
    """Return, for each member, the checkpoint with the lower validation loss."""
    is_improved = candidate.validation_loss < best.validation_loss

    def select_leaf(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.where(is_improved.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return jax.tree.map(select_leaf, best, candidate)


def subsample_validation_set(config: Config, images: Float[np.ndarray, "V S S C"]) -> np.ndarray:
    """Select the images that rank checkpoints, with a stride in case they are sorted by class.

    Args:
      config: its `validations` field enables subsampling, unless it is 0.
      images: the validation split.

    Returns:
      At most 1,024 evenly spaced images, or all of them.
    """
    return images[:: math.ceil(len(images) / _MAX_VALIDATION_IMAGES) if config.validations else 1]


def _require_finite(tree: object, config: Config, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        suggested_rate = min(config.learning_rate, Config.learning_rate) / 4
        raise errors.UserError(
            f"Training diverged by step {step}; the last finite checkpoint is kept. Train in a new "
            f"workdir with a lower rate, such as --config.learning_rate={suggested_rate:g}."
        )


def train_model(
    model: Network,
    config: Config,
    train_images: Float[np.ndarray, "N S S C"],
    validation_images: Float[np.ndarray, "V S S C"],
    seeds: Sequence[int] | None = None,
    workdir: Path | None = None,
    name: str = "vae",
    corruption: Corruption = NO_CORRUPTION,
) -> list[BestCheckpoint]:
    """Train one copy of a model per seed, data-parallel over all devices.

    Args:
      model: the Flax module.
      config: the optimizer, schedule and batch size.
      train_images: the preprocessed training split.
      validation_images: the preprocessed validation split, which selects the checkpoint.
      seeds: one random seed per member; by default `config.seed` alone.
      workdir: the directory for checkpoints and TensorBoard logs, or None to write nothing. A run
        saved there is resumed, and the caller must ensure that it had the same arguments.
      name: the model's name in paths and progress messages.
      corruption: input noise and weight penalty, for a background model.

    Returns:
      The checkpoint with the lowest validation loss, for each seed.

    Raises:
      UserError: if training diverges, the device count does not divide `config.batch_size`, or a
        checkpoint cannot be read or written.
      KeyboardInterrupt: after saving, if another host received SIGINT or SIGTERM. A signal to this
        host is raised again after saving.
    """
    seeds = seeds or [config.seed]
    validation_images = subsample_validation_set(config, validation_images)
    trainer = Trainer(model, config, seeds, train_images, validation_images, corruption)
    total_steps = trainer.total_steps
    validation_interval = math.ceil(
        total_steps / config.validations
        if config.validations
        else len(train_images) / config.batch_size
    )
    host_state = trainer.init_state()
    best = BestCheckpoint(
        host_state.variables, np.full(len(seeds), np.inf, "f4"), np.zeros(len(seeds), int)
    )

    with contextlib.ExitStack() as stack:
        step, store = 0, None
        if workdir is not None:
            from debias_vae.training.checkpoints import CheckpointStore

            store = stack.enter_context(
                contextlib.closing(CheckpointStore(workdir / "checkpoints" / name))
            )
            step, (host_state, best) = store.restore((host_state, best))
            if step:
                progress.log_message(f"Resuming {name} at step {step} of {total_steps}.")
        # Entered before the writer, so that the logs are flushed before a signal ends the process.
        is_interrupted = stack.enter_context(interrupts.defer_signals()) if store else lambda: False
        writer = summary_writer.SummaryWriter(workdir, name, seeds, step)
        stack.callback(writer.flush)
        progress_bar = stack.enter_context(
            progress.create_progress_bar(f"Training {name}", "step", total_steps, initial=step)
        )
        schedule = backend.jit_unoptimized(optimizers.build_schedule(config, total_steps))
        state, next_save_time = replicate(host_state), time.monotonic() + _MIN_SAVE_INTERVAL_SECONDS

        while step < total_steps:
            step_count = min(
                trainer.steps_per_call,
                validation_interval - step % validation_interval,
                total_steps - step,
            )
            state, losses, (should_stop, should_save) = trainer.run_steps(
                state, step, step_count, (is_interrupted(), time.monotonic() > next_save_time)
            )
            step += step_count
            lock.require_held(workdir or "")
            _require_finite(losses, config, step)
            writer.write_scalar("train/loss", losses.mean(1), step)
            if step % validation_interval == 0 or step == total_steps:
                validation_losses = trainer.compute_validation_losses(state)
                _require_finite(validation_losses, config, step)
                candidate = BestCheckpoint(
                    unreplicate(state.variables), validation_losses, np.full(len(seeds), step)
                )
                best = _select_best(best, candidate)
                writer.write_scalar("validation/loss", validation_losses, step)
                writer.write_scalar(
                    "train/learning_rate", np.full(len(seeds), schedule(step)), step
                )
            progress_bar.set_postfix(loss=f"{losses.mean():.1f}", refresh=False)
            progress_bar.update(step_count)
            if store and (should_stop or should_save or step == total_steps):
                save_start_time, host_state = time.monotonic(), unreplicate(state)
                _require_finite(host_state, config, step)
                writer.flush()
                store.save(step, (host_state, best))
                delay = _TRAIN_TO_SAVE_TIME_RATIO * (time.monotonic() - save_start_time)
                next_save_time = time.monotonic() + max(delay, _MIN_SAVE_INTERVAL_SECONDS)
            if should_stop:
                progress.log_message(
                    f"Stopped and saved at step {step}. Run the same command to resume."
                )
                raise KeyboardInterrupt
    return [jax.tree.map(lambda leaf, i=i: leaf[i], best) for i in range(len(seeds))]
