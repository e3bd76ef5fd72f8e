import numpy as np

from debias_vae.training import trainer


def test_each_epoch_has_every_image_once_and_batches_depend_only_on_the_step():
    indices = trainer.sample_batch_indices(0, 0, 65, 64, 65)
    assert (np.sort(indices.reshape(64, 65)) == np.arange(65)).all()
    assert (trainer.sample_batch_indices(0, 7, 3, 64, 65) == indices[7:10]).all()
