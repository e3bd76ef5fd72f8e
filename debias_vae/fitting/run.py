"""The start of every fit: lock the workdir, read the images, and resolve the config."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from debias_vae import progress, storage
from debias_vae.config import Config, require_choice
from debias_vae.data import datasets, loader
from debias_vae.data.batch import Source
from debias_vae.devices import backend
from debias_vae.fitting import backbone_selection, intensity
from debias_vae.inference.state import DetectorState, TrainingMetadata
from debias_vae.maths.visible import VISIBLE
from debias_vae.models import vae
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.serialization import detector_file, workdir
from debias_vae.training import trainer


class RunDefaults(NamedTuple):
    """What differs between the commands that fit a detector. The defaults are those of `train`."""

    min_image_count: int = 1  # without a backbone, at least `datasets.MIN_IMAGE_COUNT`
    photo_backbone_size: int = 252
    max_steps: tuple[int, int] | None = None  # without and with a backbone, if `config.steps` is 0
    fingerprint_suffix: str = ""  # keeps other commands out of the workdir


class Run(NamedTuple):
    """The inputs of a fit."""

    config: Config  # resolved
    dataset: datasets.Dataset
    metadata: TrainingMetadata
    backbone: BackboneWeights | None = None
    workdir: Path | None = None
    finished_state: DetectorState | None = None  # the detector that the workdir holds already


def validate_config(config: Config) -> None:
    """Check what would otherwise fail only after the images are read.

    Args:
      config: as the user gave it.

    Raises:
      UserError: if this process or its devices cannot train with `config`.
    """
    backend.require_not_forked()
    vae.build_vae(config, 1)
    require_choice("config.baseline_visible", config.baseline_visible or config.visible, VISIBLE)
    trainer.validate_batch_size(config)


def describe_dataset(dataset: datasets.Dataset, fingerprint_suffix: str = "") -> TrainingMetadata:
    """Identify a dataset.

    Args:
      dataset: the images.
      fingerprint_suffix: is appended to the fingerprint.

    Returns:
      Metadata without the counts of a split.
    """
    fingerprint = datasets.compute_fingerprint(dataset.images.pixels) + fingerprint_suffix
    counts = len(dataset.images.ids), len(dataset.unreadable.ids)
    return TrainingMetadata(storage.escape_path(dataset.source.name), *counts, fingerprint)


@contextlib.contextmanager
def open_run(
    source: Source, config: Config, location: storage.PathLike | None, defaults: RunDefaults
) -> Iterator[Run]:
    """Start or resume a run. For the block, the workdir is locked and the source can be re-read.

    Args:
      source: the images.
      config: as the user gave it.
      location: the workdir, if any.
      defaults: those of the command.

    Yields:
      The run.

    Raises:
      UserError: if there are too few images, the backbone cannot be loaded, or the workdir holds
        another run.
    """
    with contextlib.ExitStack() as stack:
        directory, finished, is_new = None, None, True
        if location is not None:
            directory = stack.enter_context(workdir.lock_workdir(location))
            is_new = not workdir.read_run_metadata(directory)
            config = workdir.restore_config(
                directory, config, *["steps"] * bool(defaults.max_steps)
            )
            is_finished = (directory / detector_file.FILE_NAME).exists()
            finished = detector_file.read_detector(directory) if is_finished else None
        source = stack.enter_context(loader.spool_source(source))
        dataset = datasets.read_dataset(source, config, defaults.min_image_count)
        if (
            is_new
            and not config.intensity_range
            and (band := intensity.learn_intensity_range(dataset))
        ):
            progress.log_message(f"Learned config.intensity_range={band[0]:g},{band[1]:g}.")
            config = dataclasses.replace(config, intensity_range=band)
            dataset = datasets.read_dataset(source, config, defaults.min_image_count)
        if finished is None:
            sizes, photo_size = dataset.images.sizes, defaults.photo_backbone_size
            config, backbone = backbone_selection.resolve_backbone(config, sizes, photo_size)
        else:
            backbone = getattr(finished.scorer_states.embedding, "backbone", None)
        if backbone is None:
            count, qualifier = (
                len(dataset.images.ids),
                "readable " * bool(len(dataset.unreadable.ids)),
            )
            datasets.require_image_count(source.name, count, datasets.MIN_IMAGE_COUNT, qualifier)
        if defaults.max_steps and not config.steps:
            steps = config.get_step_count(len(dataset.images.ids))
            config = dataclasses.replace(
                config, steps=min(steps, defaults.max_steps[backbone is not None])
            )
        metadata = describe_dataset(dataset, defaults.fingerprint_suffix)
        if directory is not None:
            workdir.write_run_metadata(directory, workdir.build_run_metadata(config, metadata))
        yield Run(config, dataset, metadata, backbone, directory, finished)
