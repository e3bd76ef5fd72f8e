"""The type of the id column, and the list of flagged ids."""

import contextlib
import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from debias_vae import UserError
from debias_vae.inference.scores import LIKELIHOODS, Scores
from debias_vae.jobs import outputs


def write_batches(id_batches, out, flagged=None):
    with contextlib.ExitStack() as stack:
        writers = outputs.open_row_writers(stack, out, flagged)
        for ids in id_batches:
            arrays = dict.fromkeys(("score", "p_value", *LIKELIHOODS), np.zeros(len(ids)))
            arrays |= dict.fromkeys(("error", "top_reason"), np.full(len(ids), "", object))
            for write in writers:
                write(Scores.from_arrays(arrays | {"id": np.array(ids, object)}, 0.1))


@pytest.mark.parametrize(
    ("id_batches", "expected"),
    [
        ([[0, 1], [2]], [0, 1, 2]),
        ([[0], [1], [2, "3#0"], [4]], ["0", "1", "2", "3#0", "4"]),
        ([["0#0", "0#1"], [1]], ["0#0", "0#1", "1"]),
        ([[0], ["a.png"]], ["0", "a.png"]),
    ],
)
def test_ids_have_one_type_in_a_file(id_batches, expected, tmp_path):
    paths = {suffix: tmp_path / f"out{suffix}" for suffix in outputs.WRITERS}
    for path in paths.values():
        write_batches(id_batches, path)
    assert pq.read_table(paths[".parquet"])["id"].to_pylist() == expected
    assert [json.loads(row)["id"] for row in paths[".jsonl"].read_text().splitlines()] == expected
    rows = csv.DictReader(paths[".csv"].read_text().splitlines())
    assert [row["id"] for row in rows] == [*map(str, expected)]


def test_flagged_ids_name_no_other_file(tmp_path):
    out, flagged = tmp_path / "out.csv", tmp_path / "flagged.txt"
    write_batches([["a.tif#3", "-a.png", "#a.png", ";a.png"]], out, flagged)
    assert flagged.read_text().split() == ["a.tif#3", "./-a.png", "./#a.png", "./;a.png"]
    for line_break in "\r\n":
        with pytest.raises(UserError, match="line break"):
            write_batches([[f"a.png{line_break}b.png"]], out, flagged)


def test_flagged_paths_have_no_dot_components(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    ids = ["train/./0.png", "./test/././0.png", "../data/0.png", "a..b/0.png", "gs://b/../0.png"]
    write_batches([ids], "out.csv", tmp_path / "flagged.txt")
    expected = ["train/0.png", "./test/0.png", f"{tmp_path.resolve()}/data/0.png", *ids[3:]]
    assert (tmp_path / "flagged.txt").read_text().splitlines() == expected
