"""Score small images with the VAE, the transform classifier and mixtures of their spectra."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from debias_vae.config import Config
from debias_vae.data import pixels
from debias_vae.devices import backend, executor
from debias_vae.maths import bounds, mixture, tails, transforms, trees
from debias_vae.models import network, transform_classifier
from debias_vae.scorers import base
from debias_vae.scorers.base import AnomalyScores, FitResult, ScorerOutput, Split, Views
from debias_vae.scorers.reconstruction_features import Features, Networks, compute_features
from debias_vae.training import loop

REASONS = {
    "likelihood": "the model cannot reconstruct it",
    "residual": "its fine detail is unlike the training images'",
    "texture": "its sharpness, noise or colours are unusual",
    "pose": "its subject or orientation is unfamiliar",
    "layout": "its shapes have an unusual size or arrangement",
}
REASON_THRESHOLD = np.inf

_CLUSTERED_VECTORS = ("residual", "texture")  # in which screening looks for foreign clusters
_MAX_SAMPLE_SIZE = 5000  # more training images do not improve the mixtures

type Mixtures = Mapping[str, mixture.Mixture]


class ReconstructionState(NamedTuple):
    """The networks, and the inliers' distribution of their features."""

    networks: Networks
    mixtures: Mapping[str, mixture.Mixture]
    map_mean_std: Float[np.ndarray, "2 S S"]  # of the inliers' error maps
    colormap_range: Float[np.ndarray, " 2"]


def _compute_scores(mixtures: Mixtures, features: Features) -> AnomalyScores:
    densities = {k: -mixture.log_density(m, features.vectors[k]) for k, m in mixtures.items()}
    return features.scores | densities


def _fit_mixtures(seed: int, *features: Features) -> Mixtures:
    vectors = trees.concatenate_trees(part.vectors for part in features)
    return {name: mixture.fit_mixture(x, seed) for name, x in vectors.items()}


def _fit_normalizers(*scores: AnomalyScores) -> dict[str, tails.ScoreNormalizer]:
    return {name: tails.fit_normalizer(x) for name, x in trees.concatenate_trees(scores).items()}


def _cross_fit(
    seed: int, split: Split, training: Features, validation: Features, calibration: Features
) -> tuple[Mixtures, dict[str, tails.ScoreNormalizer], AnomalyScores]:
    """Return mixtures, normalizers and held-out scores that also use the calibration images."""
    mixtures, folds = _fit_mixtures(seed, training, calibration), split.get_folds()
    complements = [np.delete(np.arange(len(split.calibration)), fold) for fold in folds]
    order, validation_scores = (
        np.argsort(np.concatenate(folds)),
        _compute_scores(mixtures, validation),
    )
    fold_scores = [
        _compute_scores(
            _fit_mixtures(seed, training, trees.index_tree(calibration, complement)),
            trees.index_tree(calibration, fold),
        )
        for fold, complement in zip(folds, complements, strict=True)
    ]
    scores = trees.index_tree(trees.concatenate_trees(fold_scores), order)
    normalized = trees.concatenate_trees(
        base.normalize_scores(
            _fit_normalizers(validation_scores, trees.index_tree(scores, complement)), held_out
        )
        for held_out, complement in zip(fold_scores, complements, strict=True)
    )
    normalizers = _fit_normalizers(validation_scores, scores)
    return mixtures, normalizers, trees.index_tree(normalized, order)


def _train_classifier(config: Config, split: Split) -> network.Variables:
    """Return the classifier. It is not in the paper, so it keeps this schedule under any config."""
    training, validation = split.get_model_inputs(config)
    steps = int(config.pose_steps * config.get_step_count(len(training)))
    schedule = Config(
        steps=max(min(steps, config.pose_max_steps), 1),
        batch_size=config.batch_size,
        seed=config.seed,
        learning_rate=config.pose_learning_rate,
    )
    model = transform_classifier.build_classifier(config, training.shape[-1])
    return loop.train_model(model, schedule, training, validation, None, split.workdir, "pose")[
        0
    ].variables


