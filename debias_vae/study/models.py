"""The study's VAEs, cached on disk under a key of the images, settings and training code."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import flax.serialization
import numpy as np

from debias_vae.baselines.groups import GROUPS
from debias_vae.config import replace_fields, require_choice
from debias_vae.data.datasets import compute_fingerprint
from debias_vae.maths import metrics
from debias_vae.models.likelihood import TrainedVae, preprocess_images
from debias_vae.provenance import compute_code_digest, compute_digest
from debias_vae.serialization import workdir
from debias_vae.storage import saving
from debias_vae.study import settings, study_datasets
from debias_vae.training.step import Corruption
from debias_vae.training.vaes import TrainingSpec, train_vaes

# The code that determines a VAE's weights, whose digest is part of its cache key.
TRAINING_CODE_PATHS = (
    "config.py",
    "devices",
    "maths/bounds.py",
    "maths/stretch.py",
    "maths/visible",
    "models",
    "study/models.py",
    "training",
)
# Prefixes of the config fields that do not affect the training of a given `TrainingSpec`.
_NON_TRAINING_FIELDS = ("logit_bound", "num_samples", "ensemble_size", "background_", "baseline_")
_WEIGHTS_FILE = "weights.msgpack"
_MAX_SELECTION_IMAGES = 200  # validation images that select the background's corruption


def split_train_validation(
    images: study_datasets.Pixels, split: int
) -> tuple[study_datasets.Pixels, study_datasets.Pixels]:
    """Hold out a tenth of the images, as the paper does.

    Args:
      images: a data set's training images.
      split: 0 to hold out the last tenth, or 1 for the first.

    Returns:
      The training and the validation images.
    """
    count = max(len(images) // 10, 1)
    return (images[count:], images[:count]) if split else (images[:-count], images[-count:])


@dataclasses.dataclass
class ModelCache:
    """The models of one inlier set and split. `get_group(name)` trains a group on first use.

    Attributes:
      root: the study's workdir.
      study: the step and seed counts of each group.
      cell: the name of the data set, the split, the seeds and the base config.
      images: the data set's training images, before the validation split.
    """

    root: Path
    study: settings.Study
    cell: settings.Cell
    images: study_datasets.Pixels

    def __post_init__(self) -> None:
        self.get_group = functools.cache(self._build_group)

    def get_directory(self, *key_fields: object) -> Path:
        """Locate a cached model of these images.

        Args:
          *key_fields: everything else that determines the model, as for `compute_digest`.

        Returns:
          A directory under `models/`, which may not exist yet.
        """
        digest = compute_digest(compute_fingerprint(self.images), key_fields)
        return self.root / "models" / f"{self.cell.inliers}-{digest}"

    def _load_or_train(self, spec: TrainingSpec) -> list[TrainedVae]:
        """Return the models of `spec`, training them if they are not on disk."""
        config, seeds, corruption = spec
        fields = {k: v for k, v in vars(config).items() if not k.startswith(_NON_TRAINING_FIELDS)}
        directory = self.get_directory(
            compute_code_digest(*TRAINING_CODE_PATHS), self.cell.split, fields, [*seeds], corruption
        )
        if not (directory / _WEIGHTS_FILE).exists():
            with workdir.lock_workdir(directory):
                splits = split_train_validation(
                    preprocess_images(config, self.images), self.cell.split
                )
                members = [member.variables for member in train_vaes(spec, *splits, directory)]
                with saving.open_atomic(directory / _WEIGHTS_FILE) as file:
                    file.write(flax.serialization.msgpack_serialize(members))
        saved = flax.serialization.msgpack_restore((directory / _WEIGHTS_FILE).read_bytes())
        return [TrainedVae(config, self.images.shape[-1], variables) for variables in saved]

    def _select_background(self, spec: TrainingSpec) -> list[TrainedVae]:
        """Return the background models whose corruption has the best validation AUROC."""
        validation_images = split_train_validation(self.images, self.cell.split)[1]
        inliers = validation_images[:: -(-len(validation_images) // _MAX_SELECTION_IMAGES)]
        images = np.concatenate([inliers, study_datasets.synthesize_outliers(inliers)])
        foreground = self.get_group("foreground")[0].log_likelihood(images, 1)

        def train_first_seed(corruption: Corruption) -> list[TrainedVae]:
            return self._load_or_train(TrainingSpec(spec.config, spec.seeds[:1], corruption))

        def compute_auroc(corruption: Corruption) -> float:
            ratios = foreground - train_first_seed(corruption)[0].log_likelihood(images, 1)
            return metrics.compute_detection_metrics(*np.split(ratios, [len(inliers)])).auroc

        rates = self.study.background_mutations or [spec.corruption.mutation_rate]
        weights = self.study.background_l2s or [spec.corruption.l2_weight]
        best = max((Corruption(r, w) for r in rates for w in weights), key=compute_auroc)
        return train_first_seed(best) + (
            self._load_or_train(TrainingSpec(spec.config, spec.seeds[1:], best))
            if spec.seeds[1:]
            else []
        )

    def _build_spec(self, group: str) -> TrainingSpec:
        """Return the spec of `group`; for "ensemble", of the members that "plain" lacks."""
        require_choice("A model group", group, ("stretched", *GROUPS))
        base = (
            TrainingSpec(self.cell.config, ())
            if group == "stretched"
            else GROUPS[group](self.cell.config)
        )
        config = replace_fields(
            base.config, {"steps": self.study.get_step_count(group) or base.config.steps}
        )
        if group == "ensemble":
            return TrainingSpec(config, base.seeds[len(self.cell.seeds) - 1 :])
        return TrainingSpec(
            config, self.cell.seeds[: self.study.get_seed_count(group)], base.corruption
        )

    def _build_group(self, group: str) -> list[TrainedVae]:
        """Return the members of `group` for all seeds, with their corrections fitted."""
        spec = self._build_spec(group)
        if group == "background":
            return self._select_background(spec)
        members = self._load_or_train(spec) if spec.seeds else []
        if group == "ensemble":
            return self.get_group("plain") + members
        if group == "foreground":  # no score uses its correction, and Algorithm 1 would be slow
            return members
        images, _ = split_train_validation(
            preprocess_images(spec.config, self.images), self.cell.split
        )
        return [member.fit_correction(images) for member in members]


class SeedModels(dict[str, Sequence[TrainedVae]]):
    """The lazy `BaselineInputs.models` of one run. A group with fewer seeds is reused cyclically.

    Args:
      cache: the models of all seeds.
      seed_index: the run's index into `cache.cell.seeds`.
    """

    def __init__(self, cache: ModelCache, seed_index: int) -> None:
        self._cache, self._seed_index = cache, seed_index

    def __missing__(self, group: str) -> Sequence[TrainedVae]:
        members = self._cache.get_group(group)
        if group != "ensemble":
            return [members[self._seed_index % len(members)]]
        other_members = members[: self._seed_index] + members[self._seed_index + 1 :]
        return other_members[: self._cache.cell.config.ensemble_size - 1]
