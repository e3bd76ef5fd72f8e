"""Parquet tables."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from debias_vae import UserError
from debias_vae.data import sources
from tests.support.images import read_images


def test_only_bytes_with_an_image_signature_are_taken_for_images(tmp_path, paths):
    contents = [path.read_bytes() for path in paths[:2]]
    columns = {"md5": [hashlib.md5(data).digest() for data in contents]}
    columns["name"] = [f"d/{path.name}" for path in paths[:2]]
    pq.write_table(pa.table(columns), table := tmp_path / "t.parquet")
    assert read_images(table).ids.tolist() == [*map(str, paths[:2])]
    pq.write_table(pa.table({**columns, "content": contents}), table)
    assert read_images(table).ids.tolist() == [f"{table}#0", f"{table}#1"]
    assert read_images(table).readable.all()


def test_an_image_column_that_starts_with_nulls(tmp_path, paths):
    records = [None] * 20 + [{"bytes": paths[0].read_bytes()}, {"path": "d/0001.png"}]
    pq.write_table(pa.table({"image": records}), table := tmp_path / "t.parquet")
    assert read_images(table).readable.tolist() == [False] * 20 + [True, True]


@pytest.mark.parametrize(("unit", "value"), [("ns", 1), ("ms", 2**48)])
def test_timestamps_that_datetime_cannot_hold(tmp_path, paths, unit, value):
    timestamps = pa.array([value], pa.timestamp(unit))
    columns = {"taken": timestamps, "history": pa.ListArray.from_arrays([0, 1], timestamps)}
    pq.write_table(pa.table({**columns, "path": ["d/0000.png"]}), table := tmp_path / "t.parquet")
    assert read_images(table).ids.tolist() == [str(paths[0])]
    (label,) = sources.get_column(sources.open_source(table), "taken")
    assert label.startswith("1970-01-01" if unit == "ns" else "10889-")


def test_a_glob_takes_a_column(tmp_path, paths):
    for index in range(2):
        columns = {"photo": [str(paths[index])], "mask": [str(paths[9])]}
        pq.write_table(pa.table(columns), tmp_path / f"{index}.parquet")
        (tmp_path / f"{index}.csv").write_text(f"photo,mask\n{paths[index]},{paths[9]}\n")
    for suffix in ("parquet", "csv"):
        assert read_images(f"{tmp_path}/*.{suffix}:photo").ids.tolist() == [*map(str, paths[:2])]
    with pytest.raises(UserError, match="does not exist"):
        read_images(f"{tmp_path}/other*.parquet:photo")


def test_other_columns_do_not_affect_the_choice_of_the_image_column(tmp_path):
    columns = {
        "path": ["a.png"],
        "md5": [b"BM" + bytes(14)],  # starts with the signature of BMP
        "time": pa.array([1], pa.timestamp("us", "Missing/Zone")),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    assert read_images(path).ids.tolist() == ["a.png"]
