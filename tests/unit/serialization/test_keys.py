import typing

import numpy as np
import pytest

from debias_vae.maths.tails import ScoreNormalizer
from debias_vae.serialization import keys


@pytest.mark.parametrize("record", keys.STORED_KEYS, ids=lambda record: record.__name__)
def test_every_field_has_its_own_stored_key(record):
    stored = keys.STORED_KEYS[record]
    assert typing.get_type_hints(record).keys() - {"vae"} == stored.keys()  # the VAE is shared
    assert len(set(stored.values())) == len(stored)


def test_fields_are_stored_under_their_released_keys():
    normalizer = ScoreNormalizer(np.arange(3.0), np.array(2.0))
    encoded = keys.encode_record({"pose": normalizer})
    assert list(encoded["pose"]) == ["knots", "scale"]
    assert keys.decode_record(ScoreNormalizer, encoded["pose"]).quantiles is normalizer.quantiles
