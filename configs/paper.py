"""The hyperparameters of the paper's Appendix A.

    debias-vae train --data tfds:fashion_mnist:train --workdir run --config paper

The VAE trains for 1,000 epochs, which takes hours on a CPU, so use an accelerator. The paper
reports an AUROC of 100 for the bias-corrected likelihood of Fashion-MNIST against MNIST.
"""

import ml_collections


def get_config() -> ml_collections.ConfigDict:
    """Return the paper's values of `debias_vae.Config` fields."""
    return ml_collections.ConfigDict(
        {
            "filters": 32,
            "colour_filters": 64,
            "latents": 20,
            "num_samples": 100,
            "epochs": 1000,
            "min_steps": 0,
            "max_steps": 0,
            "photo_batch_size": 0,
            "batch_size": 64,
            "learning_rate": 5e-4,
            "warmup_steps": 0,
            "cosine_decay": False,
            "batch_norm_momentum": 0.99,
            "validations": 0,
            "categorical_share": 1.0,
            "categorical_smoothing": 0.0,
        }
    )
