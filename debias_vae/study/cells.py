"""The kinds of grid cell. Each scores the test sets with the models of one inlier set."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from debias_vae import errors, provenance
from debias_vae.baselines import Baseline
from debias_vae.baselines.inputs import BaselineInputs
from debias_vae.config import replace_fields
from debias_vae.detector import fit, load
from debias_vae.inference import batching, options
from debias_vae.models.likelihood import TrainedVae
from debias_vae.serialization import detector_file
from debias_vae.study import custom_scores, models, study_datasets

ABLATION_LOGIT_BOUNDS = (15.94, 100.0, 1000.0)
# The code that determines a fitted detector, whose digest is part of its cache key.
DETECTOR_CODE_PATHS = (
    "config.py",
    "data",
    "detector.py",
    "devices",
    "fitting",
    "inference",
    "maths",
    "models",
    "quality",
    "scorers",
    "serialization",
    "training",
)

TestSets = Mapping[str, study_datasets.Pixels]


class ScoreRow(NamedTuple):
    """The per-image scores of one method and seed on one test set."""

    method: str
    seed: int
    test_set: str
    scores: np.ndarray


ScoreCellFn = Callable[[models.ModelCache, TestSets], Iterator[ScoreRow]]


def _iterate_runs(
    cache: models.ModelCache, test_sets: TestSets
) -> Iterator[tuple[int, str, BaselineInputs]]:
    """Yield the seed, the test set's name and the inputs, for each test set and seed."""
    for name, pixels in test_sets.items():
        # The copies for all seeds share one likelihood cache.
        inputs = BaselineInputs({}, pixels, cache.cell.config.num_samples)
        for index, seed in enumerate(cache.cell.seeds):
            yield seed, name, dataclasses.replace(inputs, models=models.SeedModels(cache, index))


def _add_sweeps(test_sets: TestSets) -> TestSets:
    """Return `test_sets` with the intensity and contrast sweeps."""
    _, size, _, channels = test_sets[study_datasets.NOISE].shape
    return {**test_sets, **study_datasets.generate_sweep_images(size, channels)}


def _score_corrected(cache: models.ModelCache, test_sets: TestSets) -> Iterator[ScoreRow]:
    """Yield the likelihood of stretched images, before and after the correction at each bound."""

    @functools.cache
    def replace_bound(vae: TrainedVae, logit_bound: float) -> TrainedVae:
        return dataclasses.replace(
            vae, config=replace_fields(vae.config, {"logit_bound": logit_bound})
        )

    for seed, name, inputs in _iterate_runs(cache, _add_sweeps(test_sets)):
        (vae,), (likelihood,) = inputs.models["stretched"], inputs.log_likelihoods("stretched")
        yield ScoreRow("ll_stretched", seed, name, likelihood)
        yield ScoreRow("bc", seed, name, inputs.bias_corrected())
        for logit_bound in ABLATION_LOGIT_BOUNDS:
            correction = replace_bound(vae, logit_bound).correction(inputs.seen_by(vae))
            yield ScoreRow(f"bc_bound_{logit_bound:g}", seed, name, likelihood - correction)


def _score_other_visible(cache: models.ModelCache, test_sets: TestSets) -> Iterator[ScoreRow]:
    """Yield the likelihood before and after the correction, named after `config.visible`."""
    visible = cache.cell.config.visible
    for seed, name, inputs in _iterate_runs(cache, test_sets):
        yield ScoreRow(
            f"{visible}_ll_stretched", seed, name, inputs.log_likelihoods("stretched")[0]
        )
        yield ScoreRow(f"{visible}_bc", seed, name, inputs.bias_corrected())


def _apply_baselines(
    baselines: Mapping[str, Baseline],
    cache: models.ModelCache,
    seed: int,
    test_set: str,
    inputs: BaselineInputs,
) -> Iterator[ScoreRow]:
    """Yield the validated scores of each baseline that the study runs with `seed`."""
    study = cache.study
    subsample = inputs.pixels[:: -(-len(inputs.pixels) // study.slow_test_images)]
    for method, baseline in baselines.items():
        seed_count = min(map(study.get_seed_count, baseline.needs), default=study.seeds)
        if seed in cache.cell.seeds[:seed_count][: study.slow_seeds if baseline.is_slow else None]:
            method_inputs = (
                dataclasses.replace(inputs, pixels=subsample, likelihood_cache={})
                if baseline.is_slow
                else inputs
            )
            scores = np.asarray(baseline.score(method_inputs), float)
            if scores.shape != (len(method_inputs.pixels),) or not np.isfinite(scores).all():
                raise errors.UserError(
                    f"The score {method} must return a finite number for each of "
                    f"{len(method_inputs.pixels)} images, not "
                    f"{np.array2string(scores, threshold=6)} of shape {list(scores.shape)}."
                )
            yield ScoreRow(method, seed, test_set, scores)


def _score_baselines(cache: models.ModelCache, test_sets: TestSets) -> Iterator[ScoreRow]:
    """Yield the likelihood, its correction and the built-in baselines, on unstretched images."""
    baselines = custom_scores.get_builtin_baselines(cache.study)
    for seed, name, inputs in _iterate_runs(cache, _add_sweeps(test_sets)):
        yield ScoreRow("ll", seed, name, inputs.log_likelihoods("plain")[0])
        yield ScoreRow("bc_unstretched", seed, name, inputs.bias_corrected("plain"))
        yield from _apply_baselines(
            baselines if name in test_sets else {}, cache, seed, name, inputs
        )


def score_custom(
    baselines: Mapping[str, Baseline], cache: models.ModelCache, test_sets: TestSets
) -> Iterator[ScoreRow]:
    """Compute the scores that are defined outside this package.

    Args:
      baselines: the result of `custom_scores.load_custom_scores`.
      cache: the models of one inlier set and split.
      test_sets: the images to score, by name.

    Yields:
      One row per score, seed and test set.

    Raises:
      UserError: if a score does not return one finite number per image.
    """
    for run in _iterate_runs(cache, test_sets):
        yield from _apply_baselines(baselines, cache, *run)


def _score_default(cache: models.ModelCache, test_sets: TestSets) -> Iterator[ScoreRow]:
    """Yield the default detector's scores. It has its own config and three-way split."""
    workdir = cache.get_directory(
        provenance.compute_code_digest(*DETECTOR_CODE_PATHS), cache.cell.config
    )
    is_fitted = (workdir / detector_file.FILE_NAME).exists()
    detector = (
        load(workdir) if is_fitted else fit(cache.images, config=cache.cell.config, workdir=workdir)
    )
    for name, pixels in test_sets.items():  # these options flag nothing, so nothing warns of drift
        results = batching.score_source(
            detector.predictor, options.ScoreOptions(), detector.open_source(pixels)
        )
        yield ScoreRow(
            "default",
            cache.cell.config.seed,
            name,
            np.concatenate([x.scores.score for x in results]),
        )


CELL_KINDS: Mapping[str, ScoreCellFn] = {
    "corrected": _score_corrected,
    "baselines": _score_baselines,
    "visible": _score_other_visible,
    "default": _score_default,
}
