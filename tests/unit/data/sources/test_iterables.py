"""Datasets with invalid items."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from debias_vae import UserError
from tests.support.image_sources import GRAY
from tests.support.images import read_images


class MapStyleDataset:
    """As in PyTorch. An entry that is an exception is raised when it is loaded."""

    def __init__(self, entries):
        self.entries = entries

    def __len__(self):
        return len(self.entries)

    def __getitem__(self, index):
        if isinstance(self.entries[index], Exception):
            raise self.entries[index]
        return self.entries[index]


class IterableMapStyleDataset(MapStyleDataset):
    """As in Hugging Face, whose iterator ends at the first error."""

    def __iter__(self):
        return (self[index] for index in range(len(self)))


INVALID_ENTRIES = {
    "OSError: cannot identify": OSError("cannot identify image file"),
    "IndexError": IndexError("in a transform"),
    "holds no image": {"image": None, "label": 1},
    "NaN": (np.full((20, 24), np.nan), 1),
    "divide by 255": (GRAY[0] * 1.0, 1),
    "outside the limits": (np.zeros((0, 0)), 1),
    "Reshape": (np.zeros((9, 9, 2)), 1),
}


@pytest.mark.parametrize("dataset_type", [MapStyleDataset, IterableMapStyleDataset])
@pytest.mark.parametrize("message", INVALID_ENTRIES)
def test_an_invalid_item_gets_an_error_row(dataset_type, message):
    entries = [INVALID_ENTRIES[message], (GRAY[0] / 255, 0)] * 2
    actual = read_images(dataset_type(entries))
    assert actual.ids.tolist() == [0, 1, 2, 3]
    assert [message in error for error in actual.errors] == [True, False] * 2
    assert_array_equal(actual.pixels[3], read_images(GRAY[0] / 255).pixels[0])


def test_a_dataset_of_the_wrong_structure_raises():
    with pytest.raises(UserError, match="several images"):
        read_images(MapStyleDataset([(GRAY[0], GRAY[1])] * 100))


def test_an_iterator_that_fails_and_cannot_be_indexed_raises_its_own_error():
    class StreamingDataset(MapStyleDataset):
        def __iter__(self):
            yield GRAY[0]
            raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost"):
        read_images(StreamingDataset([NotImplementedError()] * 3))


def test_each_invalid_item_of_a_dataset_gets_exactly_one_row():
    class MapStyleDataset:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            if index == 1:
                raise NotImplementedError("no kernel for this dtype")
            return np.zeros((8, 8, 7) if index == 2 else (8, 8), np.uint8), 0

    assert read_images(MapStyleDataset()).readable.tolist() == [True, False, False, True]
