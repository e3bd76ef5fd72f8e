"""The pure JAX function from decoded images to scores and anomaly maps."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from debias_vae import scorers
from debias_vae.config import Config
from debias_vae.data import datasets, pixels
from debias_vae.data.batch import Batch
from debias_vae.data.views import DecodeOptions, SquareView
from debias_vae.devices import backend, executor
from debias_vae.inference.state import DetectorState
from debias_vae.maths import regions
from debias_vae.maths.tails import ScoreNormalizer
from debias_vae.models import likelihood
from debias_vae.scorers import base, embedding_features


class Params(NamedTuple):
    """The arrays that the predict function reads."""

    scorer_states: scorers.ScorerStates
    normalizers: Mapping[str, ScoreNormalizer]
    vae: likelihood.TrainedVae


class Prediction(NamedTuple):
    """The outputs for a batch of N images."""

    score: Float[np.ndarray, " N"]  # higher is more typical
    anomaly_scores: base.AnomalyScores  # the normalized terms of `score`
    anomaly_map: Float[np.ndarray, "N h w"]  # over the upright frame
    nearest_index: Int[np.ndarray, " N"] | None  # into `DetectorState.thumbnails`
    likelihoods: Mapping[str, Float[np.ndarray, " N"]]  # log_likelihood and bias_corrected


def _predict(config: Config, params: Params, views: base.Views, *, num_samples: int) -> Prediction:
    with jax.default_matmul_precision("highest"):
        states = params.scorer_states.get_enabled()
        outputs = [scorers.SCORERS[name].apply(config, states[name], views) for name in states]
        primary = next(output for output in outputs if output.anomaly_map is not None)
        likelihoods = primary.likelihoods if num_samples == 1 else None
        if num_samples and likelihoods is None:
            images = pixels.convert_channels(views.pixels, params.vae.channels)
            likelihoods = likelihood.compute_paper_scores(params.vae, images, num_samples)
    raw_scores = {name: x for output in outputs for name, x in output.anomaly_scores.items()}
    normalized = base.normalize_scores(params.normalizers, raw_scores)
    region = params.scorer_states.get_region(config)
    score, anomaly_map = (
        scorers.combine_scores(normalized),
        regions.pad_to_frame(primary.anomaly_map, region),
    )
    return Prediction(score, normalized, anomaly_map, primary.nearest_index, likelihoods or {})  # type: ignore[arg-type]


def build_params(state: DetectorState) -> Params:
    """Convert a detector's arrays to the form in which the current backend computes.

    Args:
      state: a fitted detector's.

    Returns:
      A pytree, which is the first argument of the predict function.
    """
    prepared = {
        name: scorers.SCORERS[name].prepare(state.config, scorer_state)
        for name, scorer_state in state.scorer_states.get_enabled().items()
    }
    return Params(
        scorers.ScorerStates(**prepared), state.normalizers, state.vae.precompute_kernels()
    )


def build_predict_fn(
    state: DetectorState, num_samples: int | None = None
) -> Callable[[Params, base.Views], Prediction]:
    """Build the pure function that scores a batch. It works under `jax.jit`.

    Args:
      state: a fitted detector's.
      num_samples: the importance samples of the likelihoods. None takes the config's, and 0 omits
        the likelihoods.

    Returns:
      A function of `build_params(state)` and `Views`. No image's outputs depend on the others.
    """
    samples = state.config.num_samples if num_samples is None else num_samples
    return functools.partial(_predict, state.config, num_samples=samples)


def get_decode_options(state: DetectorState, include_patches: bool = True) -> DecodeOptions:
    """Return how a detector's images are decoded.

    Args:
      state: a fitted detector's.
      include_patches: false for the square view alone, which suffices for the likelihoods.

    Returns:
      Options with the square view first.
    """
    config, embedding = state.config, state.scorer_states.embedding if include_patches else None
    patch_views = (
        [embedding_features.get_view(embedding.framing, embedding.backbone)] if embedding else []
    )
    return datasets.build_decode_options(config, SquareView(config.image_size), *patch_views)


class Predictor:
    """Runs a detector's predict function on the local devices, with one call for each batch."""

    def __init__(self, state: DetectorState) -> None:
        self.state = state
        self.batch_size = (  # of one device call
            backend.get_backend().get_backbone_batch_size(embedding.framing.patch_count)
            if (embedding := state.scorer_states.embedding)
            else state.vae.model.inference_batch_size
        )
        self._executor = executor.BatchExecutor(state.config, build_params(state), self.batch_size)

    def __call__(self, batch: Batch, num_samples: int = 0) -> Prediction:
        """Score decoded images.

        Args:
          batch: decoded with `get_decode_options`.
          num_samples: the importance samples of the likelihoods, or 0 to omit them.

        Returns:
          The outputs in NumPy.
        """
        limit = self.state.vae.get_batch_size(len(batch.ids), num_samples)
        views, size = base.build_views(batch, self.state.vae.channels), min(limit, self.batch_size)
        return self._executor(_predict, views, batch_size=size, num_samples=num_samples)
