"""Every kind of source gives the same pixels for the same images."""

import gzip
import io
import tarfile
import zipfile

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.testing import assert_allclose
from PIL import Image

from tests.support.image_sources import GRAY, encode_idx
from tests.support.images import read_images, write_pngs


def yield_in_one_buffer(images):
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


class MapStyleDataset:
    """A dataset as PyTorch and Grain define one: a length and indices, but no iterator."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return GRAY[index % 300][None] / 255, index


def test_every_source_gives_the_same_pixels(tmp_path):
    paths = write_pngs(tmp_path / "directory", GRAY)
    np.save(tmp_path / "a.npy", GRAY)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(GRAY))
    np.savez_compressed(tmp_path / "a.npz", x=GRAY, y=GRAY[:1])
    (tmp_path / "idx3-ubyte").write_bytes(encode_idx(GRAY))
    (tmp_path / "idx.gz").write_bytes(gzip.compress(encode_idx(GRAY)))
    (tmp_path / "a.txt").write_text("\n".join(map(str, paths)))
    names = ["directory", "a.npy", "fortran.npy", "a.npz:x", "idx3-ubyte", "idx.gz", "a.txt"]
    inputs = [
        *(tmp_path / name for name in names),
        *(paths, np.array(paths, str), [*map(Image.fromarray, GRAY)], list(GRAY)),
        *(yield_in_one_buffer(GRAY), iter([GRAY[:297], GRAY[297:]]), [paths[0], *GRAY[1:]]),
        *(GRAY[..., None], GRAY[:, None], jnp.asarray(GRAY), GRAY.astype(int), GRAY / 255),
        (GRAY.astype(np.uint16) * 257).astype(">u2"),
    ]
    expected = read_images(GRAY).pixels
    for source in inputs:
        assert_allclose(read_images(source).pixels, expected, atol=1e-6)
    assert read_images(tmp_path / "directory").ids.tolist() == [*map(str, paths)]
    assert (
        read_images(tmp_path / "a.npz:x").ids.tolist()
        == read_images(list(GRAY)).ids.tolist()
        == [*range(300)]
    )


def test_archives_tables_and_datasets_give_the_rows_of_a_directory(tmp_path, paths):
    encoded = [path.read_bytes() for path in paths]
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._0000.png", b"")
        for path in reversed(paths):
            archive.write(path, f"d/{path.name}")
    for name, mode, members in [("0.tar", "w", paths[19::-1]), ("1.tar", "w:gz", paths[20:])]:
        with tarfile.open(tmp_path / name, mode) as archive:
            for path in members:
                archive.add(path, path.name)
    records = [{"bytes": data, "path": None} for data in encoded]
    pq.write_table(pa.table({"label": range(40), "image": records}), tmp_path / "hub.parquet")
    pq.write_table(pa.table({"f": [f"d/{p.name}" for p in paths]}), tmp_path / "paths.parquet")
    np.save(tmp_path / "rest.npy", GRAY[20:40])
    names = ["a.zip", "*.tar", "d/*.png", "**/0*.png", "hub.parquet", "paths.parquet"]
    inputs = [
        *(tmp_path / name for name in names),
        [tmp_path / "0.tar", tmp_path / "rest.npy"],
        *(
            encoded,
            map(io.BytesIO, encoded),
            MapStyleDataset(),
            pd.Series(paths, index=range(7, 47)),
        ),
        *(pd.Series(map(str, paths)), [{"label": 1, "image": record} for record in records]),
        [(Image.open(path), "cat") for path in paths],
    ]
    for source in inputs:
        assert_allclose(read_images(source).pixels, read_images(paths).pixels, atol=1e-6)
    ids = [read_images(source).ids[-1] for source in (inputs[0], inputs[1], inputs[4], inputs[6])]
    expected = ["a.zip/d/0039.png", "1.tar/0039.png", "hub.parquet#39", "rest.npy#19"]
    assert ids == [f"{tmp_path}/{name}" for name in expected]
    with paths[0].open("rb") as file:
        assert (read_images(file).pixels == read_images(encoded[0]).pixels).all()
