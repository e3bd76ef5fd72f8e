"""Fit a detector to a run's images. `train` and `audit` both end in `build_state`."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from debias_vae import progress, scorers, storage
from debias_vae.baselines.groups import GROUPS
from debias_vae.config import Config
from debias_vae.data import datasets, loader
from debias_vae.data.batch import Source
from debias_vae.data.duplicates import matching
from debias_vae.fitting import exclusions, recalibration, sampling, screening, splitting
from debias_vae.fitting.run import Run, RunDefaults, open_run
from debias_vae.inference.calibration import build_calibration
from debias_vae.inference.predict import Predictor
from debias_vae.inference.state import DetectorState
from debias_vae.scorers import base
from debias_vae.serialization import workdir
from debias_vae.training.vaes import train_vaes


def build_state(run: Run, fit: screening.ScreenedFit) -> DetectorState:
    """Train the paper's VAE unless a scorer has, and calibrate the default score.

    Args:
      run: gives the config and the metadata.
      fit: the scorers.

    Returns:
      The detector's state, without baselines.
    """
    config, split, results = run.config, fit.split, fit.results
    states = scorers.ScorerStates(**{name: result.state for name, result in results.items()})
    vae = (
        states.reconstruction.networks.vae
        if states.reconstruction
        else base.train_paper_vae(config, split)
    )
    hashes = matching.compute_perceptual_hashes(run.dataset.images.pixels)
    is_kept = np.isin(run.dataset.source_indices, split.dataset.source_indices)
    kept_hashes, calibration = hashes[is_kept], split.calibration
    excluded_hashes = np.concatenate([hashes[~is_kept], kept_hashes[fit.reasons != ""]])
    fitted_on = [calibration] * split.cross_fitted + [split.training, split.validation] * (
        split.features is None
    )
    scores = screening.combine_held_out_scores(results)
    update_state = None
    held_out = build_calibration(scores, split.groups[calibration], kept_hashes[calibration])
    if states.embedding and (inputs := results["embedding"].embeddings):
        samples = sampling.build_samples(states, split, inputs)._replace(
            scores=scores.astype(float)
        )
        update_state = sampling.build_update_state(config, samples, inputs, len(calibration))
        if inputs.is_one_shot:  # no score is held out, so every p-value is 1
            held_out = dataclasses.replace(held_out, weights=0 * held_out.weights)
    return DetectorState(
        config,
        states,
        {name: x for result in results.values() for name, x in result.normalizers.items()},
        dataclasses.replace(held_out, excluded_weight=fit.excluded_weight),
        run.metadata._replace(
            excluded_count=len(excluded_hashes),
            training_count=len(split.training),
            validation_count=0 if split.is_few_shot else len(split.validation),
        ),
        {"stretched": [vae]},
        kept_hashes[np.concatenate(fitted_on)],
        excluded_hashes,
        sum((result.thumbnails for result in results.values()), ()),
        update_state,
    )


def _fit_screened(run: Run) -> tuple[DetectorState, base.Split]:
    """Return the detector of a run's usable images, and their split."""
    split, reasons = splitting.filter_and_split(run)
    fit = screening.fit_scorers(run.config, split, run.config.screen)
    indices = np.searchsorted(run.dataset.source_indices, split.dataset.source_indices)
    is_excluded = reasons[indices] != ""
    fit = fit._replace(reasons=np.where(is_excluded, reasons[indices], fit.reasons))
    reasons[indices] = fit.reasons
    state = build_state(run, fit)
    exclusions.report_exclusions(run, state, reasons)
    return state, fit.split


def _add_baselines(state: DetectorState, groups: Sequence[str], split: base.Split) -> DetectorState:
    training, validation = split.get_model_inputs(
        dataclasses.replace(state.config, contrast_stretch=False)
    )
    models = {
        name: train_vaes(GROUPS[name](state.config), training, validation, split.workdir, name)
        for name in groups
    }
    return dataclasses.replace(state, likelihood_models={**state.likelihood_models, **models})


def train_detector(
    source: Source,
    config: Config,
    location: storage.PathLike | None = None,
    calibration_source: Source | None = None,
    baseline_groups: Sequence[str] = (),
) -> DetectorState:
    """Train a detector, or finish the run that a workdir holds.

    Args:
      source: the inliers.
      config: as the user gave it.
      location: the workdir, if any.
      calibration_source: held-out inliers for the p-values.
      baseline_groups: the groups of models to train for baselines.

    Returns:
      The detector's state, which is also saved in the workdir.

    Raises:
      UserError: if the images, the config or the workdir cannot be used.
    """
    with contextlib.ExitStack() as stack:
        run, held_out = stack.enter_context(open_run(source, config, location, RunDefaults())), None
        if calibration_source is not None:
            spooled = stack.enter_context(loader.spool_source(calibration_source))
            hashes = matching.compute_perceptual_hashes(run.dataset.images.pixels)
            if run.finished_state is not None:  # an update may have learned some of them
                hashes = np.concatenate([hashes, run.finished_state.training_hashes])
            held_out = recalibration.drop_known_images(
                datasets.read_dataset(spooled, run.config, 1), hashes
            )
        state, split = run.finished_state, None
        if state is None:
            state, split = _fit_screened(run)
        else:
            progress.log_message(f"{run.workdir} already holds this detector.")
        if held_out is not None:
            state = recalibration.fit_calibration(Predictor(state), held_out)
        if missing := [name for name in baseline_groups if name not in state.likelihood_models]:
            state = _add_baselines(state, missing, split or splitting.filter_and_split(run)[0])
        if run.workdir is not None:
            workdir.save_detector(run.workdir, state)
    return state
