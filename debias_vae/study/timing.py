"""Inference time per image for Figure 7. It does not depend on the weights, so they are random."""

import dataclasses
import time
from collections.abc import Iterable

import numpy as np

from debias_vae.baselines import BASELINES, Baseline, groups, inputs
from debias_vae.config import Config
from debias_vae.models.likelihood import create_untrained_vae

_BATCH_COUNT = 4  # enough to saturate the executor's concurrent calls


def measure_milliseconds(config: Config, channels: int, methods: Iterable[str]) -> dict[str, float]:
    """Time the bias-corrected likelihood and the baselines.

    Args:
      config: the sizes of the models and the number of importance samples.
      channels: 1 or 3.
      methods: score names. Those other than "bc" and the keys of `BASELINES` are skipped.

    Returns:
      Milliseconds per image by method: the faster of two runs, which excludes compilation.
    """
    vae, size = create_untrained_vae(config, channels), config.image_size
    shape = (_BATCH_COUNT * vae.model.inference_batch_size, size, size, channels)
    images = np.random.default_rng(0).random(shape, np.float32)
    models = {"stretched": [vae.fit_correction(images)]}
    for group, spec in ((group, build_spec(config)) for group, build_spec in groups.GROUPS.items()):
        member = create_untrained_vae(spec.config, channels)
        # Distinct copies, because `BaselineInputs` caches the likelihoods of each model.
        models[group] = [dataclasses.replace(member) for _ in spec.seeds]
    baselines = {"bc": Baseline("", inputs.BaselineInputs.bias_corrected), **BASELINES}

    def measure_seconds(baseline: Baseline) -> float:
        pixels = images[: len(images) // (32 if baseline.is_slow else 1)]
        start_time = time.perf_counter()
        baseline.score(inputs.BaselineInputs(models, pixels, config.num_samples))
        return (time.perf_counter() - start_time) / len(pixels)

    return {
        name: 1e3 * min(measure_seconds(baselines[name]) for _ in range(2))
        for name in methods
        if name in baselines
    }
