import dataclasses
import itertools
import pickle
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import debias_vae
from debias_vae import Notice, UserError
from debias_vae.devices import backend, executor
from debias_vae.inference import predict
from debias_vae.inference.scores import concatenate_scores
from debias_vae.maths import metrics
from debias_vae.maths.stretch import contrast_stretch
from debias_vae.maths.visible import continuous_bernoulli
from tests.support.configs import TINY_CONFIG
from tests.support.images import read_images, write_pngs

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")
NUMBERS = ("score", "log_likelihood", "bias_corrected")


def assert_same_scores(first, second):
    for name in NUMBERS:
        np.testing.assert_allclose(
            getattr(first, name), getattr(second, name), rtol=1e-4, atol=1e-3
        )


def test_detects_mnist_among_fashion_mnist(detector, images):
    result = debias_vae.evaluate(detector, images["fashion_test"], images["mnist"])
    auroc = {name: values.auroc for name, values in result.metrics["outliers"].items()}
    assert auroc["score"] > 0.95
    assert auroc["bias_corrected"] > auroc["log_likelihood"]


def test_a_score_depends_on_its_image_alone(detector, images, tmp_path):
    x = images["fashion_test"][:70]
    expected = detector.score(x, num_samples=5)
    assert_same_scores(detector.score(x[::-1], num_samples=5), expected.take(slice(None, None, -1)))
    for one in (x[66], np.repeat(x[66, ..., None], 3, 2), write_pngs(tmp_path, x[66:67])):
        assert_same_scores(detector.score(one, num_samples=5), expected.take([66]))
    for source in (x, iter(x)):
        assert_same_scores(
            concatenate_scores(list(detector.stream(source, num_samples=5))), expected
        )


def test_the_accelerator_path_scores_as_the_cpu_path_does(workdir, detector, images, monkeypatch):
    x = images["fashion_test"][:70]
    expected = detector.score(x, num_samples=3)
    monkeypatch.setattr(
        backend, "get_backend", lambda: backend.ACCELERATOR._replace(inference_batch_size=128)
    )
    other = debias_vae.load(workdir)
    assert other.vae.model != detector.vae.model
    assert_same_scores(other.score(x, num_samples=3), expected)


def test_likelihoods_do_not_depend_on_the_sample_chunking(detector, images):
    x = images["fashion_test"][:40]
    few, many = (detector.score(part, num_samples=20) for part in (x[:6], x))
    assert_same_scores(few, many.take(slice(6)))


def test_new_batch_sizes_do_not_compile(detector, images):
    def count_compilations(sizes):
        for size in sizes:
            detector.score(images["mnist"][:size, ..., None])
        return executor.compile_function(predict._predict, num_samples=1)._cache_size()

    assert count_compilations([1, 4, 64]) == count_compilations([2, 3, 17, 65, 200])


def test_stream_accepts_an_infinite_iterator(detector, images):
    parts = itertools.islice(detector.stream(itertools.cycle(images["mnist"])), 12)
    ids = np.concatenate([part.id for part in parts]).tolist()
    assert ids == [*range(max(len(ids), 12))]


def test_a_frame_does_not_wait_for_the_next(detector, images):
    result_received = threading.Semaphore(0)

    def generate_frames():
        for frame in images["mnist"][:5]:
            yield frame
            assert result_received.acquire(timeout=60)
        raise OSError("unplugged")

    ids = []
    with pytest.raises(OSError, match="unplugged"):
        for part in detector.stream(generate_frames()):
            ids.append(part.id.tolist())
            result_received.release()
    assert ids == [[0], [1], [2], [3], [4]]


def test_detector_pickles_after_scoring(detector, images):
    result = detector.score(images["mnist"][:5])
    assert_same_scores(pickle.loads(pickle.dumps(detector)).score(images["mnist"][:5]), result)


