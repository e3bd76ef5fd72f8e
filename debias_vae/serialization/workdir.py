"""A workdir belongs to one run. Its run metadata says which, and keeps other runs out."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from debias_vae import distributed, storage
from debias_vae.config import Config, replace_fields
from debias_vae.errors import UserError
from debias_vae.inference.state import DetectorState, TrainingMetadata
from debias_vae.serialization import detector_file, migrations, thumbnails
from debias_vae.storage import lock, saving

_MAX_LISTED_DIFFERENCES = 4


@contextlib.contextmanager
def lock_workdir(workdir: storage.PathLike) -> Iterator[Path]:
    """Create a workdir, and keep other runs out of it for the block.

    Args:
      workdir: a directory on a disk or in a bucket.

    Yields:
      Its path.

    Raises:
      UserError: if it cannot be written, or another run holds its lock.
    """
    directory = saving.create_directory(workdir)
    with contextlib.ExitStack() as stack:
        distributed.run_on_primary_host(
            lambda: stack.enter_context(lock.acquire_exclusive(directory))
        )
        yield directory


def build_run_metadata(config: Config, metadata: TrainingMetadata) -> dict[str, Any]:
    """Collect what must be equal for two runs to share a workdir.

    Args:
      config: the run's, with the backbone resolved.
      metadata: identifies its images.

    Returns:
      The contents of debias_vae.json.
    """
    data = {"data": f"{metadata.image_count:,} images with fingerprint {metadata.fingerprint}"}
    absent = migrations.get_absent_fields(metadata)
    return data | {f"config.{k}": value for k, value in vars(config).items() if k not in absent}


def read_run_metadata(directory: Path) -> dict[str, Any]:
    """Identify the run that a workdir holds.

    Args:
      directory: the workdir.

    Returns:
      The recorded metadata, that of a detector that was copied there alone, or nothing.

    Raises:
      UserError: if the metadata is damaged, or there are checkpoints without it.
    """
    if (path := directory / storage.WORKDIR_MARKER).exists():
        try:
            return dict(json.loads(path.read_text()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged. Use a new workdir, or delete this one.") from error
    if (directory / detector_file.FILE_NAME).exists():
        state = detector_file.read_detector(directory)
        return build_run_metadata(state.config, state.metadata)
    if (directory / "checkpoints" / "vae").exists():
        raise UserError(f"{directory} holds checkpoints of an unknown run. Use a new workdir.")
    return {}


def restore_config(directory: Path, config: Config, *field_names: str) -> Config:
    """Fill in what `config` leaves open from the run that a workdir holds.

    Args:
      directory: the workdir.
      config: as the user gave it.
      *field_names: fields to restore, besides those that every run resolves.

    Returns:
      `config`, with each of those fields that is at its default replaced by the run's value.

    Raises:
      UserError: if the workdir's run cannot be identified.
    """
    recorded = read_run_metadata(directory)
    names = (
        name
        for name in ("backbone", "backbone_size", "intensity_range", "region", *field_names)
        if f"config.{name}" in recorded
    )
    values = {name: recorded[f"config.{name}"] for name in names}
    values |= migrations.get_inherited_fields(recorded) if recorded else {}
    return replace_fields(
        config, {k: v for k, v in values.items() if getattr(config, k) == getattr(Config, k)}
    )


def write_run_metadata(directory: Path, run_metadata: Mapping[str, Any]) -> None:
    """Assign a workdir to a run, unless it has one already.

    Args:
      directory: the workdir.
      run_metadata: JSON values that identify the run.

    Raises:
      UserError: if the workdir holds a run that differs. The message names the differences.
    """
    recorded = read_run_metadata(directory)
    inherited = {f"config.{k}": v for k, v in migrations.get_inherited_fields(recorded).items()}
    existing, new = json.loads(json.dumps([inherited | recorded, dict(run_metadata)]))
    differences = [
        f"{name} is {existing.get(name, 'unset')} there and {value} here"
        for name, value in new.items()
        if recorded and existing.get(name) != value
    ]
    if differences:
        raise UserError(
            f"{directory} holds another run: {'; '.join(differences[:_MAX_LISTED_DIFFERENCES])}. "
            "Use a new workdir, or delete that one."
        )
    distributed.wait_for_all_hosts()
    if jax.process_index() == 0 and not (path := directory / storage.WORKDIR_MARKER).exists():
        saving.write_text(path, json.dumps(recorded or new, indent=2) + "\n")


def save_detector(directory: Path, state: DetectorState) -> None:
    """Replace a workdir's detector atomically, and write its thumbnails beside it.

    Args:
      directory: a locked workdir.
      state: the detector's.

    Raises:
      UserError: if the workdir holds another run, or cannot be written.
    """
    write_run_metadata(directory, build_run_metadata(state.config, state.metadata))
    if jax.process_index() == 0:
        with saving.open_atomic(directory / detector_file.FILE_NAME) as file:
            detector_file.write_detector(file, state)
        if state.thumbnails:
            with saving.open_atomic(directory / thumbnails.FILE_NAME) as file:
                thumbnails.write_thumbnails(file, state)
