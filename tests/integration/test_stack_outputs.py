"""Stacks among other images: the types of the ids, and Beam's outputs."""

import io
import pathlib

import numpy as np
import pyarrow.parquet as pq
import pytest

import debias_vae
from debias_vae.jobs.scoring import score_to_file
from tests.support.image_files import encode_tiff

WORKDIR = pathlib.Path(__file__).parents[1] / "compatibility/fixtures/version_2"
FRAMES = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
IMAGE, STACK = encode_tiff(FRAMES[0]), encode_tiff(FRAMES[1:])


@pytest.fixture(scope="module")
def released_detector():
    return debias_vae.load(WORKDIR)


def test_a_stack_after_a_batch_of_integer_ids(released_detector, tmp_path):
    count = released_detector.predictor.batch_size
    contents = [*[IMAGE] * count, STACK, IMAGE]
    expected = [*range(count), *(f"{count}#{frame}" for frame in range(2)), count + 1]
    assert released_detector.score(contents).id.tolist() == expected
    score_to_file(released_detector, map(io.BytesIO, contents), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [*map(str, expected)]


def test_the_beam_handler_yields_one_result_per_element(released_detector, tmp_path):
    handler = pytest.importorskip("debias_vae.jobs.beam").DetectorHandler(WORKDIR)
    stack, missing, image = (tmp_path / name for name in ("a.tif", "b.tif", "c.tif"))
    stack.write_bytes(STACK)
    image.write_bytes(IMAGE)
    results = list(handler.run_inference([str(stack), str(missing), image], released_detector))
    expected_ids = [[f"{stack}#{frame}" for frame in range(2)], [str(missing)], [str(image)]]
    assert [result.id.tolist() for result in results] == expected_ids
    actual = [*results[2].score, *results[0].score]
    np.testing.assert_allclose(actual, released_detector.score(FRAMES[..., None]).score, rtol=1e-4)


def test_a_beam_job_with_a_stack_among_integer_ids(tmp_path):
    beam = pytest.importorskip("debias_vae.jobs.beam")
    beam.score_to_shards(str(WORKDIR), [*[IMAGE] * 32, STACK], str(tmp_path / "out.parquet"))
    expected = [*map(str, range(32)), "32#0", "32#1"]
    assert sorted(pq.read_table(tmp_path)["id"].to_pylist()) == sorted(expected)