def test_a_forked_worker_is_told_to_use_spawn(workdir):
    program = f"""if True:
        import multiprocessing, debias_vae
        detector = debias_vae.load({str(workdir)!r})
        detector.score(b"", scores=["log_likelihood"])
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(detector.score, ["noise"]).get(60)"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "get_context('spawn')" in process.stderr.splitlines()[-1]


def test_unreadable_image_is_flagged_and_excluded_from_fdr(detector, images):
    inliers = [*images["fashion_test"][:20], 0 * images["mnist"][0]]
    result, without = (
        detector.score(x, fdr=0.2) for x in ([*inliers, *[b"invalid"] * 99], inliers)
    )
    assert result.outlier[21:].all()
    assert set(result.reason[21:]) == {"it is unreadable"}
    assert result.alpha == without.alpha > 0


def test_samples_change_the_likelihoods_but_not_the_score(detector, images):
    one, many = (detector.score(images["fashion_test"][:64], num_samples=k) for k in (1, 50))
    assert (one.score == many.score).all()
    assert many.log_likelihood.mean() > one.log_likelihood.mean()


def test_bias_corrected_is_equation_1(detector, images):
    result = detector.score(images["mnist"][:8])
    correction = continuous_bernoulli.correction(
        contrast_stretch(read_images(images["mnist"][:8]).pixels)
    )
    expected = result.log_likelihood - correction.sum((1, 2, 3))
    np.testing.assert_allclose(result.bias_corrected, expected, rtol=1e-5)


def test_shared_vae_pass_gives_the_standalone_likelihoods(detector, images):
    x, names = images["mnist"][:8], ["log_likelihood", "bias_corrected"]
    shared, alone = detector.score(x), detector.score(x, scores=names)
    for name in names:
        np.testing.assert_allclose(getattr(shared, name), getattr(alone, name), rtol=1e-5)


def test_scores_limits_the_columns(detector, images):
    result = detector.score(images["mnist"][:5], scores=["bias_corrected"])
    assert np.isfinite(result.bias_corrected).all()
    assert np.isnan([result.score, result.p_value, result.log_likelihood]).all()
    for options, message in [
        ({"scores": ["waic"]}, "--baselines waic"),
        ({"scores": ["unknown"]}, "one of score"),
        ({"alpha": 0.001}, "needs 999 calibration images"),
        ({"alpha": 2}, "between 0 and 1"),
        ({"alpha": 0.1, "fdr": 0.1}, "not both"),
        ({"num_samples": 0}, "at least 1"),
    ]:
        with pytest.raises(UserError, match=message):
            detector.score(images["mnist"], **options)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda x: 0.02 * x, "darker"),
        (lambda x: 0.9 + 0.1 * x, "brighter"),
        (lambda x: 0 * x + 0.3, "blank"),
        (lambda x: x[..., None] * [1, 0.7, 0.2], "more colour"),
        (lambda x: np.repeat(x, 2, axis=2), "wider"),
    ],
)
def test_faults_are_flagged_with_their_reason(detector, images, fault, reason):
    result = detector.score(fault(images["fashion_test"][:64] / 255), alpha=0.05)
    assert np.mean([reason in text for text in result.reason]) > 0.9


def test_warnings_about_a_whole_batch(detector, images):
    inliers = images["fashion_test"][:64]
    for x, message in [
        (images["mnist"][:64], "drifted"),
        (inliers.astype(np.uint16) * 16, "another intensity scale"),
        (inliers[..., None] * [1, 0, 0], "64 color images were converted"),
    ]:
        with pytest.warns(Notice, match=message):
            detector.score(x, alpha=0.05)
    few = detector.calibrate(inliers[:19], alpha=0.05)
    few = debias_vae.Detector(
        dataclasses.replace(few.state, calibration=dataclasses.replace(few.calibration, alpha=0))
    )
    with pytest.warns(Notice, match="Flagging at alpha 0.05.*needs 99") as notices:
        assert all(few.score(np.zeros((28, 28))).outlier for _ in range(3))
    assert sum("Flagging" in str(notice.message) for notice in notices) == 1
    with pytest.warns(Notice, match="too few to find anything"):
        assert not few.score(np.zeros((28, 28)), fdr=0.01).outlier.any()


@pytest.mark.parametrize("options", [{"fdr": 0.3}, {"alpha": 0.01}])
def test_outliers_among_inliers_are_no_drift(detector, images, options):
    mixed = np.concatenate([images["fashion_test"][:500], 255 - images["mnist"][:200]])
    with warnings.catch_warnings(action="error", category=Notice):
        assert detector.score(mixed, **options).outlier[500:].all()


def test_fdr_bounds_the_fraction_of_false_flags(detector, images):
    mixed = np.concatenate([images["fashion_test"][:500], images["mnist"][:100] // 9])
    # The rate holds on average over calibration sets, so use one large enough to be near average.
    flagged = detector.calibrate(images["fashion_train"][2000:]).score(mixed, fdr=0.1).outlier
    assert flagged[500:].mean() > 0.9
    assert flagged[:500].sum() < 0.2 * flagged.sum()


def test_anomaly_maps_localize_a_pasted_patch(detector, images):
    x = read_images(images["fashion_test"][:64]).pixels
    x[:, 2:8, :6] = 1
    maps, patch = detector.explain(x), np.zeros((64, 32, 32), bool)
    patch[:, 2:8, :6] = True
    assert metrics.compute_detection_metrics(-maps[~patch], -maps[patch]).auroc > 0.9
    assert np.isnan(detector.explain(["missing.png"])).all()


def test_detector_is_immutable(detector):
    with pytest.raises(dataclasses.FrozenInstanceError):
        detector.state = None


@pytest.mark.parametrize(
    "changes",
    [
        {"visible": "bernoulli", "image_size": 128},
        {"visible": "categorical", "contrast_stretch": False},
        {"visible": "truncated_gaussian", "image_size": 64, "channels": 3},
    ],
)
def test_other_models_train_score_and_reload(images, tmp_path, changes):
    detector = debias_vae.fit(
        images["fashion_train"][:65], **{**TINY_CONFIG, "steps": 6, **changes}
    )
    detector.save(tmp_path)
    x = images["mnist"][:5]
    result = detector.score(x)
    assert np.isfinite([getattr(result, name) for name in NUMBERS]).all()
    assert (result.bias_corrected != result.log_likelihood).all()
    assert_same_scores(debias_vae.load(tmp_path).score(x), result)
    assert detector.explain(x).shape == (5, *[detector.config.image_size] * 2)


@pytest.mark.parametrize("brightness", [0, 1])
def test_twenty_identical_images(images, brightness):
    one = images["fashion_train"][0] * brightness
    detector = debias_vae.fit(
        [np.dstack([one] * 3)] * 20, **{**TINY_CONFIG, "steps": 6, "batch_size": 64}
    )
    assert detector.vae.channels == 1
    result = detector.score([one, images["mnist"][0]])
    assert np.isfinite(result.score).all()
    assert result.outlier.tolist() == [False, True]
    assert not any(detector.score([one] * count).outlier.any() for count in (1, 70))


def test_repr_describes_the_detector(detector):
    assert repr(detector).startswith("<Detector 32×32×1, backbone none, trained on ")
