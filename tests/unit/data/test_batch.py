"""Batching."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from debias_vae.data import batch
from tests.support.image_sources import GRAY
from tests.support.images import read_images


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 12))
def test_rebatching_keeps_every_row_in_order(lengths, size):
    original = read_images(GRAY[: sum(lengths), ..., None])
    parts = map(original.take, np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]))
    result = list(batch.rebatch(parts, size))
    assert all(len(part.ids) == size for part in result[:-1])
    assert (batch.concatenate_batches(result).pixels == original.pixels).all()
