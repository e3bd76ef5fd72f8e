"""Each frame of a stack has a row, from every kind of source and on every pass."""

import io
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from debias_vae import Config
from debias_vae.data import batch, datasets, loader, sources, views
from debias_vae.data.decoding import formats
from tests.support.image_files import encode_dicom, encode_tiff
from tests.support.image_sources import GRAY
from tests.support.images import read_images, write_pngs

OPTIONS = views.DecodeOptions((views.SquareView(32),))
EXPECTED = read_images(GRAY[:45]).pixels
NAMES = ["0000.png", *(f"a.tif#{i}" for i in range(40)), *(f"b.dcm#{i}" for i in range(3)), "c.tif"]


@pytest.fixture
def files(tmp_path):
    directory = write_pngs(tmp_path / "d", GRAY[:1])[0].parent
    (directory / "a.tif").write_bytes(encode_tiff(GRAY[1:41]))
    (directory / "b.dcm").write_bytes(encode_dicom(GRAY[41:44], bits=8))
    (directory / "c.tif").write_bytes(encode_tiff(GRAY[44]))
    return sorted(directory.iterdir())


def read_pixels(batches):
    return batch.concatenate_batches(list(batches)).pixels


def test_every_source_gives_each_frame_a_row(tmp_path, files):
    contents = [path.read_bytes() for path in files]
    (tmp_path / "a.txt").write_text("\n".join(map(str, files)))
    pq.write_table(pa.table({"image": contents}), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in files:
            archive.write(path, path.name)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "d", ".")
    prefixes = {"d": "d", "d/*": "d", "a.txt": "d", "a.zip": "a.zip", "a.tgz": "a.tgz"}
    for name, prefix in prefixes.items():
        assert read_images(tmp_path / name).ids.tolist() == [
            f"{tmp_path}/{prefix}/{n}" for n in NAMES
        ]
    assert read_images(contents).ids[[0, 2, -1]].tolist() == [0, "1#1", 3]

    indices = np.array([0, 5, 39, 42, 44])
    inputs = [*(tmp_path / name for name in [*prefixes, "a.parquet"]), files, contents]
    for images in [*inputs, map(io.BytesIO, contents)]:
        with loader.spool_source(sources.open_source(images)) as source:
            assert_array_equal(read_pixels(loader.read_batches(source, OPTIONS)), EXPECTED)
            assert_array_equal(
                read_pixels(loader.read_indices(source, OPTIONS, indices)), EXPECTED[indices]
            )
    assert_array_equal(read_pixels(loader.read_stream(iter(files), OPTIONS, 8)), EXPECTED)


def test_frames_share_the_label_of_their_file(tmp_path, files):
    (table := tmp_path / "t.csv").write_text(
        "path,label\n" + "".join(f"{p},{p.stem}\n" for p in files)
    )
    expected = ["0000", *"a" * 40, *"bbb", "c"]
    assert sources.get_column(sources.open_source(table), "label") == expected
    assert sources.get_column(sources.open_source([table, table]), "label") == expected * 2


def test_one_stack_is_enough_for_a_dataset(files):
    assert len(datasets.read_dataset(sources.open_source(files[1]), Config()).images.ids) == 40


def test_hosts_interleave_their_shards_in_source_order(files):
    source = sources.open_source([files[1], *[files[0]] * 70, files[2]])
    shards = [list(loader.read_batches(source, OPTIONS, slice(host, None, 2))) for host in (0, 1)]
    assert [len(shard) for shard in shards] == [2, 1]
    assert_array_equal(
        read_pixels([shards[0][0], shards[1][0], shards[0][1]]), read_images(source).pixels
    )


def test_frames_are_counted_once_and_never_for_png(files, monkeypatch):
    counted, count_frames = [], formats.count_frames
    monkeypatch.setattr(
        formats, "count_frames", lambda f: counted.append(f.name) or count_frames(f)
    )
    source = sources.open_source(files)
    assert_array_equal(read_images(source).pixels, read_images(source).pixels)
    assert counted == [*map(str, files[1:])]


def test_a_stack_with_the_suffix_of_another_format_is_an_error(tmp_path, files):
    assert "stack of 40 frames" in read_images(files[1].rename(tmp_path / "a.png")).errors[0]
