"""The study at a size that two CPU cores can finish, on the data sets in --data_dir.

    debias-vae benchmark --config cpu --data_dir data --workdir runs/cpu

It trains briefly on one split, reuses the three seeds as WAIC's ensemble, and uses one seed for the
categorical models. docs/study.md has its results on seven data sets.
"""

import ml_collections


def get_config() -> ml_collections.ConfigDict:
    """Return the overrides of `Study` and `Config` fields."""
    return ml_collections.ConfigDict(
        {
            "splits": 1,
            "ensemble_size": 3,
            "steps": 1000,
            "plain_steps": 1600,  # with fewer, the variance between seeds dominates WAIC
            "foreground_steps": 3000,  # with fewer, the code length far exceeds PNG's: IC fails
            "validations": 2,
            "num_samples": 10,
            "test_images": 500,
            "slow_test_images": 50,
            "foreground_seeds": 1,
            "background_mutations": (0.1, 0.3),
            "background_l2s": (0.0, 100.0),
            "visible_data_sets": ("fashion_mnist", "svhn"),
            "visible_steps": 600,
        }
    )
