"""The default config: a short schedule that scales with the size of the data set.

    debias-vae train --data images/ --workdir run

The VAE trains for 100 epochs, but for at least 600 and at most 2,400 steps, which a CPU can finish.
With a backbone it trains for at most 200 steps. docs/benchmarks.md has the measured accuracy.

To write your own config, copy this file, set fields in `get_config`, and pass `--config FILE.py`.
`debias-vae train --help` describes every field.
"""

import dataclasses

import ml_collections

from debias_vae.config import Config


def get_config() -> ml_collections.ConfigDict:
    """Return every field of `debias_vae.Config` with its default value."""
    config = ml_collections.ConfigDict(dataclasses.asdict(Config()))
    # Override fields here, for example:
    # config.steps = 2000
    # config.filters = 64
    # config.backbone = "none"
    return config
