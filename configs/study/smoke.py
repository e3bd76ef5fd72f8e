"""Every step of the study at a tiny size, on the data sets in --data_dir.

    debias-vae benchmark --config smoke --data_dir data --workdir runs/smoke

It tests the setup within minutes on a CPU. Its AUROCs are not meaningful.
"""

import ml_collections


def get_config() -> ml_collections.ConfigDict:
    """Return the overrides of `Study` and `Config` fields."""
    return ml_collections.ConfigDict(
        {
            "seeds": 1,
            "splits": 1,
            "ensemble_size": 2,
            "background_mutations": (),
            "background_l2s": (),
            "filters": 8,
            "steps": 100,
            "validations": 1,
            "train_images": 500,
            "test_images": 64,
            "slow_test_images": 8,
            "visible_data_sets": ("fashion_mnist",),
            "visible_steps": 40,
            "default_score": False,
        }
    )
