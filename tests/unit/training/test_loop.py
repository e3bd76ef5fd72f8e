import numpy as np

from debias_vae import load_config
from debias_vae.training import loop


def test_only_the_default_config_subsamples_validation_and_covers_all_classes():
    classes = np.repeat(np.arange(10), 300)
    assert np.bincount(loop.subsample_validation_set(load_config(), classes)).tolist() == [100] * 10
    assert len(loop.subsample_validation_set(load_config(), classes[:1024])) == 1024
    assert len(loop.subsample_validation_set(load_config("paper"), classes)) == 3000
