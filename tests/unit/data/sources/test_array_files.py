""".npy, .npz and IDX files."""

import gzip
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose
from PIL import Image

from debias_vae import UserError
from debias_vae.data import sources
from tests.support.image_sources import GRAY, encode_idx
from tests.support.images import read_images


def test_invalid_array_files_raise_when_opened(tmp_path):
    header = io.BytesIO()
    huge = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
    np.lib.format.write_array_header_1_0(header, huge)
    (tmp_path / "short.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "short.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    (tmp_path / "short.gz").write_bytes(gzip.compress(encode_idx(GRAY)[:-1]))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(encode_idx(GRAY))[:-99])
    (tmp_path / "text.npz").write_text("hello")
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.savez(tmp_path / "two.npz", train=GRAY, test=GRAY)
    expected = dict.fromkeys(["short.npy", "short.npz", "short.gz"], "truncated")
    expected |= {"cut.gz": "Cannot read", "text.npz": "Cannot read", "pickle.npy": "pickled"}
    expected |= dict.fromkeys(["two.npz", "two.npz:val"], "one of train, test")
    for name, message in expected.items():
        with pytest.raises(UserError, match=message):
            sources.open_source(tmp_path / name, 32)


@given(hnp.arrays(np.uint8, hnp.array_shapes(min_dims=3, max_dims=3, min_side=2)), st.data())
def test_idx_round_trips_and_any_truncation_raises(tmp_path_factory, values, data):
    path = tmp_path_factory.mktemp("idx") / "images"
    path.write_bytes(encode_idx(values))
    assert_allclose(read_images(path).pixels, read_images([*map(Image.fromarray, values)]).pixels)
    path.write_bytes(encode_idx(values)[: data.draw(st.integers(3, len(encode_idx(values)) - 1))])
    with pytest.raises(UserError):
        read_images(path)