def _precompute_kernels(config: Config, networks: Networks) -> Networks:
    model = transform_classifier.build_classifier(config, networks.vae.channels)
    classifier = network.precompute_kernels(model, networks.classifier)
    return networks._replace(vae=networks.vae.precompute_kernels(), classifier=classifier)


def _fit_to_features(
    config: Config,
    networks: Networks,
    indices: Int[np.ndarray, " N"],
    features: Features,
    split: Split,
) -> FitResult[ReconstructionState]:
    """Return the fit for those of the images at `indices` that `split` has."""
    masks = [np.isin(indices, x) for x in (split.training, split.validation, split.calibration)]
    training, validation, calibration = subsets = [trees.index_tree(features, x) for x in masks]
    if split.cross_fitted:
        mixtures, normalizers, held_out_scores = _cross_fit(config.seed, split, *subsets)
    else:
        mixtures = _fit_mixtures(config.seed, training)
        normalizers = _fit_normalizers(_compute_scores(mixtures, validation))
        held_out_scores = base.normalize_scores(normalizers, _compute_scores(mixtures, calibration))
    maps = np.concatenate([validation.error_map, calibration.error_map])
    mean, std = maps.mean(0), maps.std(0) + np.median(maps.std(0)) + 1e-3
    colormap_range = base.compute_colormap_range((maps - mean) / std)
    kept = trees.index_tree(features._replace(error_map=None), is_kept := np.any(masks, axis=0))
    fitted_images = base.FittedImages(
        indices[is_kept],
        -np.sum([*base.normalize_scores(normalizers, _compute_scores(mixtures, kept)).values()], 0),
        [kept.scores["pose"], kept.scores["likelihood"]],
        [kept.vectors[name] for name in _CLUSTERED_VECTORS],
    )
    return FitResult(
        ReconstructionState(networks, mixtures, np.stack([mean, std]), colormap_range),
        normalizers,
        held_out_scores,
        refit=functools.partial(_fit_to_features, config, networks, indices, features),
        fitted_images=fitted_images,
    )


def is_enabled(config: Config, split: Split) -> bool:
    """Implement `Scorer.is_enabled`: this scorer serves detectors that have no backbone."""
    return config.backbone == "none"


def fit(config: Config, split: Split) -> FitResult[ReconstructionState]:
    """Implement `Scorer.fit`."""
    vae, images = base.train_paper_vae(config, split), split.dataset.images.pixels
    shuffled = np.random.default_rng(config.seed).permutation(split.training)
    indices = np.concatenate(
        [np.sort(shuffled[:_MAX_SAMPLE_SIZE]), split.validation, split.calibration]
    )
    subset = pixels.convert_channels(images[indices], vae.channels)
    sample_first_noise = backend.jit_unoptimized(
        lambda: bounds.sample_noise(jax.random.key(config.seed), 0, config.latents)
    )
    networks = Networks(
        vae,
        _train_classifier(config, split),
        transforms.TEST_TRANSFORMS,
        np.asarray(sample_first_noise()),
        pixels.compute_median_max(subset[: min(len(shuffled), _MAX_SAMPLE_SIZE)]),
    )
    run = executor.BatchExecutor(
        config, _precompute_kernels(config, networks), vae.model.inference_batch_size
    )
    return _fit_to_features(config, networks, indices, run(compute_features, subset), split)


def prepare(config: Config, state: ReconstructionState) -> ReconstructionState:
    """Implement `Scorer.prepare`: precompute the convolution kernels."""
    networks = _precompute_kernels(config, state.networks)
    is_sampled = networks.latent_noise is not None and networks.latent_noise.any()
    return state._replace(networks=networks if is_sampled else networks._replace(latent_noise=None))


def apply(config: Config, state: ReconstructionState, views: Views) -> ScorerOutput:
    """Implement `Scorer.apply`."""
    features = compute_features(config, state.networks, views.pixels)
    anomaly_map = (features.error_map - state.map_mean_std[:1]) / state.map_mean_std[1:]
    likelihoods = None if state.networks.latent_noise is None else features.likelihoods
    return ScorerOutput(_compute_scores(state.mixtures, features), anomaly_map, None, likelihoods)
