"""The data of a fitted detector. It has no behavior and holds no device memory."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from debias_vae.config import Config
from debias_vae.inference.calibration import Calibration
from debias_vae.maths.regions import Region
from debias_vae.maths.tails import ScoreNormalizer
from debias_vae.models.likelihood import TrainedVae
from debias_vae.scorers import ScorerStates
from debias_vae.scorers.samples import UpdateState


class TrainingMetadata(NamedTuple):
    """What a detector was trained and calibrated on."""

    source: str
    image_count: int  # readable ones
    unreadable_count: int
    fingerprint: str  # of the resized pixels, so a moved or renamed copy has the same one
    excluded_count: int = 0
    training_count: int = 0
    validation_count: int = 0
    calibration_source: str = ""  # empty if the calibration images came from `source`
    calibration_unreadable_count: int = 0
    original_format: int = 0  # set by a migration
    learned_count: int = 0  # the images that updates added
    update_unreadable_count: int = 0  # in the source of the latest update


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DetectorState:
    """Everything that a detector has learned."""

    config: Config  # with `backbone` and `backbone_size` resolved
    scorer_states: ScorerStates
    normalizers: Mapping[str, ScoreNormalizer]  # by anomaly score
    calibration: Calibration
    metadata: TrainingMetadata
    # The paper's VAE as the group "stretched", and any groups that baselines need.
    likelihood_models: Mapping[str, Sequence[TrainedVae]]
    training_hashes: Float[np.ndarray, "N 33"]  # of the images that the score was fitted on
    excluded_hashes: Float[np.ndarray, "K 33"]  # of the training images that were excluded
    # JPEGs of the memory bank's images, for reports. They are not part of the detector file.
    thumbnails: tuple[bytes, ...] = ()
    update_state: UpdateState | None = None  # None without a backbone, and before format version 3

    @property
    def vae(self) -> TrainedVae:
        """The paper's model."""
        return self.likelihood_models["stretched"][0]

    @property
    def region(self) -> Region:
        """The part of the frame that is scored in detail."""
        return self.scorer_states.get_region(self.config)
