"""The paper's study: nine data sets, 1,000 epochs, 3 seeds on 2 splits, and 100 samples.

    debias-vae benchmark --config paper --data_dir data --workdir runs/paper

It trains about 225 models for 1,000 epochs each, so it needs accelerators, and is best run as a
job array with --task and --tasks. The paper's mean AUROC for the corrected likelihood is 89.7.
"""

import ml_collections

from debias_vae.config import read_file
from debias_vae.data.sources.named import NAMED_DATASETS


def get_config() -> ml_collections.ConfigDict:
    """Return the overrides of `Study` and `Config` fields."""
    return ml_collections.ConfigDict({**read_file("paper"), "data_sets": tuple(NAMED_DATASETS)})
