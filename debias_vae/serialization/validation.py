"""Check that a loaded detector can score: its arrays are finite and their shapes agree."""

import functools
import hashlib
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from debias_vae.data.batch import EncodedBatch
from debias_vae.data.decoding import decode_batch
from debias_vae.inference import predict
from debias_vae.inference.state import DetectorState
from debias_vae.models import network
from debias_vae.scorers.base import build_views

_HASH_SIZE = 33


def compute_shape_digest(arrays: Mapping[str, np.ndarray]) -> str:
    """Summarize the layout of a detector file.

    Args:
      arrays: by file key, without the header.

    Returns:
      A digest of their keys and shapes. While it matches, `validate_shapes` is unnecessary.
    """
    layout = sorted((key, np.shape(array)) for key, array in arrays.items())
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:16]


def validate_finite(arrays: Mapping[str, np.ndarray]) -> None:
    """Check the values of a detector file.

    Args:
      arrays: by file key.

    Raises:
      ValueError: if one holds NaN or infinity.
    """
    for key, array in arrays.items():
        if array.dtype == np.float16:  # NumPy tests these one by one, which is ten times slower
            is_finite = bool((array.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00)
        else:
            is_finite = array.dtype.kind != "f" or bool(np.isfinite(array).all())
        if not is_finite:
            raise ValueError(f"{key} holds NaN or infinity")


def _iterate_expected_shapes(
    state: DetectorState,
) -> Iterator[tuple[str, np.ndarray, tuple[int, ...]]]:
    """Yield the name, value and shape of arrays that tracing would broadcast or never read."""
    calibration, scorers = state.calibration, state.scorer_states
    yield "scores", calibration.scores, (len(calibration),)
    yield "weights", calibration.weights, (len(calibration),)
    for hashes in (calibration.hashes, state.training_hashes, state.excluded_hashes):
        yield "hashes", hashes, (len(hashes), _HASH_SIZE)
    if (quality := scorers.image_quality) is not None:
        yield "inlier_ranges", quality.inlier_ranges, (len(quality.inlier_ranges), 2)
        yield "red_blue_balance", quality.red_blue_balance, (2,)
    if (reconstruction := scorers.reconstruction) is not None:
        yield "colormap_range", reconstruction.colormap_range, (2,)
        if (noise := reconstruction.networks.latent_noise) is not None:
            yield "latent_noise", noise, (state.config.latents,)
        for mixture in reconstruction.mixtures.values():
            yield "whiteners", mixture.whiteners, (*mixture.means.shape, mixture.means.shape[-1])
            yield "log_scales", mixture.log_scales, mixture.means.shape[:1]
    if (embedding := scorers.embedding) is not None:
        yield "colormap_range", embedding.colormap_range, (2,)
        yield "reference_distances", embedding.reference_distances, embedding.bank.patches.shape[:2]
        yield "thumbnail_indices", embedding.thumbnail_indices, embedding.bank.patches.shape[:1]
    if (stored := state.update_state) is not None:
        for name, array in stored.samples._asdict().items():
            yield name, array, (len(stored.samples.groups), *array.shape[1:])


def validate_shapes(state: DetectorState) -> None:
    """Trace every model of a detector, without computing anything.

    Args:
      state: the detector's.

    Raises:
      Exception: of the library that finds an array of the wrong shape.
    """
    for name, array, shape in _iterate_expected_shapes(state):
        if array.shape != shape:
            raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    for vae in (vae for group in state.likelihood_models.values() for vae in group):
        jax.eval_shape(functools.partial(network.precompute_kernels, vae.model), vae.variables)
    blank = EncodedBatch([0], np.zeros((1, 1, 1, 3), np.uint8))
    views = build_views(decode_batch(blank, predict.get_decode_options(state)))
    jax.eval_shape(predict.build_predict_fn(state, 1), predict.build_params(state), views)
