"""The pure predict function, on the released detectors of small images and of photos."""

import pathlib
import shutil

import jax
import numpy as np
import pytest

import debias_vae
from debias_vae.data import batch, loader
from debias_vae.devices import executor
from debias_vae.inference import predict
from debias_vae.maths import trees
from debias_vae.scorers.base import build_views
from tests.compatibility.fixtures import write_version_2_runs as fixture

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


@pytest.fixture(scope="module", params=["small", "photos"])
def case(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    shutil.unpack_archive(pathlib.Path(fixture.__file__).with_name("version_2_runs.zip"), directory)
    make_images = fixture.make_photos if request.param == "photos" else fixture.make_small_images
    return debias_vae.load(directory / request.param), make_images()[1]


def test_predict_fn_works_under_jit_and_ignores_the_rest_of_its_batch(case):
    detector, images = case
    batches = loader.read_batches(
        detector.open_source(images), predict.get_decode_options(detector.state)
    )
    views = build_views(batch.concatenate_batches(list(batches)))
    predict_fn = jax.jit(predict.build_predict_fn(detector.state))
    params, expected = predict.build_params(detector.state), detector.score(images)
    with jax.numpy_rank_promotion("raise"):
        actual = predict_fn(params, views)
    np.testing.assert_allclose(actual.score, expected.score, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(
        actual.likelihoods["bias_corrected"], expected.bias_corrected, rtol=1e-4
    )
    np.testing.assert_allclose(actual.anomaly_map, detector.explain(images), rtol=1e-3, atol=1e-3)
    repeated = predict_fn(params, trees.index_tree(views, np.full(len(images), 4)))
    np.testing.assert_allclose(repeated.score, float(actual.score[4]), rtol=1e-5)


def test_one_batch_is_one_device_call(case, monkeypatch):
    (detector, images), calls, call = case, [], executor.BatchExecutor._call

    def record_call(self, *arguments):
        calls.append(arguments)
        return call(self, *arguments)

    monkeypatch.setattr(executor.BatchExecutor, "_call", record_call)
    result = detector.score(images[: detector.predictor.batch_size])
    assert np.isfinite([result.score, result.bias_corrected]).all()
    assert len(calls) == 1
